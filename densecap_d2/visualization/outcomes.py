"""Saying what became of each prediction and each true region, for the score page."""

from collections import Counter
from enum import Enum

import numpy as np

from ..evaluation.protocols import IOU_THRESHOLDS, METEOR_THRESHOLDS, Protocol
from ..evaluation.scoring import Judged

# mAP averages over a grid of thresholds. An outcome is judged in the middle of that grid.
GOOD_IOU, GOOD_METEOR = 0.5, 0.15
LEAST_IOU = min(IOU_THRESHOLDS)


class Outcome(Enum):
    """Lists the outcomes, each with its label and its meaning. A page shows them in this order."""

    MISSED = "Missed", "No prediction matches this true region."
    BOTH = "Loose box, wrong words", "Both fail, as below."
    WORDS = "Wrong words", f"The box fits, but METEOR is at most {GOOD_METEOR}."
    BOX = "Loose box", f"The words fit, but IoU is only {LEAST_IOU} to {GOOD_IOU}."
    RIGHT = "Right", f"IoU passes {GOOD_IOU}, and METEOR {GOOD_METEOR}."
    TAKEN = "Region taken", "A better-ranked box took the same region. The words are not judged."
    STRAY = "Wrong box", f"IoU passes {LEAST_IOU} with no true region. The words are not judged."

    def __init__(self, label: str, meaning: str) -> None:
        self.label, self.meaning = label, meaning


def outcomes_of(image: Judged, protocol: Protocol) -> list[Outcome]:
    """Return the outcome of each of the image's predictions, best first."""
    iou, is_matched = image.matches.iou, ~np.isnan(image.meteor)
    box_fits, words_fit = protocol.passes(iou, GOOD_IOU), image.meteor > GOOD_METEOR
    cases = {  # The first that holds is the outcome.
        Outcome.RIGHT: box_fits & words_fit,
        Outcome.BOX: words_fit,
        Outcome.WORDS: is_matched & box_fits,
        Outcome.BOTH: is_matched,
        Outcome.TAKEN: protocol.passes(iou, LEAST_IOU),
        Outcome.STRAY: np.ones_like(is_matched),
    }
    outcomes = list(cases)
    return [outcomes[i] for i in np.argmax(list(cases.values()), axis=0)]


def count_outcomes(image: Judged, protocol: Protocol) -> Counter[Outcome]:
    """Count the outcomes of the image's predictions, and its missed regions."""
    counts = Counter(outcomes_of(image, protocol))
    found = set(image.matches.cluster[~np.isnan(image.meteor)])
    counts[Outcome.MISSED] = len(image.boxes) - len(found)
    return counts


def mean_recall(image: Judged, protocol: Protocol) -> float:
    """Return the image's recall, averaged over all pairs of IoU and METEOR thresholds."""
    located = np.mean([protocol.passes(image.matches.iou, t) for t in IOU_THRESHOLDS], axis=0)
    described = np.mean([image.meteor > t for t in METEOR_THRESHOLDS], axis=0)
    # On the true boxes, several predictions may match one region. It counts once.
    best, matched = np.zeros(len(image.boxes)), ~np.isnan(image.meteor)
    np.maximum.at(best, image.matches.cluster[matched], (located * described)[matched])
    return float(best.mean()) if len(best) else 1.0
