"""Running a model on pictures: resizing on the way in, and back to original pixels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances

from ..data.records import MAX_REGIONS
from ..errors import DenseCapError
from ..modeling import CaptioningRCNN
from ..modeling.detectors.fixed_classes import resize
from ..modeling.display import is_confident
from ..modeling.options import Options
from ..modeling.roi_heads.scene import whole_image
from ..structures import Regions
from ..structures.named_boxes import with_names
from .box_faults import check_boxes, usable_objects, warn_of_overhang
from .result import Description
from .sources import Picture

MIN_SIDE = 32  # A very thin picture is stretched to this, so that it has a feature map.


def as_boxes(boxes: Any) -> np.ndarray:
    """Check a user's boxes, and return them as an array (R, 4)."""
    values = boxes.tensor if isinstance(boxes, Boxes) else boxes
    try:
        array = np.array(values.tolist() if torch.is_tensor(values) else values, dtype=float)
        if array.size == 0 or array.shape[-1:] == (4,):
            array = array.reshape(-1, 4)
            if len(array) > MAX_REGIONS:
                raise DenseCapError(
                    f"{len(array)} boxes are given for one picture, and the limit is "
                    f"{MAX_REGIONS}. Give them in several calls."
                )
            if np.isfinite(array).all() and (array[:, 2:] >= array[:, :2]).all():
                return array
    except (TypeError, ValueError):
        pass
    raise DenseCapError(
        f"{boxes!r:.80} are not boxes. Give [[x1, y1, x2, y2], ...] with x1 <= x2 and y1 <= y2."
    )


class Sample:
    """One picture, resized for the model, with any boxes to caption and any context objects."""

    def __init__(
        self, cfg: CfgNode, picture: Picture, boxes: Any = None, objects: Any = None
    ) -> None:
        """Resize the picture as `cfg.INPUT` says, and check the given boxes and objects.

        Args:
            picture: the decoded picture.
            boxes: any boxes (R, 4) to caption, as x1, y1, x2, y2 in the picture's own pixels.
            objects: any context objects, as such boxes or as `Regions` with their class names.
        """
        self.picture, name = picture, picture.file_name or "The picture"
        self.boxes = None if boxes is None else as_boxes(boxes)
        if self.boxes is not None:
            check_boxes(self.boxes, picture.size, name)
            if not picture.frame:  # Warn for a still picture, or for frame 0 of a video.
                warn_of_overhang(self.boxes, picture.size, name)
        resized = resize(picture.bgr, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST, MIN_SIDE)
        self.size = resized.shape[:2]
        self._original = np.tile(picture.size, 2)
        self._scale = np.tile(resized.shape[1::-1], 2) / self._original
        pixels = resized[:, :, ::-1] if cfg.INPUT.FORMAT == "RGB" else resized
        self.input: dict[str, Any] = {"image": torch.from_numpy(pixels.transpose(2, 0, 1).copy())}
        self.input |= {"original": picture.bgr, "file_name": picture.file_name}
        if objects is not None:
            corners, names = objects if isinstance(objects, Regions) else (objects, [])
            corners, names = usable_objects(Regions(as_boxes(corners), names), picture.size, name)
            self.input["objects"] = with_names(self.to_model(corners), names)

    def to_model(self, boxes: np.ndarray) -> Boxes:
        """Convert boxes (R, 4) from the picture's own pixels to those of the model's input."""
        return Boxes(torch.from_numpy(boxes.clip(0, self._original) * self._scale))

    def to_original(self, boxes: torch.Tensor) -> np.ndarray:
        """Convert boxes (R, 4) from the model's input back to the picture's own pixels."""
        return (boxes.cpu().numpy() / self._scale).clip(0, self._original)


def predict(
    model: CaptioningRCNN,
    samples: Sequence[Sample],
    options: Options,
    batch_size: int | None = None,
) -> list[Description]:
    """Run the model on the samples, and return their results in the same order.

    Samples share a batch only if they are padded to the same size, since extra padding changes the
    results. A batch has at most `batch_size` samples, if that is given.
    """
    step, most = max(model.backbone.size_divisibility, 1), batch_size or len(samples)
    groups = defaultdict(list)
    for sample in samples:
        height, width = (math.ceil(side / step) for side in sample.size)
        groups[height, width, sample.boxes is None].append(sample)
    results: dict[Sample, Instances] = {}
    for batch in (g[i : i + most] for g in groups.values() for i in range(0, len(g), most)):
        given = [
            Instances(s.size, pred_boxes=s.to_model(s.boxes)) for s in batch if s.boxes is not None
        ]
        found = model.inference([s.input for s in batch], given or None, False, options)
        results.update(zip(batch, found, strict=True))
    return [_describe(sample, results[sample].to("cpu"), options) for sample in samples]


@torch.no_grad()
def encode(model: CaptioningRCNN, sample: Sample, whole_picture: bool = False) -> tuple[Boxes, Any]:
    """Encode the sample's boxes, or the model's proposals if it has none, without captioning them.

    Call this, and any code that uses its result, inside `model.precision()`.

    Args:
        model: the model, in evaluation mode.
        sample: the resized picture.
        whole_picture: whether to add a box around the whole picture, as the first box. If the
            model cuts the picture into tiles, one is added for each tile.

    Returns:
        The boxes (R, 4), in the resized picture's pixels, and the result of `model.encode`.
    """
    inputs = model.look([sample.input], with_proposals=sample.boxes is None)
    if sample.boxes is None:
        boxes = inputs.proposals[0].proposal_boxes
    else:
        boxes = sample.to_model(sample.boxes).to(model.device)
    if whole_picture:
        whole = whole_image(sample.size, boxes.tensor)
        boxes = Boxes.cat([Boxes(inputs.tiled.tiles.places) if inputs.tiled else whole, boxes])
    return boxes, model.encode(inputs, [sample.size], [boxes])


def _describe(sample: Sample, regions: Instances, options: Options) -> Description:
    # Boxes that the user gave are never dropped, so a caption below the threshold becomes "".
    confident = is_confident(regions, options).tolist()
    return Description(
        boxes=sample.to_original(regions.pred_boxes.tensor)
        if sample.boxes is None
        else sample.boxes,
        scores=regions.scores.numpy(),
        captions=[c if ok else "" for c, ok in zip(regions.pred_captions, confident, strict=True)],
        caption_scores=regions.caption_scores.numpy(),
        image=sample.picture.bgr,
        file_name=sample.picture.file_name,
        frame=sample.picture.frame,
        fps=sample.picture.fps,
        time=sample.picture.time,
        size=sample.picture.size,
        features=regions.region_features.float().numpy()
        if regions.has("region_features")
        else None,
    )
