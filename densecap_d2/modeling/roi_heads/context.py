"""Context sources, which compute each region's context vector C from the rest of the image.

V is a region's code (its feature vector), and G is the code of the whole image.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import DenseCapError, choose, registered
from ...structures.named_boxes import NAME_BITS, NamedBoxes
from ..decoders.lstm.cell import GuidedLSTM, State

CONTEXT_REGISTRY = Registry("DENSECAP_CONTEXT")
CONTEXT_REGISTRY.__doc__ = "Subclasses of `ContextSource`, each built as `cls(cfg)`."


class Scene(NamedTuple):
    """The encoded context boxes of N images, padded to K boxes for each image."""

    codes: Tensor  # (N, K, D): the boxes' codes, vo_j in COCG
    geometry: Tensor  # (N, K, 5): corners and area, l_j in COCG. `scene_geometry` may change this.
    counts: Tensor  # (N,): the number of boxes in each image, without padding


class ContextSource(nn.Module):
    """The base class of context sources. Subclasses implement `forward`."""

    # Whether `boxes` needs detected objects. If not, no detector is run to find them.
    uses_objects = False

    def __init__(self, cfg: CfgNode | None = None) -> None:
        super().__init__()

    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        """Choose the context boxes of one image. The head encodes them into the `Scene`.

        Args:
            image: one box that covers the whole image.
            objects: the detected objects, best first. They may be empty unless `uses_objects`.

        Returns:
            The boxes to encode. The default is the whole image alone.
        """
        return image

    def scene_geometry(self, boxes: Boxes, image_size: tuple[int, int]) -> Tensor:
        """Return one image's `Scene.geometry` (K, 5), given the K boxes that `self.boxes` chose."""
        return geometry_of(boxes, image_size)

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """Compute the context of R regions.

        Args:
            codes: (R, D), the regions' codes V.
            image_index: (R,), the index of each region's image.
            scene: the encoded boxes of each image.

        Returns:
            The context vectors C, as (R, D).
        """
        raise NotImplementedError


class NoContext(ContextSource):
    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        return image[:0]

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """Return an empty context.

        Args:
            codes: (R, D), the regions' codes.
            image_index, scene: unused.

        Returns:
            A tensor (R, 0).
        """
        return codes[:, :0]


@CONTEXT_REGISTRY.register()
class ImageContext(ContextSource):
    """Gives every region G, the code of the whole image (JIVC, section 3.3)."""

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """Look up the code of each region's image.

        Args:
            codes: unused.
            image_index: (R,), the index of each region's image.
            scene: has the whole image as each image's first box.

        Returns:
            The context vectors (R, D).
        """
        return scene.codes[image_index, 0]


@CONTEXT_REGISTRY.register()
class RegionImageContext(ContextSource):
    """Projects the region's and the image's codes to one context vector. Neither paper has this.

    When the context guides the LSTM, the region's code is then an input at every word.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.mix = nn.Linear(2 * cfg.MODEL.DENSECAP.DIM, cfg.MODEL.DENSECAP.DIM)

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """Apply a linear layer to each region's code, concatenated with its image's.

        Args:
            codes: (R, D), the regions' codes.
            image_index: (R,), the index of each region's image.
            scene: has the whole image as each image's first box.

        Returns:
            The context vectors (R, D).
        """
        return self.mix(torch.cat([codes, scene.codes[image_index, 0]], dim=1))


def _left_to_right(objects: Boxes) -> Boxes:
    objects = objects[objects.tensor[:, 1].argsort(stable=True)]
    return objects[objects.tensor[:, 0].argsort(stable=True)]


ORDERS: dict[str, Callable[[Boxes], Boxes]] = {
    "location": _left_to_right,
    "area": lambda objects: objects[objects.area().argsort(descending=True, stable=True)],
    "confidence": lambda objects: objects,
}


def _names_of(objects: Boxes) -> Tensor:
    if isinstance(objects, NamedBoxes):
        return objects.names
    if len(objects):
        raise DenseCapError(
            "This model reads each object's class (MODEL.DENSECAP.CONTEXT.CLASS_NAMES), and some "
            'have none. Give each a "label" in objects.json, or let the detector find them.'
        )
    return objects.tensor.new_zeros(0, NAME_BITS)


class ObjectContext(ContextSource):
    """The base class of sources that use the whole image and the highest-scoring objects."""

    uses_objects = True

    @configurable
    def __init__(
        self, *, dim: int, num_objects: int, order: str, geometry: bool, class_names: bool = False
    ) -> None:
        super().__init__()
        if num_objects < 1:
            raise DenseCapError(
                "MODEL.DENSECAP.CONTEXT.NUM_OBJECTS counts the whole image, so set it to 1 or more."
            )
        choose("MODEL.DENSECAP.CONTEXT.ORDER", order, ORDERS)
        self.num_objects = num_objects
        self.order = order
        self.geometry_dim = 5 if geometry else 0
        self.class_names = class_names
        self.embedding = nn.Linear(dim + self.geometry_dim + NAME_BITS * class_names, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        options = cfg.MODEL.DENSECAP.CONTEXT
        return {
            "dim": cfg.MODEL.DENSECAP.DIM,
            "num_objects": options.NUM_OBJECTS,
            "order": options.ORDER,
            "geometry": options.GEOMETRY,
            "class_names": options.CLASS_NAMES,
        }

    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        chosen = ORDERS[self.order](objects[: self.num_objects - 1])
        boxes = Boxes.cat([image, chosen])
        if not self.class_names:
            return boxes
        names = _names_of(chosen)
        return NamedBoxes(boxes.tensor, F.pad(names, (0, 0, 1, 0)))  # The image has no name.

    def scene_geometry(self, boxes: Boxes, image_size: tuple[int, int]) -> Tensor:
        geometry = geometry_of(boxes, image_size)[:, : self.geometry_dim]
        return torch.cat([geometry, _names_of(boxes)], dim=1) if self.class_names else geometry

    def embed(self, scene: Scene) -> Tensor:
        """Return the objects' vectors obj_j (N, K, D), by equation 7 of COCG."""
        return self.embedding(torch.cat([scene.codes, scene.geometry], dim=2))


