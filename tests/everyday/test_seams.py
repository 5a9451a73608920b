import pytest
import torch

from densecap_d2.everyday.finder.seams import TileProposals, join_across_seams
from densecap_d2.everyday.finder.tiles import Tiles

PLACES = torch.tensor([[0.0, 0, 150, 100], [75, 0, 225, 100], [150, 0, 300, 100]])
SKY, DOG, CAR = range(3)


def joined(things, tall, unseen=()):
    """Show each tile its part of the things, as (box, kind), and join what the tiles propose."""
    order = [1, 0, 3, 2] if tall else [0, 1, 2, 3]
    tiles = Tiles(PLACES[:, order], (300, 200) if tall else (200, 300))
    boxes, kinds = (torch.tensor(column) for column in zip(*things, strict=True))
    proposals = []
    for number, place in enumerate(PLACES):
        own = 2 * (boxes.clamp(place[:2].repeat(2), place[2:].repeat(2)) - place[:2].repeat(2))
        rows = (own[:, 2] > own[:, 0]) & (number not in unseen)
        own = own[rows][:, order]
        proposals.append(TileProposals(own, own, torch.full([len(own)], 0.8), kinds[rows]))
    return sorted(join_across_seams(proposals, tiles)[0][:, order].tolist())


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize(
    "things",
    [
        [([0.0, 0, 300, 30], SKY)],
        [([130.0, 40, 170, 90], DOG)],  # One tile sees it whole, and two see a piece.
        [([90.0, 40, 130, 90], DOG)],  # Two tiles see it whole.
        [([40.0, 40, 190, 90], CAR)],  # No tile sees it whole.
        [([10.0, 40, 140, 90], CAR), ([145.0, 40, 290, 90], CAR)],
        [([0.0, 0, 300, 30], SKY), ([0.0, 60, 300, 100], SKY), ([20.0, 0, 160, 30], CAR)],
    ],
)
def test_each_thing_comes_out_once_and_whole(things, tall):
    assert joined(things, tall) == sorted(box for box, _ in things)


def test_a_piece_stays_if_no_other_tile_could_see_more_of_it():
    assert joined([([10.0, 40, 190, 90], CAR)], False, unseen=[1, 2]) == [[10, 40, 150, 90]]
    assert joined([([0.0, 0, 300, 100], SKY)], False, unseen=[0, 2]) == []
