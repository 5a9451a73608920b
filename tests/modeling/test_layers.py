import pytest
import torch

from densecap_d2.modeling.layers import Conv3x3, Linear, MaxPool2x2, row_maxima, tanh


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        *((Linear(40, 30), (rows, 40)) for rows in (0, 1, 17)),
        *((Conv3x3(8, 128), shape) for shape in [(1, 8, 70, 61), (2, 8, 64, 64), (1, 8, 1, 5000)]),
        (Conv3x3(8, 16), (2, 8, 9, 7)),
        *((MaxPool2x2(), (2, 3, *size)) for size in [(1, 1), (6, 9), (7, 4)]),
        (tanh, (30, 20)),
        *((lambda x: tuple(row_maxima(x)), (rows, 50)) for rows in (0, 9)),
    ],
)
def test_the_kernels_for_predicting_agree_with_those_for_training(layer, shape):
    inputs = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))  # Not contiguous.
    expected = layer(inputs)
    with torch.no_grad():
        torch.testing.assert_close(layer(inputs), expected, atol=1e-4, rtol=0)
