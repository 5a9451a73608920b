"""The inference loop, which captions proposals in chunks and applies NMS to the refined boxes."""

from collections.abc import Callable

from detectron2.layers import nms
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..options import Options
from .encoder import CHUNK


def best_regions(
    describe: Callable[[list[Tensor]], list[Instances]],
    show: Callable[[Instances], Instances],
    waiting: list[Tensor],
    options: Options,
) -> list[Instances]:
    """Caption proposals in chunks, best first, until each image has enough predictions.

    Scores do not depend on captions, and only a better-scored box can suppress another. So stopping
    early gives exactly the result of captioning every proposal.

    Args:
        describe: takes proposal indices for each image, and returns those proposals with captions
            and refined boxes.
        show: filters one image's predictions after NMS, and keeps their order.
        waiting: for each image, the indices (R,) of the proposals to consider, best first.
        options: gives the NMS threshold and the `limit`, which is negative for none.

    Returns:
        Each image's predictions, sorted by score, best first.
    """
    needed = options.limit * (4 if options.distinct else 1.5)  # NMS and `show` will drop some.
    size = CHUNK if options.limit < 0 else min(int(needed) + 1, CHUNK)
    kept: list[Instances] = []
    while True:
        described = describe([rows[:size] for rows in waiting])
        if kept:
            described = [Instances.cat(pair) for pair in zip(kept, described, strict=True)]
        kept = [_suppress(regions, options.nms_thresh) for regions in described]
        shown = list(map(show, kept))
        waiting = [
            rows[:0] if 0 <= options.limit <= len(regions) else rows[size:]
            for rows, regions in zip(waiting, shown, strict=True)
        ]
        if not any(map(len, waiting)):
            return [regions if options.limit < 0 else regions[: options.limit] for regions in shown]
        size = min(2 * size, CHUNK)


def survivors(boxes: Tensor, scores: Tensor, size: tuple[int, int], nms_thresh: float) -> Tensor:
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


def _suppress(found: Instances, nms_thresh: float) -> Instances:
    return found[survivors(found.pred_boxes.tensor, found.scores, found.image_size, nms_thresh)]
