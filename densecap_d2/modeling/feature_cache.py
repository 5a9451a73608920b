"""Running a frozen trunk on each image alone, and keeping the results on disk."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import torch
from detectron2.modeling import Backbone
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn import functional as F

from ..files import atomic_write

FORMAT = 1

Encode = Callable[[Tensor], dict[str, Tensor]]


def image_by_image(encode: Encode, images: Tensor, divisibility: int) -> dict[str, Tensor]:
    """Encode each image of a batch without the batch's padding, and pad the results with zeros.

    Backbones are not told the images' sizes, but padding is the zeros at the right and bottom.
    """
    step = max(divisibility, 1)
    results = []
    for image in images:
        filled = image.ne(0).any(dim=0)
        height, width = (
            len(a) - int(a.flip(0).byte().argmax()) for a in (filled.any(1), filled.any(0))
        )
        results.append(
            encode(image[None, :, : -(-height // step) * step, : -(-width // step) * step])
        )
    stacked = {}
    for name in results[0]:
        maps = [result[name] for result in results]
        height, width = (max(m.shape[d] for m in maps) for d in (2, 3))
        stacked[name] = torch.cat(
            [F.pad(m, (0, width - m.shape[3], 0, height - m.shape[2])) for m in maps]
        )
    return stacked


class FeatureCache:
    """Stands in for a frozen trunk's `forward` during training.

    Files are named by a hash of the trunk and the input's pixels, so none is ever out of date, and
    runs can share a folder. Features are stored in half precision.
    """

    def __init__(self, trunk: Backbone, folder: Path, divisibility: int) -> None:
        """`divisibility` is what the whole backbone needs of an image's sides."""
        self.divisibility = divisibility
        self.trunk = trunk
        self.encode: Encode = trunk.forward
        identity = hashlib.sha1(f"{FORMAT} {trunk}".encode())
        for tensor in trunk.state_dict().values():
            identity.update(tensor.cpu().numpy().tobytes())
        self.folder = folder / identity.hexdigest()[:16]

    @torch.no_grad()
    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        if not self.trunk.training:
            return self.encode(images)
        return image_by_image(self._fetch, images, self.divisibility)

    def _fetch(self, image: Tensor) -> dict[str, Tensor]:
        pixels = hashlib.sha1(image.cpu().contiguous().numpy().data).hexdigest()
        file = self.folder / f"{image.shape[2]}-{pixels}.safetensors"
        if file.exists():
            features = load_file(file)
        else:
            features = {name: m.half().contiguous() for name, m in self.encode(image).items()}
            with atomic_write(file) as out:
                out.write(save(features))
        return {name: m.to(image) for name, m in features.items()}
