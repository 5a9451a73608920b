"""The HTML report of a score: truth beside prediction, the worst images first."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.prepare.index import Index
from ..evaluation.protocols import Protocol
from ..evaluation.scoring import Judged, Score
from ..io.pictures import read_picture
from .outcomes import Outcome, count_outcomes, mean_recall, outcomes_of
from .report import write_page
from .short_paths import ShortPaths

# An image lists all its matched predictions, and this many of the others. It counts the rest.
BEST_UNMATCHED = 15


@dataclass
class Prediction:
    """Holds what the page says of one prediction."""

    rank: int  # Its place among its image's predictions, from 1.
    box: list[float]
    caption: str
    score: float | None  # None if the file has no scores.
    outcome: Outcome
    region: int  # The index of the true region that it overlaps most, or -1.
    iou: float
    meteor: float  # NaN if it matches no region.


@dataclass
class Column:
    """Holds one file's predictions for one image."""

    matched: dict[int, list[Prediction]]  # By true region. Several only on the true boxes.
    nearest: dict[int, Prediction]  # For a missed region, the best box of those that went for it.
    unmatched: list[Prediction]
    unlisted: Counter[Outcome]
    counts: Counter[Outcome]

    def outcomes(self, region: int) -> list[Outcome]:
        """Return the outcomes of the true region with this index."""
        return [p.outcome for p in self.matched.get(region, [])] or [Outcome.MISSED]


@dataclass
class TrueRegion:
    """Holds one cluster of true regions, with its box in the picture's pixels."""

    number: int  # Its place on the page, from 1.
    box: list[float]
    phrases: list[str]


def write_score_page(
    path: Path,
    scores: Mapping[Path, Score],
    index: Index,
    protocol: Protocol,
    summary: str,
    warnings: Sequence[str],
) -> None:
    """Write a page that shows what became of each true region and each prediction.

    Args:
        path: the file to write.
        scores: the score of each predictions file. Each gets a column, and the first one decides
            the order of the images.
        index, protocol: the dataset and the rules of those scores.
        summary, warnings: what the command printed.
    """
    pictures = {image.id: picture for image, picture in index.with_pictures()}
    names = {image.id: image.file_name for image in index.images}
    totals = [
        sum((count_outcomes(image, protocol) for image in score.images), Counter[Outcome]())
        for score in scores.values()
    ]
    have_scores = [s.values["settings"].get("ranking") != "file order" for s in scores.values()]
    by_image = zip(*(score.images for score in scores.values()), strict=True)

    title = f"Score of {next(iter(scores)).name}"
    context: dict[str, Any] = {
        "files": _headings(list(scores)),
        "totals": totals,
        "Outcome": Outcome,
    }
    with write_page(path, title, summary, template="score.html", **context) as page:
        page.embed("warnings", warnings)
        for judged in sorted(by_image, key=lambda judged: mean_recall(judged[0], protocol)):
            image_id, width, height, _ = judged[0].truth
            size = int(width), int(height)
            picture = read_picture(pictures[image_id], size) if image_id in pictures else None
            columns = [_column(*pair, protocol) for pair in zip(judged, have_scores, strict=True)]
            regions = {"truth": _truth(judged[0], columns[0], protocol), "columns": columns}
            recalls = " against ".join(f"{mean_recall(image, protocol):.0%}" for image in judged)
            note = f"recall {recalls}, on average over the thresholds"
            page.add(names[image_id], size, picture, regions, note)


def _headings(files: list[Path]) -> list[str]:
    """Return the files' names, with their folders only if the names are the same."""
    if len({file.name for file in files}) == len(files):
        return [file.name for file in files]
    paths = list(map(str, files))
    return list(map(ShortPaths(paths).name, paths))


def _truth(image: Judged, column: Column, protocol: Protocol) -> dict[int, TrueRegion]:
    """Return the image's true regions by their index, those with the worst outcome first."""
    _, width, height, _ = image.truth
    x1, _, x2, _ = protocol.frame(np.array([[0.0, 0.0, width, height]]), width, height)[0]
    boxes = (image.boxes * width / (x2 - x1)).tolist()
    order = sorted(range(len(boxes)), key=lambda i: list(Outcome).index(column.outcomes(i)[0]))
    return {
        i: TrueRegion(number, boxes[i], list(dict.fromkeys(image.references[i])))
        for number, i in enumerate(order, 1)
    }


def _column(image: Judged, has_scores: bool, protocol: Protocol) -> Column:
    """Sort one file's predictions for an image into the matched ones and the others."""
    matched, others = defaultdict(list), []
    for i, outcome in enumerate(outcomes_of(image, protocol)):
        prediction = Prediction(
            rank=i + 1,
            box=image.predicted.boxes[i].tolist(),
            caption=image.predicted.captions[i],
            score=float(image.predicted.scores[i]) if has_scores else None,
            outcome=outcome,
            region=int(image.matches.cluster[i]),
            iou=float(image.matches.iou[i]),
            meteor=float(image.meteor[i]),
        )
        if outcome in (Outcome.TAKEN, Outcome.STRAY):
            others.append(prediction)
        else:
            matched[prediction.region].append(prediction)
    by_rising_iou = sorted(others, key=lambda prediction: prediction.iou)
    return Column(
        matched=dict(matched),
        nearest={p.region: p for p in by_rising_iou if p.region not in matched},
        unmatched=others[:BEST_UNMATCHED],
        unlisted=Counter(prediction.outcome for prediction in others[BEST_UNMATCHED:]),
        counts=count_outcomes(image, protocol),
    )
