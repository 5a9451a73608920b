"""Merging one image's true regions into clusters, and matching its predictions to them.

A cluster is a group of true regions with nearly the same box. It counts as one region with several
reference captions.
"""

from typing import NamedTuple

import numpy as np

from .protocols import Protocol

MERGE_IOU = 0.7
_BLOCK = 1000


class Matches(NamedTuple):
    cluster: np.ndarray  # (P,): the best-overlapping cluster of each prediction, or -1
    iou: np.ndarray  # (P,): the prediction's IoU with that cluster
    first: np.ndarray  # (P,): whether no higher-scoring prediction had taken that cluster


def pairwise_iou(a: np.ndarray, b: np.ndarray, pixel: int) -> np.ndarray:
    """Compute the IoU of each box in `a` with each box in `b`.

    Args:
        a, b: boxes (A, 4) and (B, 4), as x1, y1, x2, y2.
        pixel: added to each width and height. It is 1 if x2 and y2 are inclusive, and otherwise 0.

    Returns:
        An array (A, B).
    """
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]) + pixel
    shared = sides.clip(min=0).prod(axis=2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2] + pixel).prod(axis=1) for boxes in (a, b))
    union = area_a[:, None] + area_b - shared
    return np.divide(shared, union, out=np.zeros(shared.shape), where=union > 0)


def merge(boxes: np.ndarray, protocol: Protocol) -> list[np.ndarray]:
    """Group boxes (R, 4) into clusters, and return the row indices of each cluster.

    Two boxes are neighbours if their IoU passes MERGE_IOU. The remaining box with the most
    neighbours forms a cluster with its remaining neighbours, and this repeats until no box is left.
    """
    ious = (pairwise_iou(block, boxes, protocol.pixel) for block in _blocks(boxes))
    neighbours = np.concatenate([protocol.passes(iou, MERGE_IOU) for iou in ious])
    np.fill_diagonal(neighbours, True)
    counts = neighbours.sum(axis=1)
    left = np.ones(len(boxes), dtype=bool)
    clusters = []
    while left.any():
        members = (neighbours[(counts * left).argmax()] & left).nonzero()[0]
        left[members] = False
        clusters.append(members)
        if protocol.recount:
            counts -= neighbours[members].sum(axis=0)
    return clusters


def match(predicted: np.ndarray, clusters: np.ndarray, protocol: Protocol) -> Matches:
    """Match each prediction to the cluster that it overlaps most.

    Unlike in COCO's matching, a prediction whose best cluster is taken gets no second choice, and
    even a prediction with a low IoU takes its cluster.

    Args:
        predicted: boxes (P, 4), sorted by score, best first.
        clusters: the clusters' boxes (C, 4), in the same coordinates.
        protocol: the scoring rules.
    """
    choices, overlaps = [], []
    for block in _blocks(predicted):
        # A column of zeros in front is the best for a prediction that overlaps nothing.
        ious = np.pad(pairwise_iou(block, clusters, protocol.pixel), ((0, 0), (1, 0)))
        choices.append(ious.argmax(axis=1) - 1)
        overlaps.append(ious.max(axis=1))
    cluster = np.concatenate(choices)
    used = np.where(cluster < 0, len(clusters) - 1, cluster) if protocol.miss_uses_last else cluster
    first = np.zeros(len(predicted), dtype=bool)
    first[np.unique(used, return_index=True)[1]] = True
    return Matches(cluster, np.concatenate(overlaps), first & (cluster >= 0))


def _blocks(boxes: np.ndarray) -> list[np.ndarray]:
    """Split boxes into blocks, since all their overlaps at once could take gigabytes."""
    return [boxes[start : start + _BLOCK] for start in range(0, max(len(boxes), 1), _BLOCK)]
