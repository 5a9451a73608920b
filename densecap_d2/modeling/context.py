"""The first choice of a model: where a region's context C comes from."""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ..errors import DenseCapError, choose, registered
from .decoders.lstm.cell import GuidedLSTM, State

CONTEXT_REGISTRY = Registry("DENSECAP_CONTEXT")
CONTEXT_REGISTRY.__doc__ = "Subclasses of `ContextSource`, each built as `cls(cfg)`."


class Scene(NamedTuple):
    """The boxes that a context source asked for, encoded, and padded to K for each image."""

    codes: Tensor  # (N, K, D): vo_j
    geometry: Tensor  # (N, K, 5): l_j
    counts: Tensor  # (N,): how many of the K are real


class ContextSource(nn.Module):
    """Gives each region a context vector. Subclasses write `forward`."""

    # Whether `boxes` needs detected objects. No detector runs otherwise.
    uses_objects = False

    def __init__(self, cfg: CfgNode | None = None) -> None:
        super().__init__()

    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        """What to encode into the scene, given the whole image and objects by falling score."""
        return image

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        """The context (R, D) of regions with these codes (R, D), in these images (R,)."""
        raise NotImplementedError


class NoContext(ContextSource):
    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        return image[:0]

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        return codes[:, :0]


@CONTEXT_REGISTRY.register()
class ImageContext(ContextSource):
    """G, the code of the whole image (JIVC, section 3.3)."""

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        return scene.codes[image_index, 0]


@CONTEXT_REGISTRY.register()
class RegionImageContext(ContextSource):
    """A mix of V and G, so that guidance recalls the region at every word. In neither paper."""

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.mix = nn.Linear(2 * cfg.MODEL.DENSECAP.DIM, cfg.MODEL.DENSECAP.DIM)

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        return self.mix(torch.cat([codes, scene.codes[image_index, 0]], dim=1))


def _left_to_right(objects: Boxes) -> Boxes:
    objects = objects[objects.tensor[:, 1].argsort(stable=True)]
    return objects[objects.tensor[:, 0].argsort(stable=True)]


ORDERS: dict[str, Callable[[Boxes], Boxes]] = {
    "location": _left_to_right,
    "area": lambda objects: objects[objects.area().argsort(descending=True, stable=True)],
    "confidence": lambda objects: objects,
}


class ObjectContext(ContextSource):
    """A context made from the whole image and the most confident objects."""

    uses_objects = True

    @configurable
    def __init__(self, *, dim: int, num_objects: int, order: str, geometry: bool) -> None:
        super().__init__()
        if num_objects < 1:
            raise DenseCapError(
                "MODEL.DENSECAP.CONTEXT.NUM_OBJECTS counts the whole image, so set it to 1 or more."
            )
        choose("MODEL.DENSECAP.CONTEXT.ORDER", order, ORDERS)
        self.num_objects = num_objects
        self.order = order
        self.geometry_dim = 5 if geometry else 0
        self.embedding = nn.Linear(dim + self.geometry_dim, dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict:
        options = cfg.MODEL.DENSECAP.CONTEXT
        return {
            "dim": cfg.MODEL.DENSECAP.DIM,
            "num_objects": options.NUM_OBJECTS,
            "order": options.ORDER,
            "geometry": options.GEOMETRY,
        }

    def boxes(self, image: Boxes, objects: Boxes) -> Boxes:
        return Boxes.cat([image, ORDERS[self.order](objects[: self.num_objects - 1])])

    def embed(self, scene: Scene) -> Tensor:
        """obj_j (N, K, D), by equation 7 of COCG."""
        geometry = scene.geometry[..., : self.geometry_dim]
        return self.embedding(torch.cat([scene.codes, geometry], dim=2))


@CONTEXT_REGISTRY.register()
class MaxPoolContext(ObjectContext):
    """The element-wise maximum over the objects, the same for all regions of an image."""

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        objects = self.embed(scene)
        padding = torch.arange(objects.shape[1], device=objects.device) >= scene.counts[:, None]
        return objects.masked_fill(padding[..., None], -torch.inf).amax(dim=1)[image_index]


@CONTEXT_REGISTRY.register()
class ObjectLSTMContext(ObjectContext):
    """An LSTM reads the objects, guided by the region (COCG, Figure 4a and equation 8)."""

    @configurable
    def __init__(self, *, dim: int, num_objects: int, order: str, geometry: bool) -> None:
        super().__init__(dim=dim, num_objects=num_objects, order=order, geometry=geometry)
        self.encoder = GuidedLSTM(dim, guided=True)

    def read(self, codes: Tensor, image_index: Tensor, scene: Scene) -> list[State]:
        """The encoder's state after each of the K objects. All regions share their projections."""
        projections = self.encoder.project(self.embed(scene)).unbind(dim=1)
        objects = (projected.index_select(0, image_index) for projected in projections)
        first = self.encoder.start(guidance=codes, projected=next(objects))
        return list(accumulate(objects, self.encoder.step, initial=first))

    def forward(self, codes: Tensor, image_index: Tensor, scene: Scene) -> Tensor:
        hidden = torch.stack([state.hidden for state in self.read(codes, image_index, scene)])
        return hidden[scene.counts[image_index] - 1, torch.arange(len(codes), device=codes.device)]


def geometry_of(boxes: Boxes, image_size: tuple[int, int]) -> Tensor:
    """l_j (K, 5): corners and area as fractions of the image's (COCG, equation 6)."""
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
