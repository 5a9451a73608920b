"""Joining the pieces of things that the edges of a long picture's tiles have cut."""

from itertools import pairwise
from typing import NamedTuple

import torch
from detectron2.layers import batched_nms, nms
from torch import Tensor
from torchvision.ops import box_iou

from ...modeling.records import concatenate, select
from .tiles import Tiles

_MARGIN = 0.03  # A box that ends within this fraction of a tile's length from a seam is cut by it.
_LEAST_SCORE = 0.15  # Weaker boxes are not joined to others.
_SAME = 0.5  # Two boxes are of one thing if they overlap by more than this IoU.
_COPY = 0.7  # A proposal that overlaps a better one by more than this IoU is left out.


class TileProposals(NamedTuple):
    """R proposals from the tiles of a picture."""

    boxes: Tensor  # (R, 4)
    refined: Tensor  # (R, 4): the boxes as the describer would move them
    scores: Tensor  # (R,)
    kinds: Tensor  # (R,): the index of the kind of each box's name


def join_across_seams(proposals: list[TileProposals], tiles: Tiles) -> tuple[Tensor, Tensor]:
    """Merge the proposals of a picture's tiles into those of the picture.

    A box that a seam cuts is dropped if the next tile sees all of it. Boxes of one kind that
    coincide where two tiles overlap, and of which one is cut, are pieces of one thing. A chain of
    such pieces becomes one box, so the sky of a panorama is a single region.

    Args:
        proposals: each tile's proposals, in its own pixels.
        tiles: where the tiles lie.

    Returns:
        The proposals' boxes (P, 4) in the picture's pixels, and their scores (P,), best first.
    """
    places = tiles.places
    axis = int(places[0, 0] == places[-1, 0])  # 0 if the tiles lie side by side.
    starts, ends = places[:, axis], places[:, axis + 2]
    margin = _MARGIN * (ends[0] - starts[0])
    tile = torch.repeat_interleave(places.new_tensor([len(p.scores) for p in proposals]).long())
    seen = concatenate([_in_picture(own, number, tiles) for number, own in enumerate(proposals)])
    low, high = seen.refined[:, axis], seen.refined[:, axis + 2]
    cut_before = (low < starts[tile] + margin) & (tile > 0)
    cut_after = (high > ends[tile] - margin) & (tile < len(places) - 1)

    strong = (seen.scores > _LEAST_SCORE).nonzero()[:, 0]
    groups = seen.kinds * len(places) + tile
    strong = strong[batched_nms(seen.refined[strong], seen.scores[strong], groups[strong], _SAME)]
    thing = torch.arange(len(tile), device=tile.device)  # Each box's chain, by its first piece.
    for first, second in pairwise(range(len(places))):
        before, after = strong[tile[strong] == first], strong[tile[strong] == second]
        shared = torch.cat([places[second, :2], places[first, 2:]])
        is_cut = cut_after[before][:, None] | cut_before[after]
        for i, j in _matches(select(seen, before), select(seen, after), shared, is_cut):
            thing[after[j]] = thing[before[i]]

    is_cut, is_joined = cut_before | cut_after, thing.bincount(minlength=len(thing))[thing] > 1
    in_next = cut_after & (low > starts.roll(-1)[tile])
    in_last = cut_before & (high < ends.roll(1)[tile])
    # A box that is cut at both ends, and that no other tile confirms, is only the tile's outline.
    is_piece = ((in_next | in_last | is_joined) & is_cut) | (cut_before & cut_after)
    # Weaker copies of a joined piece must go with it.
    copies = box_iou(seen.refined, seen.refined[is_joined & is_cut]) > _SAME
    is_piece |= is_cut & (copies & (tile[:, None] == tile[is_joined & is_cut])).any(dim=1)
    boxes, scores = [seen.boxes[~is_piece]], [seen.scores[~is_piece]]
    for chain in thing[is_joined].unique():
        pieces = thing == chain
        if is_cut[pieces].all():  # Otherwise one tile has seen the thing whole.
            corners = seen.refined[pieces]
            boxes.append(torch.cat([corners[:, :2].amin(dim=0), corners[:, 2:].amax(dim=0)])[None])
            scores.append(seen.scores[pieces].amax()[None])
    all_boxes, all_scores = torch.cat(boxes), torch.cat(scores)
    kept = nms(all_boxes, all_scores, _COPY)
    return all_boxes[kept], all_scores[kept]


def _matches(
    before: TileProposals, after: TileProposals, shared: Tensor, allowed: Tensor
) -> list[tuple[int, int]]:
    """Pair off the boxes of two tiles by their IoU within the box `shared` (4,), best pair first.

    Only boxes of one kind for which the mask `allowed` is set can form a pair.
    """
    least, most = shared[:2].repeat(2), shared[2:].repeat(2)
    iou = box_iou(*(seen.refined.clamp(least, most) for seen in (before, after))).nan_to_num()
    fits = (iou > _SAME) & allowed & (before.kinds[:, None] == after.kinds)
    merit = iou * before.scores[:, None] * after.scores
    pairs: dict[int, int] = {}
    for i, j in fits.nonzero()[merit[fits].argsort(descending=True)].tolist():
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    return list(pairs.items())


def _in_picture(seen: TileProposals, tile: int, tiles: Tiles) -> TileProposals:
    """Clip one tile's proposals to it, and convert them to the picture's pixels."""
    corner = seen.boxes.new_tensor(tiles.size[::-1]).repeat(2)
    boxes, refined = (
        tiles.to_picture(tile, own.clamp(min=0).minimum(corner))
        for own in (seen.boxes, seen.refined)
    )
    return seen._replace(boxes=boxes, refined=refined)
