"""The inference loop, which captions boxes in chunks and applies NMS to the refined boxes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import torch
from detectron2.layers import nms
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...structures import Captions
from ..display import select_regions
from ..options import Options
from .encoder import CHUNK
from .scorer import REGION


@dataclass
class Captioning:
    """Turns the R scored boxes of a batch of images into predictions."""

    sizes: list[tuple[int, int]]  # Each image's height and width.
    boxes: list[Boxes]
    scores: Tensor  # (R,)
    inputs_of: Callable[[Tensor], Any]  # Maps indices among the R boxes to the decoder's input.
    decoder: Any  # It has `generate`, `is_readable` and `subject_of`, as a `CaptionDecoder` does.
    transform: Box2BoxTransform
    options: Options

    def best_regions(self, offsets: Tensor | None = None) -> list[Instances]:
        """Caption the boxes in chunks, best first, until each image has enough predictions.

        Scores do not depend on captions, and only a better-scored box can suppress another. So
        stopping early gives exactly the result of captioning every box.

        Args:
            offsets: (R, 4), if the box offsets do not depend on the captions. NMS then runs first,
                and only the boxes that remain are captioned.

        Returns:
            Each image's predictions after NMS and the filters, sorted by score, best first.
        """
        options, waiting = self.options, self._by_score(offsets)
        needed = options.limit * (4 if options.distinct else 1.5)  # NMS and filters will drop some.
        size = CHUNK if options.limit < 0 else min(int(needed) + 1, CHUNK)
        kept: list[Instances] = []
        while True:
            described = self._describe([rows[:size] for rows in waiting])
            if kept:
                described = [Instances.cat(pair) for pair in zip(kept, described, strict=True)]
            kept = [
                r[_survivors(r.pred_boxes.tensor, r.scores, r.image_size, options.nms_thresh)]
                for r in described
            ]
            shown = [select_regions(regions, options, self.decoder) for regions in kept]
            waiting = [
                rows[:0] if len(regions) == options.limit else rows[size:]
                for rows, regions in zip(waiting, shown, strict=True)
            ]
            if not any(map(len, waiting)):
                return shown
            size = min(2 * size, CHUNK)

    def given_regions(self, instances: list[Instances]) -> list[Instances]:
        """Caption all the boxes, without refining, filtering or reordering them.

        `instances` holds the same boxes, as `pred_boxes`. Each of its fields is copied to the
        result, except `pred_captions` and `caption_scores`.
        """
        rows = [torch.arange(len(boxes), device=boxes.device) for boxes in self.boxes]
        chunks = [
            self._describe([own[start : start + CHUNK] for own in rows])
            for start in range(0, max(1, *map(len, rows)), CHUNK)
        ]
        results = [Instances.cat(parts) for parts in zip(*chunks, strict=True)]
        for result, given in zip(results, instances, strict=True):
            for name in given.get_fields().keys() - {"pred_captions", "caption_scores"}:
                result.set(name, given.get(name))
            result.pred_boxes = given.pred_boxes.clone()  # Post-processing scales boxes in place.
        return results

    def _by_score(self, offsets: Tensor | None) -> list[Tensor]:
        """Return the indices of each image's boxes that are worth captioning, best first."""
        counts = [len(boxes) for boxes in self.boxes]
        scores = self.scores.split(counts)
        ranked = [own.argsort(descending=True, stable=True) for own in scores]
        if offsets is not None and self.options.move_empty:
            moved = self.transform.apply_deltas(offsets, Boxes.cat(self.boxes).tensor).detach()
            images = zip(moved.split(counts), scores, self.sizes, strict=True)
            ranked = [_survivors(*image, self.options.nms_thresh) for image in images]
        return [r[s[r] > self.options.score_thresh] for r, s in zip(ranked, scores, strict=True)]

    def _describe(self, rows: list[Tensor]) -> list[Instances]:
        """Caption and refine the boxes that `rows` indexes in each image, in the order given."""
        starts = accumulate(map(len, self.boxes), initial=0)
        chosen = torch.cat([r + start for r, start in zip(rows, starts, strict=False)])
        regions = self.inputs_of(chosen)
        captions, confidences, offsets = self.decoder.generate(regions, self.options)
        if not self.options.move_empty:
            offsets = offsets * offsets.new_tensor([bool(text) for text in captions])[:, None]
        boxes = self.transform.apply_deltas(offsets, Boxes.cat(self.boxes).tensor[chosen])
        fields = {
            "pred_boxes": Boxes(boxes),
            "scores": self.scores[chosen],
            "pred_classes": torch.full_like(chosen, REGION),
            "pred_captions": Captions(captions),
            "caption_scores": confidences,
            **({"region_features": regions.code} if self.options.with_features else {}),
        }
        bounds = pairwise(accumulate(map(len, rows), initial=0))
        return [
            Instances(size, **{name: values[start:end] for name, values in fields.items()})
            for size, (start, end) in zip(self.sizes, bounds, strict=True)
        ]


def _survivors(boxes: Tensor, scores: Tensor, size: tuple[int, int], nms_thresh: float) -> Tensor:
    """Clip `boxes` to the image in place, and run NMS on those that are finite and not empty.

    Args:
        boxes: (R, 4), as x1, y1, x2, y2.
        scores: (R,).
        size: the image's height and width.
        nms_thresh: the highest IoU that two kept boxes may have.

    Returns:
        The indices (K,) of the kept boxes, sorted by score, best first.
    """
    height, width = size
    finite = boxes.isfinite().all(dim=1)
    # `Boxes.clip` would raise for a box that is not finite.
    boxes[:, 0::2].clamp_(0, width)
    boxes[:, 1::2].clamp_(0, height)
    rows = (finite & Boxes(boxes).nonempty()).nonzero().squeeze(1)
    return rows[nms(boxes[rows], scores[rows], nms_thresh)]
