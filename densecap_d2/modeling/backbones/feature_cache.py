"""Running a frozen trunk on images without their padding, and keeping the results on disk."""

import copy
import hashlib
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from detectron2.modeling import Backbone
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn import functional as F

from ...checkpoint.model_file import State
from ...io.cache import DiskCache

FORMAT = 4

Encode = Callable[[Tensor], dict[str, Tensor]]


def fingerprint(image: Tensor) -> str:
    """Return a hash of the image's pixels. A tensor on a GPU is first copied to the CPU."""
    digest = hashlib.sha1(image.cpu().contiguous().numpy().data).hexdigest()
    return f"{image.shape[-2]}-{digest}"


def with_fingerprint(mapper: Callable[[dict], dict], image: dict) -> dict:
    """Map a dataset dict, and add its "fingerprint", so that a loader's worker does the hashing."""
    mapped = mapper(image)
    return mapped | {"fingerprint": fingerprint(mapped["image"])}


def without_padding(encode: Encode, images: Tensor, divisibility: int) -> dict[str, Tensor]:
    """Encode the images of a batch without their padding, in groups of equal size.

    Backbones do not receive the images' sizes, so the rows and columns of zeros at the bottom and
    right are taken to be padding.

    Args:
        encode: maps a batch of images to a dict of feature maps.
        images: (N, 3, H, W), padded with zeros.
        divisibility: each image's height and width are rounded up to a multiple of this.

    Returns:
        The maps (N, C, h, w) of `encode`, in the batch's order, zero-padded to a common size.
    """
    groups = defaultdict(list)
    for row, size in enumerate(_own_sizes(images, divisibility)):
        groups[tuple(size)].append(row)
    results = [encode(images[rows, :, :height, :width]) for (height, width), rows in groups.items()]
    if len(results) == 1:
        return results[0]
    order = torch.tensor(list(chain(*groups.values()))).argsort()
    return {name: _stack([result[name] for result in results])[order] for name in results[0]}


def _own_sizes(images: Tensor, divisibility: int) -> list[list[int]]:
    """Return each image's height and width without its padding, rounded up to `divisibility`."""
    step = max(divisibility, 1)
    filled = images.ne(0).any(dim=1)
    lines = filled.any(dim=2), filled.any(dim=1)
    sides = torch.stack([a.shape[1] - a.flip(1).byte().argmax(dim=1) for a in lines], dim=1)
    return (-(-sides // step) * step).tolist()


def _stack(maps: list[Tensor]) -> Tensor:
    height, width = (max(m.shape[d] for m in maps) for d in (2, 3))
    return torch.cat([F.pad(m, (0, width - m.shape[3], 0, height - m.shape[2])) for m in maps])


class CachedNetwork:
    """Wraps a frozen network that encodes one image, and caches its outputs in a folder.

    Entries are keyed by hashes of the network's weights and the input's pixels, so they never go
    stale, and runs can share a folder. Features are stored in half precision.
    """

    def __init__(
        self,
        encode: Encode,
        folder: Path,
        settings: str,
        weights: State,
        exact: Container[str] = (),
    ) -> None:
        """Wrap a function of one image.

        Args:
            encode: computes the features of an image (1, 3, H, W), by name.
            folder: the directory of the cache file.
            settings: a description of every option that affects the features.
            weights: the network's weights, which are hashed with `settings` to name the file.
            exact: the names of features that must stay in float32.
        """
        self.encode, self.exact = encode, exact
        identity = hashlib.sha1(f"{FORMAT} {settings}".encode())
        for tensor in weights.values():
            identity.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        self.cache = DiskCache(folder / f"features-{identity.hexdigest()[:16]}.sqlite")

    def fetch(self, image: Tensor, key: str = "") -> dict[str, Tensor]:
        """Return one image's features from the cache, or compute and store them.

        Args:
            image: (1, 3, H, W).
            key: a hash that identifies the image. If it is empty, the pixels are hashed here.

        Returns:
            The outputs of `encode`, in float32 on the image's device.
        """
        key = key or fingerprint(image)
        if stored := self.cache.get(key):
            features = load(stored)
        else:
            features = {
                name: (m if name in self.exact else m.half()).contiguous()
                for name, m in self.encode(image).items()
            }
            self.cache.put(key, save(features))
        return {name: m.to(image.device, torch.float) for name, m in features.items()}


class FeatureCache:
    """Runs a backbone whose trunk never trains, and takes the trunk's features from disk."""

    def __init__(self, backbone: Backbone, folder: Path, preparation: str = "") -> None:
        """Open the cache of the backbone's trunk.

        Args:
            backbone: its trunk is its `bottom_up` if it has one, or else all of it.
            folder: the directory of the cache file.
            preparation: a description of the input's preprocessing, which is part of the hash.
        """
        self.backbone, trunk = backbone, getattr(backbone, "bottom_up", backbone)
        shrink = getattr(backbone, "shrink", 1)  # The trunk may see the images made smaller.
        self.divisibility = backbone.size_divisibility // shrink
        weights = trunk.state_dict() | getattr(trunk, "frozen_state", dict)()
        settings = f"{trunk} {self.divisibility} {preparation} {shrink}"
        self.trunk = CachedNetwork(trunk, folder, settings, weights)

    def __call__(self, images: Tensor, keys: Sequence[str]) -> dict[str, Tensor]:
        """Return the backbone's maps of images (N, 3, H, W), each identified by its key."""
        if not hasattr(self.backbone, "bottom_up"):
            return self._trunk_features(keys, images)
        # This shallow copy shares the backbone's layers, but calls the cache in place of the trunk.
        backbone = copy.copy(self.backbone)
        vars(backbone)["bottom_up"] = _AsModule(partial(self._trunk_features, keys))
        return backbone(images)

    @torch.no_grad()
    def _trunk_features(self, keys: Sequence[str], images: Tensor) -> dict[str, Tensor]:
        sizes = _own_sizes(images, self.divisibility)
        each = [
            self.trunk.fetch(image[None, :, :height, :width], key)
            for image, (height, width), key in zip(images, sizes, keys, strict=True)
        ]
        return {name: _stack([features[name] for features in each]) for name in each[0]}


class _AsModule(nn.Module):
    """Lets a function stand where a module is expected, as for forward hooks."""

    def __init__(self, encode: Encode) -> None:
        super().__init__()
        self.encode = encode

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.encode(images)
