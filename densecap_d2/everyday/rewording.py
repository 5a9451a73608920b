"""The last stage of the `detailed` model, in which a language model rewords what is shown."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from detectron2.structures import Instances
from torch import Tensor

from ..modeling.base import HeadInputs
from ..modeling.display import is_confident
from ..modeling.options import Options
from ..modeling.roi_heads.scene import whole_image
from .describers.language_model import LanguageModelDescriber

# Plainly captions the given boxes of a batch or, if that list is None, its best proposals.
Caption = Callable[[HeadInputs, list[Instances] | None, Options], list[Instances]]


@dataclass
class Rewording:
    """Puts the whole picture before a picture's regions, and has all their captions reworded."""

    describer: LanguageModelDescriber
    name_logits: Callable[[Instances], Tensor]  # Maps detections to each name's best logit.

    def __call__(
        self, caption: Caption, inputs: HeadInputs, given: list[Instances] | None, options: Options
    ) -> list[Instances]:
        """Predict with `caption`, and reword the result. Given boxes get no whole picture."""
        results = caption(inputs, given, options)
        if given is None:
            wholes = [
                Instances(size, pred_boxes=whole_image(size, r.scores), scores=r.scores.new_ones(1))
                for size, r in zip(inputs.images.image_sizes, results, strict=True)
            ]
            pairs = zip(caption(inputs, wholes, options), results, strict=True)
            limit = options.limit if options.limit >= 0 else None
            results = [Instances.cat(pair)[:limit] for pair in pairs]
        for regions, bgr, found in zip(results, inputs.pictures, inputs.detections, strict=True):
            reworded = self.describer.describe(regions, bgr.flip(0), self.name_logits(found))
            regions.pred_captions, regions.caption_scores = reworded
        return results if given else [r[is_confident(r, options)] for r in results]

    @staticmethod
    def default_options(evaluated: Options, shown: Options) -> Options:
        """Return the options for `DefaultPredictor`, since rewording every region would be slow.

        They are those of what is `shown`, but SCORE_THRESH_TEST and DETECTIONS_PER_IMAGE replace
        its limits where the config sets them.
        """
        limit = evaluated.limit if evaluated.limit >= 0 else shown.limit
        least = evaluated.score_thresh if evaluated.score_thresh > 0 else shown.score_thresh
        return replace(shown, limit=limit, score_thresh=least)
