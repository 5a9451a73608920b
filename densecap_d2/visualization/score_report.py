"""The HTML report of a score: truth beside prediction, the worst images first."""

from pathlib import Path

import numpy as np

from ..data.prepare.index import Index
from ..evaluation.protocols import IOU_THRESHOLDS, METEOR_THRESHOLDS, Protocol
from ..evaluation.scoring import Judged, Score
from ..io.pictures import read_picture
from .report import rows, write_page

# An image shows all its matched predictions, and also the unmatched ones down to this rank.
BEST_UNMATCHED = 30


def write_score_page(
    path: Path, title: str, score: Score, index: Index, protocol: Protocol
) -> None:
    pictures = {image.id: picture for image, picture in index.with_pictures()}
    names = {image.id: image.file_name for image in index.images}
    recalls = [(_recall(image, protocol), image) for image in score.images]
    with write_page(path, title, str(score)) as page:
        for recall, image in sorted(recalls, key=lambda pair: pair[0]):
            image_id, width, height, _ = image.truth
            size = int(width), int(height)
            picture = read_picture(pictures[image_id], size) if image_id in pictures else None
            note = f"{recall:.0%} of its regions found, on average over the thresholds"
            page.add(names[image_id], size, picture, _columns(image, protocol), note)


def _recall(image: Judged, protocol: Protocol) -> float:
    """Return the image's recall, averaged over all pairs of IoU and METEOR thresholds."""
    located = np.mean([protocol.passes(image.matches.iou, t) for t in IOU_THRESHOLDS], axis=0)
    described = np.mean([image.meteor > t for t in METEOR_THRESHOLDS], axis=0)
    return float(located @ described / len(image.boxes)) if len(image.boxes) else 1.0


def _columns(image: Judged, protocol: Protocol) -> dict[str, list]:
    _, width, height, _ = image.truth
    x1, _, x2, _ = protocol.frame(np.array([[0.0, 0.0, width, height]]), width, height)[0]
    truth = rows(image.boxes * width / (x2 - x1), map(" / ".join, image.references))

    matched, (cluster, iou, _) = ~np.isnan(image.meteor), image.matches
    shown = np.flatnonzero(matched | (np.arange(len(matched)) < BEST_UNMATCHED)).tolist()
    notes = [
        f"IoU {iou[i]:.2f}, METEOR {image.meteor[i]:.2f}"
        if matched[i]
        else f"no match: IoU {iou[i]:.2f}" + ", region taken" * bool(iou[i] > min(IOU_THRESHOLDS))
        for i in shown
    ]
    predicted = rows(
        image.predicted.boxes[shown],
        [image.predicted.captions[i] for i in shown],
        score=image.predicted.scores[shown].round(4).tolist(),
        note=notes,
        match=[int(cluster[i]) if matched[i] else None for i in shown],
    )
    return {"Truth": truth, "Predicted": predicted}
