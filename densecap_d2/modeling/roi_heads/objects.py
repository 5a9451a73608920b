"""The detected objects, for a decoder that reads them itself. Neither paper has one."""

import torch
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F

from ..decoders import RegionCodes
from ..records import select
from .context import ContextSource, Scene


class ObjectList(ContextSource):
    """Chooses the whole image and its most confident objects, and hands on their codes."""

    def __init__(self, count: int) -> None:
        """Choose up to `count` boxes of each image. With 0, this leaves the regions unchanged."""
        super().__init__()
        self.count, self.uses_objects = count, count > 0

    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        return Boxes.cat([image, objects])[: self.count]

    def add_to(self, regions: RegionCodes, image_index: Tensor, objects: Scene) -> RegionCodes:
        """Give each region the objects of its image, padded to `count`."""
        if not self.count:
            return regions
        codes, geometry, counts = select(objects, image_index)
        padding = (0, 0, 0, self.count - codes.shape[1])
        return regions._replace(
            objects=F.pad(codes, padding),
            object_geometry=F.pad(geometry, padding),
            object_mask=torch.arange(self.count, device=counts.device) < counts[:, None],
        )
