"""A 3 x 3 convolution with a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3).

Each 6 x 6 tile of the input and each kernel are transformed so that their convolution, 4 x 4
outputs, becomes 36 separate products (Lavin and Gray, 2016).
"""

import torch
from torch import Tensor
from torch.nn import functional as F

# The 1-D transform matrices, which come from evaluating polynomials at the points
# 0, 1, -1, 2, -2 and infinity.
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_TILES_AT_ONCE = 256  # A chunk of this many tiles stays in the processor's cache.


def transform_kernels(weight: Tensor) -> Tensor:
    """Transform a convolution's weights (K, C, 3, 3) into the kernels (36, C, K) of `convolve`."""
    return _transform(_KERNEL_TIMES_24, weight.permute(2, 3, 1, 0)) / 24**2


def convolve(image: Tensor, kernels: Tensor) -> Tensor:
    """Convolve an image (H, W, C) with transformed kernels and a padding of 1, giving (H, W, K)."""
    height, width, _ = image.shape
    padded = F.pad(image, (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    tiles = padded.unfold(0, 6, 4).unfold(1, 6, 4).permute(3, 4, 0, 1, 2)  # (6, 6, rows, cols, C)
    rows, columns = tiles.shape[2:4]
    result, step = image.new_empty(rows, 4, columns, 4, kernels.shape[2]), _TILES_AT_ONCE // columns
    for some, place in zip(tiles.split(step or 1, dim=2), result.split(step or 1), strict=True):
        products = _transform(_INPUT, some).flatten(1, 2) @ kernels
        outputs = _transform(_OUTPUT, products.unflatten(0, (6, 6)))
        place.copy_(outputs.view(4, 4, len(place), columns, -1).permute(2, 0, 3, 1, 4))
    return result.view(4 * rows, 4 * columns, -1)[:height, :width]


def _transform(matrix: list[list[int]], values: Tensor) -> Tensor:
    """Multiply each of the first two axes of `values` by the matrix, and flatten the two."""
    along_one = values.new_tensor(matrix)
    flat = torch.kron(along_one, along_one) @ values.reshape(len(values) ** 2, -1)
    return flat.unflatten(1, values.shape[2:])
