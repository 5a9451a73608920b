"""How much of a box has each colour."""

import colorsys

import pytest
import torch
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

from densecap_d2.everyday.hues import MEASURED, _hsv, colour_shares

BOX = (10, 10, 50, 50)


def shares_in(picture, box=BOX):
    shares = colour_shares(pil_to_tensor(picture).flip(0), torch.tensor([box]))
    return dict(zip(MEASURED, shares[0].tolist(), strict=True))


@pytest.mark.parametrize(
    ("paint", "colours"),
    [
        ("skyblue", {"blue"}),
        ("crimson", {"red", "pink", "brown"}),
        ("forestgreen", {"green"}),
        ("dimgray", {"gray", "silver"}),
        ("ivory", {"white", "silver"}),
        ("black", {"black"}),
    ],
)
def test_a_box_has_the_colours_that_its_own_pixels_can_pass_for(paint, colours):
    picture = Image.new("RGB", (100, 100), "purple")
    picture.paste(paint, BOX)
    assert {colour for colour, share in shares_in(picture).items() if share > 0.1} == colours


def test_the_middle_of_a_box_counts_for_more_than_its_edge():
    picture = Image.new("RGB", (100, 100), "green")
    picture.paste("red", (18, 18, 42, 42))  # About a third of the box.
    shares = shares_in(picture)
    assert shares["red"] > 2 * shares["green"] > 0


def test_a_box_of_less_than_a_pixel_has_a_colour_too():
    shares = shares_in(Image.new("RGB", (9, 9), "blue"), (4.1, 4.1, 4.3, 4.3))
    assert (shares["blue"], shares["red"]) == pytest.approx((1, 0))


def test_hue_saturation_and_value_are_those_of_colorsys():
    bgr = torch.rand(1, 3, 200, generator=torch.Generator().manual_seed(0))
    expected = torch.tensor([colorsys.rgb_to_hsv(*rgb) for rgb in bgr[0].flip(0).T.tolist()])
    ours = torch.cat(_hsv(bgr)).T / torch.tensor([360, 1, 1])
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
