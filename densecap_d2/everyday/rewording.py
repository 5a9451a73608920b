"""The last stage of the `detailed` model, in which a language model rewords what is shown."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from detectron2.config import CfgNode
from detectron2.structures import Instances
from PIL import Image

from ..modeling.base import HeadInputs
from ..modeling.display import is_confident
from ..modeling.options import Options
from ..modeling.roi_heads.scene import whole_image
from ..structures.tiles import tile_boxes
from .describers.language_model import LanguageModelDescriber, Seen
from .finder.grounded_namer import GroundedNamer
from .finder.pooling import pool_detections

# Plainly captions the given boxes of a batch or, if that list is None, its best proposals.
Caption = Callable[[HeadInputs, list[Instances] | None, Options], list[Instances]]


@dataclass
class Rewording:
    """Puts the whole picture before a picture's regions, and has all their captions reworded."""

    describer: LanguageModelDescriber
    namer: GroundedNamer
    tiles: CfgNode  # The config's MODEL.DENSECAP.TILES.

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
        for image, regions in enumerate(results):
            seen = self.seen(inputs, image, regions, is_complete=given is None)
            regions.pred_captions, regions.caption_scores = self.describer.describe(regions, seen)
        return results if given else [r[is_confident(r, options)] for r in results]

    def seen(self, inputs: HeadInputs, image: int, regions: Instances, is_complete: bool) -> Seen:
        """Gather what the describer needs of the batch's image with this index."""
        namer, detections, bgr = self.namer, inputs.detections[image], inputs.originals[image]
        if bgr is None:
            bgr = inputs.pictures[image].permute(1, 2, 0).byte().cpu().numpy()
        pooled = pool_detections(regions.pred_boxes, detections, namer.options.LOGITS_PER_IOU)
        return Seen(
            picture=Image.fromarray(bgr[:, :, ::-1]),
            tiles=tile_boxes(bgr.shape[:2], self.tiles),
            picture_logits=namer.best_logits(detections),
            region_logits=pooled.embedding @ namer.queries.T,
            is_complete=is_complete,
        )

    @staticmethod
    def default_options(evaluated: Options, shown: Options) -> Options:
        """Return the options for `DefaultPredictor`, since rewording every region would be slow.

        They are those of what is `shown`, but SCORE_THRESH_TEST and DETECTIONS_PER_IMAGE replace
        its limits where the config sets them.
        """
        limit = evaluated.limit if evaluated.limit >= 0 else shown.limit
        least = evaluated.score_thresh if evaluated.score_thresh > 0 else shown.score_thresh
        return replace(shown, limit=limit, score_thresh=least)
