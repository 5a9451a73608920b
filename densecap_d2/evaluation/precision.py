"""Average precision over a split, and its bootstrap over images, on plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .protocols import Protocol


@dataclass
class Ranking:
    """Holds the P predictions for a split's N images, sorted by score, best first."""

    images: np.ndarray  # (P,): the index of each prediction's image
    truths: np.ndarray  # (N,): each image's number of true clusters
    protocol: Protocol

    def average_precisions(
        self, hits: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Compute the average precision for each of several sets of true positives.

        Args:
            hits: for each set, the positions of its true positives in the ranking, in rising order.
            weights: (N,), how many times each image counts. The default is once.

        Returns:
            An array (len(hits),) of APs in percent.
        """
        weights = np.ones_like(self.truths) if weights is None else weights
        counted = weights[self.images]
        seen, total = counted.cumsum().clip(min=1), max(weights @ self.truths, 1)
        levels = np.array(self.protocol.recall_levels)
        result = []
        for ranks in hits:
            found = counted[ranks].cumsum()
            # The best precision from each hit on, and 0 for a recall that is never reached.
            best = np.maximum.accumulate(np.append(found / seen[ranks], 0)[::-1])[::-1]
            reached = (found / total).searchsorted(
                levels, "right" if self.protocol.strict else "left"
            )
            result.append(100 * best[reached].mean())
        return np.array(result)

    def bootstrap(self, hits: Sequence[np.ndarray], samples: int) -> np.ndarray:
        """Resample the images `samples` times, and return each sample's mean AP over `hits`.

        The seed is fixed, so all systems get the same samples and can be compared in pairs.
        """
        rng, count = np.random.default_rng(0), len(self.truths)
        draws = (
            np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(samples)
        )
        return np.array([self.average_precisions(hits, weights).mean() for weights in draws])


def interval(samples: np.ndarray) -> list[float]:
    """Return the bounds of the middle 95% of the samples."""
    return np.percentile(samples, [2.5, 97.5]).tolist()
