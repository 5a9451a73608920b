"""The simplest way to use a model."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from tqdm import tqdm

from ..architectures import load_for_inference
from ..checkpoint import DEFAULT_MODEL, ModelFile, find_model, model_config
from ..config import Kind, keys_of
from ..errors import DenseCapError
from ..io.listing import OnError
from ..modeling.display import Display
from ..settings.migration import upgrade_search_threshold
from ..settings.usage import Usage, note_idle, warn_of_no_effect
from . import sources
from .explanation import Explanation, explain
from .library.library import Library
from .library.location import Location
from .result import Description
from .runner import Sample, predict
from .search import best_hits, find_candidates, make_query
from .sources import Input, fail, to_picture

_GPU_WINDOW = 4  # On a GPU, this many batches are read ahead, to group pictures by size.


class DenseCaptioner:
    """Describes pictures and finds phrases in them.

    A picture is a path, a file's bytes, a PIL image or a BGR array. Boxes are x1, y1, x2, y2 in
    its own pixels.
    """

    def __init__(self, cfg: CfgNode, set_keys: Iterable[str] = ()) -> None:
        """Build the model and load MODEL.WEIGHTS into it, as `DefaultPredictor` does.

        Args:
            cfg: the model's config, which is copied.
            set_keys: the config keys that the user set. Any that has no effect gets a warning.
        """
        self.cfg = cfg.clone()
        self.cfg.defrost()
        upgrade_search_threshold(self.cfg)
        self.cfg.MODEL.WEIGHTS = cfg.MODEL.WEIGHTS and str(find_model(cfg.MODEL.WEIGHTS))
        usage = Usage(self.cfg, set_keys)
        note_idle(usage.cfg, keys_of(Kind.TRAINING), "outside training")
        self.model = load_for_inference(usage.cfg)
        usage.warn_of_unused(self.model)
        # The arguments that were already reported as having no effect. Clear it to be warned again.
        self.warned_of: set[str] = set()
        self._location = Location(self.cfg)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike | None = None,
        device: str | None = None,
        overrides: Sequence[Any] = (),
    ) -> "DenseCaptioner":
        """Load a model, with the config that is stored in it.

        Args:
            model: a shipped model's name, a model file, or training's output folder.
            device: such as "cpu" or "cuda:1". The default is CUDA where there is a GPU.
            overrides: config keys and values in turn, as in ["TEST.SHOWN.REGIONS", 5].
        """
        # Keeping this reference lets the calls below share the file without reading it again.
        _file = ModelFile.read(find_model(model or DEFAULT_MODEL))
        cfg = model_config(model, overrides)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        return cls(cfg, overrides[::2])

    def describe(
        self,
        image: Input,
        *,
        boxes: Any = None,
        objects: Any = None,
        top_k: int | None = None,
        score_thresh: float | None = None,
        caption_thresh: float | None = None,
        keep_all: bool = False,
        nms_thresh: float | None = None,
        beam_size: int | None = None,
        features: bool = False,
    ) -> Description:
        """Find and caption the regions of one picture.

        Args:
            image: the picture.
            boxes: (R, 4), boxes to caption instead of finding regions. They are returned unchanged,
                in the same order.
            objects: (K, 4), context objects, most confident first, in place of the detector's.
            top_k: return this many of the best regions, even if their scores are low.
            score_thresh: return all regions that score above this, or with `top_k` the best of
                them.
            caption_thresh: leave out regions whose caption's confidence, from 0 to 1, is below
                this. A given box stays, with an empty caption.
            keep_all: return every region that evaluation would see, including those with empty or
                <unk> captions.
            nms_thresh: the most that two regions may overlap, as IoU.
            beam_size: the width of the beam search for each caption; 1 is greedy.
            features: also return each region's feature vector, as `features` (R, D).

        Returns:
            The regions, best first. By default, TEST.SHOWN limits their number and scores.
        """
        self._warn_of_no_effect(
            boxes, objects, top_k=top_k, score_thresh=score_thresh, nms_thresh=nms_thresh
        )
        sample = Sample(self.cfg, to_picture(image), boxes, objects)
        options = self._display.options(
            self.model.options,
            top_k,
            score_thresh,
            caption_thresh,
            keep_all,
            nms_thresh,
            beam_size,
            features,
        )
        return predict(self.model, [sample], options)[0]

    def describe_all(
        self,
        inputs: Input | Iterable[Input],
        *,
        boxes: Callable[[str], Any] | None = None,
        objects: Callable[[str], Any] | None = None,
        batch_size: int = 4,
        frame_stride: int = 1,
        on_error: OnError = fail,
        progress: bool = False,
        top_k: int | None = None,
        score_thresh: float | None = None,
        caption_thresh: float | None = None,
        keep_all: bool = False,
        nms_thresh: float | None = None,
        beam_size: int | None = None,
        features: bool = False,
    ) -> Iterator[Description]:
        """Describe many pictures in turn, holding only one batch in memory (four on a GPU).

        The arguments that are not listed here are as in `describe`.

        Args:
            inputs: pictures, videos, folders and globs.
            boxes, objects: functions that take a file's name, and return the argument of the same
                name for `describe`.
            batch_size: how many pictures of one size run together.
            frame_stride: use every Nth frame of a video.
            on_error: called with the error of each unreadable input. The input is skipped unless
                this raises, as the default does.
            progress: whether to show a progress bar.

        Returns:
            An iterator with a result for each picture or frame.
        """
        if min(batch_size, frame_stride) < 1:
            raise DenseCapError("batch_size and frame_stride must be 1 or more.")
        self._warn_of_no_effect(
            boxes, objects, top_k=top_k, score_thresh=score_thresh, nms_thresh=nms_thresh
        )
        pictures = sources.read(sources.expand(inputs, on_error), frame_stride, on_error)
        samples = (
            Sample(self.cfg, p, *(f(p.file_name or "") if f else None for f in (boxes, objects)))
            for p in tqdm(pictures, unit=" pictures", disable=not progress)
        )
        looks_ahead = self.model.device.type != "cpu" and batch_size > 1
        held = batch_size * _GPU_WINDOW if looks_ahead else batch_size
        windows = iter(lambda: list(islice(samples, held)), [])
        options = self._display.options(
            self.model.options,
            top_k,
            score_thresh,
            caption_thresh,
            keep_all,
            nms_thresh,
            beam_size,
            features,
        )
        return chain.from_iterable(predict(self.model, w, options, batch_size) for w in windows)

    def find(
        self,
        image: Input,
        phrase: str,
        *,
        top_k: int = 5,
        score_thresh: float | None = None,
        nms_thresh: float | None = None,
    ) -> Description:
        """Find the regions of one picture that match a phrase.

        Args:
            image: the picture.
            phrase: what to look for, such as "a red shirt".
            top_k: the most hits to return.
            score_thresh: the score that a hit must reach. The default is TEST.SHOWN.SEARCH_THRESH.
            nms_thresh: the most that two hits may overlap, as IoU.

        Returns:
            The hits, best first, each with the phrase as its caption.
        """
        query = make_query(self.model, self.cfg, phrase, top_k, score_thresh, nms_thresh)
        picture = to_picture(image)
        sample, options = Sample(self.cfg, picture), self.cfg.MODEL.DENSECAP.SEARCH
        hits = best_hits(
            self.model, query, [(picture, find_candidates(self.model, sample, options))]
        )
        return _to_description(picture, phrase, hits)

    def index(
        self,
        inputs: str | os.PathLike | Iterable[str | os.PathLike],
        *,
        prune: bool = False,
        on_error: OnError = fail,
        progress: bool = False,
    ) -> int:
        """Run the model on the photos that are new or changed, and store what `search` needs.

        Each photo is stored as soon as it is done, so a later call goes on where this one stopped.

        Args:
            inputs: pictures' files, folders and globs. Videos among them are passed over.
            prune: also erase all that other models or settings stored, and every photo whose
                file is missing, even if only its drive is not mounted.
            on_error, progress: as in `describe_all`.

        Returns:
            How many of the inputs' photos are now stored.
        """
        return self.library.index(inputs, prune, on_error, progress)

    def search(
        self,
        inputs: Input | Iterable[Input],
        phrase: str,
        *,
        top_k: int = 10,
        score_thresh: float | None = None,
        nms_thresh: float | None = None,
        per_picture: int | None = None,
        indexed_only: bool = False,
        on_error: OnError = fail,
        progress: bool = False,
    ) -> list[Description]:
        """Find the regions that best match a phrase over many pictures.

        Photos that `index` has not stored yet are stored on the way.

        Args:
            inputs, on_error, progress: as in `describe_all`.
            phrase, top_k, score_thresh, nms_thresh: as in `find`.
            per_picture: the most hits in one picture. By default, a picture gets more than three
                only if the other pictures have too few hits to reach `top_k`.
            indexed_only: pass over videos, and the photos that are not stored yet.

        Returns:
            A result with one region for each hit, best first.
        """
        query = make_query(
            self.model, self.cfg, phrase, top_k, score_thresh, nms_thresh, per_picture
        )
        hits = self.library.search(inputs, query, indexed_only, on_error, progress)
        pictures = {id(hit.picture): hit.picture for hit in hits}
        pictures = {key: to_picture(item) for key, item in pictures.items()}  # Each is read once.
        return [_to_description(pictures[id(hit.picture)], phrase, [hit]) for hit in hits]

    def explain(self, image: Input, box: Any, *, objects: Any = None) -> Explanation:
        """Trace how the model captions and moves one box.

        Args:
            image, objects: as in `describe`.
            box: x1, y1, x2, y2.

        Returns:
            An `Explanation` with the caption's words, the predicted box after each word, and the
            context objects that the model read. It has methods to draw them.
        """
        self._warn_of_no_effect(None, objects)
        return explain(self.model, Sample(self.cfg, to_picture(image), box, objects))

    @property
    def library(self) -> Library:
        """The photos that this model has indexed. This is for the package's own commands."""
        return Library(self.model, self.cfg, self._location.file(self.cfg))

    @property
    def _display(self) -> Display:
        return Display.from_config(self.cfg)

    def _warn_of_no_effect(self, boxes: Any, objects: Any, **of_finding: Any) -> None:
        """Warn, once for each, of the given arguments that have no effect.

        `of_finding` holds the arguments that apply only if the model finds the regions itself.
        """
        idle = {}
        if boxes is not None:
            given = [name for name, value in of_finding.items() if value is not None]
            idle = dict.fromkeys(given, "on given boxes, which all get a caption")
        if objects is not None and not self.model.uses_objects:
            idle["objects"] = "on this model, which reads no objects"
        for name in sorted(idle.keys() - self.warned_of):
            self.warned_of.add(name)
            warn_of_no_effect(f"{name} (--{name.replace('_', '-')})", idle[name])


def _to_description(picture: sources.Picture, phrase: str, hits: list) -> Description:
    return Description(
        boxes=np.array([hit.box for hit in hits]).reshape(-1, 4),
        scores=np.array([hit.score for hit in hits]),
        captions=[phrase] * len(hits),
        caption_scores=np.array([hit.caption_score for hit in hits]),
        image=picture.bgr,
        file_name=picture.file_name,
        frame=picture.frame,
        time=picture.time,
        size=picture.size,
    )