@CONTEXT_REGISTRY.register()
class MaxPoolContext(ObjectContext):
    """Gives all regions of an image the element-wise maximum over its objects' vectors."""

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """Max-pool each image's object vectors, ignoring the padding.

        Args:
            codes: unused.
            image_index: (R,), the index of each region's image.
            scene: each image's encoded objects.

        Returns:
            The context vectors (R, D).
        """
        objects = self.embed(scene)
        padding = torch.arange(objects.shape[1], device=objects.device) >= scene.counts[:, None]
        return objects.masked_fill(padding[..., None], -torch.inf).amax(dim=1)[image_index]


@CONTEXT_REGISTRY.register()
class ObjectLSTMContext(ObjectContext):
    """An LSTM reads the objects, guided by the region (COCG, Figure 4a and equation 8)."""

    @configurable
    def __init__(self, *, dim: int, **options: Any) -> None:
        super().__init__(dim=dim, **options)
        self.encoder = GuidedLSTM(dim, guided=True)
        # With forget gates at 0.5, a new LSTM would retain 1/500 of the first of ten objects, and
        # some runs never recover. An INIT_STD above 0, as in the papers, zeroes this bias again.
        self.encoder.open_forget_gates()

    def read(self, codes: Tensor, image_index: Tensor, scene: Scene) -> list[State]:
        """Run the LSTM over each region's context objects, with the region's code as guidance.

        Args:
            codes: (R, D), the regions' codes.
            image_index: (R,), the index of each region's image.
            scene: each image's encoded objects.

        Returns:
            K states of R rows, one after each object. States beyond an image's `scene.counts` come
            from padding.
        """
        projections = self.encoder.project(self.embed(scene)).unbind(dim=1)
        objects = (projected.index_select(0, image_index) for projected in projections)
        first = self.encoder.start(guidance=codes, projected=next(objects))
        return list(accumulate(objects, self.encoder.step, initial=first))

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """Summarise each region's context objects with the LSTM.

        Args:
            codes: (R, D), the regions' codes, which guide the LSTM.
            image_index: (R,), the index of each region's image.
            scene: each image's encoded objects.

        Returns:
            The hidden state (R, D) after the last object that is not padding.
        """
        hidden = torch.stack([state.hidden for state in self.read(codes, image_index, scene)])
        regions = torch.arange(codes.shape[0], device=codes.device)
        return hidden[scene.counts[image_index] - 1, regions]


def geometry_of(boxes: Boxes, image_size: tuple[int, int]) -> Tensor:
    """Return l_j (K, 5), each box's corners and area as fractions of the image's (COCG, eq. 6)."""
    height, width = image_size
    corners = boxes.tensor / boxes.tensor.new_tensor([width, height, width, height])
    return torch.cat([corners, boxes.area()[:, None] / (width * height)], dim=1)


def build_context(cfg: CfgNode) -> ContextSource:
    options = cfg.MODEL.DENSECAP.CONTEXT
    sources = [("", NoContext), *CONTEXT_REGISTRY]
    source = registered("MODEL.DENSECAP.CONTEXT.SOURCE", options.SOURCE, sources)
    if bool(options.SOURCE) != bool(options.ENTRY):
        raise DenseCapError(
            f"MODEL.DENSECAP.CONTEXT has SOURCE {options.SOURCE!r} and ENTRY {options.ENTRY!r}. "
            "Context needs both a source and a way into the decoder: set both, or neither."
        )
    return source(cfg)
