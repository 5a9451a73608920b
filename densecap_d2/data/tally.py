"""Counting the images and regions that a training or evaluation filter keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..structures import RegionFilter, Regions

Rule = Callable[[Regions, float, float], Regions]


@dataclass
class Tally:
    images: int = 0
    regions: int = 0
    kept_images: int = 0  # Images with at least one kept region.
    kept_regions: int = 0
    reasons: dict[str, int] = field(default_factory=dict)  # Dropped regions, by reason.

    def add(self, keep: Rule, regions: Regions, width: float, height: float) -> Regions:
        """Filter one image's regions with `keep`, update the counts, and return those kept."""
        kept = keep(regions, width, height)
        self.images += 1
        self.regions += len(regions.phrases)
        self.kept_images += bool(kept.phrases)
        self.kept_regions += len(kept.phrases)
        if isinstance(keep, RegionFilter) and len(kept.phrases) < len(regions.phrases):
            counted = np.zeros(len(regions.phrases), dtype=bool)
            for reason, faulty in keep.judge(regions, width, height)[1].items():
                if count := int((faulty & ~counted).sum()):
                    self.reasons[reason] = self.reasons.get(reason, 0) + count
                counted |= faulty
        return kept

    def __str__(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.reasons.items())
        return (
            f"{self.kept_regions:,} of {self.regions:,} regions, in {self.kept_images:,} of "
            f"{self.images:,} images{reasons and f' (left out: {reasons})'}"
        )
