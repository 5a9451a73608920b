"""Merging true regions and matching predictions to them, within one image, on plain arrays."""

from typing import NamedTuple

import numpy as np

from .protocols import Protocol

MERGE_IOU = 0.7
_BLOCK = 1000


class Matches(NamedTuple):
    cluster: np.ndarray  # (P,): the best-overlapping cluster of each prediction, or -1
    iou: np.ndarray  # (P,): with that cluster
    first: np.ndarray  # (P,): whether it was still free


def pairwise_iou(a: np.ndarray, b: np.ndarray, pixel: int) -> np.ndarray:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]) + pixel
    shared = sides.clip(min=0).prod(axis=2)
    area_a, area_b = ((boxes[:, 2:] - boxes[:, :2] + pixel).prod(axis=1) for boxes in (a, b))
    union = area_a[:, None] + area_b - shared
    return np.divide(shared, union, out=np.zeros(shared.shape), where=union > 0)


def merge(boxes: np.ndarray, protocol: Protocol) -> list[np.ndarray]:
    """Group near-equal boxes, and return each group's rows.

    Again and again, the box with the most neighbours takes those of them that are still left.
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
    """Match each prediction, by falling score, to the cluster that it overlaps most.

    Unlike in COCO's matching there is no second choice, and a poor overlap uses a cluster up.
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
