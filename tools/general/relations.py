"""Phrases made by rule from two boxes that overlap, such as "the head of a cow"."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from detectron2.structures import Boxes, pairwise_ioa
from words import PEOPLE, RENAMED, SKIN, split

from densecap_d2.structures import Names

_LINK = re.compile(r"((?:\w+ing )?(?:of|on|in|at|with)|wearing|holding|riding)(?: an?| the)?")
_NESTED = 0.7  # The share of one box that lies in the other.


class Relations:
    """Which word links two names, as counted in real phrases."""

    def __init__(self, lines: list[str], names: Names) -> None:
        self.links: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        for words in map(split, lines):
            if len(mentions := names.mentions(words)) >= 2:
                first, second = mentions[:2]
                if link := _LINK.fullmatch(" ".join(words[first.stop : second.start])):
                    pair = _kind(" ".join(words[first])), _kind(" ".join(words[second]))
                    self.links[pair][link[1]] += 1

    def partners(self, boxes: np.ndarray, names: Sequence[str]) -> list[tuple[str, int] | None]:
        """For each box, the link to the nested box that phrases most often pair it with."""
        share = pairwise_ioa(*[Boxes(torch.from_numpy(boxes))] * 2)
        nested = (share.maximum(share.T) > _NESTED).numpy()
        found: list[tuple[str, int] | None] = []
        for i, name in enumerate(names):
            others = [
                j
                for j in np.flatnonzero(nested[i]).tolist()
                if _kind(names[j]) not in (_kind(name), "picture", *SKIN)
            ]
            links = {j: self.links[_kind(name), _kind(names[j])] for j in others}
            best = max(others, key=lambda j: links[j].total(), default=None)
            if best is not None and links[best].total() >= 2:
                found.append((links[best].most_common(1)[0][0], best))
            else:
                found.append(None)
        return found


def _kind(name: str) -> str:
    return "person" if name in PEOPLE else RENAMED.get(name, name).removeprefix("dining ")
