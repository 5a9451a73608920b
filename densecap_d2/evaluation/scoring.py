"""Scoring predicted regions against true ones: mAP over IoU and METEOR thresholds."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from ..structures import ImageId, Regions
from .matching import Matches, match, merge
from .meteor import meteor_scores
from .overlap import NAMES, overlap_scores
from .precision import Ranking, interval
from .protocols import FCLN_UNKNOWN, IOU_THRESHOLDS, METEOR_THRESHOLDS, Protocol

logger = logging.getLogger(__name__)

FORMAT = 1
BOOTSTRAP_SAMPLES = 1000
_MUCH_UNKNOWN = 0.05  # A warning is given if over this share of the true words is <UNK>.


class Truth(NamedTuple):
    """One image as it was labelled."""

    image_id: ImageId
    width: float
    height: float
    regions: Regions


class Predicted(NamedTuple):
    """One image's predictions, in original pixels."""

    boxes: np.ndarray = np.zeros((0, 4))
    scores: np.ndarray = np.zeros(0)
    captions: Sequence[str] = ()

    def ranked(self) -> "Predicted":
        """Sort by falling score. Content breaks ties, so the order in a file does not matter."""
        caption_ranks = np.unique(np.array(self.captions, dtype=object), return_inverse=True)[1]
        order = np.lexsort([caption_ranks, *self.boxes.T, -self.scores])
        return Predicted(self.boxes[order], self.scores[order], [self.captions[i] for i in order])


@dataclass
class Judged:
    """Holds one image's P predictions, best first, and their matches to its C true clusters.

    A cluster is a group of true regions with nearly the same box. See matching.py.
    """

    truth: Truth
    predicted: Predicted
    boxes: np.ndarray  # (C, 4): the clusters, in the protocol's frame
    references: list[list[str]]  # Each cluster's phrases.
    matches: Matches
    meteor: np.ndarray  # (P,): NaN where the box matched no cluster, so the caption was not scored


@dataclass
class Score:
    """The result of scoring one system. `values` is what score.json holds."""

    values: dict[str, Any]
    images: list[Judged] = field(repr=False)
    samples: np.ndarray = field(repr=False)  # The mAP of each bootstrap sample.

    def minus(self, other: "Score") -> dict[str, Any]:
        """Compare this system with another that was scored on the same images.

        Returns:
            The other system's "mAP", this one's "difference" from it, and the paired 95%
            "difference_interval".
        """
        return {
            "mAP": other.values["mAP"],
            "difference": self.values["mAP"] - other.values["mAP"],
            "difference_interval": interval(self.samples - other.samples),
        }

    def __str__(self) -> str:
        v = self.values
        settings = "".join(f", {key} {value}" for key, value in v["settings"].items())
        title = f"protocol {v['protocol']}, split {v['split']}, {v['images']} images{settings}"
        meteor = f"mean METEOR {v['mean_METEOR']:.4f} over {v['matched']} captions"
        if v["true_boxes"]:
            others = ", ".join(f"{name.replace('_', '-')} {v[name]:.4f}" for name in NAMES)
            return f"On the true boxes, so without detection ({title})\n{meteor}\n{others}"
        rows = [[iou, *row] for iou, row in zip(IOU_THRESHOLDS, v["ap"], strict=True)]
        table = tabulate(rows, ["IoU \\ METEOR", *map(str, METEOR_THRESHOLDS)], floatfmt=".2f")
        low, high = v["mAP_interval"]
        return (
            f"mAP {v['mAP']:.2f}, 95% interval {low:.2f} to {high:.2f} ({title})\n"
            f"detection-only mAP {v['detection_mAP']:.2f}, {meteor}\n{table}"
        )


def score(
    truths: Sequence[Truth],
    predictions: Mapping[ImageId, Predicted],
    protocol: Protocol,
    *,
    split: str,
    all_phrases: Iterable[str] = (),
    settings: Mapping[str, Any] | None = None,
    true_boxes: bool = False,
) -> Score:
    """Score the predictions for a split. An image without predictions counts against recall.

    Args:
        truths: the split's images, with their labelled regions.
        predictions: the predictions by image id, in any order.
        protocol: the scoring rules.
        split: the split's name, which only labels the result.
        all_phrases: the phrases of all three splits, from which "fcln" takes its vocabulary.
        settings: values to store with the result, such as the NMS thresholds.
        true_boxes: whether the predictions are captions of the true boxes. Several may then match
            one cluster, and the result has CIDEr, BLEU and ROUGE-L in place of mAP.

    Returns:
        The metrics, with each image's matches.
    """
    prepare = protocol.ground_truth(all_phrases)
    images = []
    for truth in sorted(truths, key=lambda truth: str(truth.image_id)):
        regions = prepare(truth.regions, truth.width, truth.height)
        clusters = merge(regions.boxes, protocol)
        boxes = np.array([regions.boxes[c].sum(axis=0) / len(c) for c in clusters]).reshape(-1, 4)
        references = [[regions.phrases[i] for i in cluster] for cluster in clusters]
        predicted = predictions.get(truth.image_id, Predicted()).ranked()
        matches = match(protocol.frame(predicted.boxes, truth.width, truth.height), boxes, protocol)
        meteor = np.full(len(predicted.scores), np.nan)
        images.append(Judged(truth, predicted, boxes, references, matches, meteor))

    _warn_of_unknown_words(images, protocol)
    cases, meteors = _judge_captions(images, protocol, true_boxes)
    values = {
        "format": FORMAT,
        "protocol": protocol.name,
        "split": split,
        "images": len(images),
        "settings": dict(settings or {}),
        "true_boxes": true_boxes,
        "regions": sum(len(phrases) for image in images for phrases in image.references),
        "clusters": sum(len(image.boxes) for image in images),
        "predictions": sum(len(image.meteor) for image in images),
        "matched": len(meteors),
        "mean_METEOR": float(np.mean(meteors)) if meteors else 0.0,
    }
    if true_boxes:
        return Score(values | overlap_scores(cases, protocol.ptb), images, np.zeros(0))
    precisions, samples = _average_precisions(images, protocol)
    return Score(values | precisions, images, samples)


def _warn_of_unknown_words(images: list[Judged], protocol: Protocol) -> None:
    if protocol.name != "fcln":
        return
    phrases = (phrase for image in images for cluster in image.references for phrase in cluster)
    words = " ".join(phrases).split()
    if (share := words.count(FCLN_UNKNOWN) / max(len(words), 1)) > _MUCH_UNKNOWN:
        logger.warning(
            "The protocol fcln turns words that are rare in the dataset into %s, and here that is "
            "%.0f%% of the true words, so even exact captions score low. It suits only a dataset "
            "of Visual Genome's size. Use --protocol plain.",
            FCLN_UNKNOWN,
            100 * share,
        )


def _judge_captions(
    images: list[Judged], protocol: Protocol, true_boxes: bool
) -> tuple[list[tuple[str, list[str]]], list[float]]:
    """Fill in each image's `meteor`, in place, for the predictions whose box matches a cluster.

    The other predictions, usually most, are false positives regardless of their captions.

    Returns:
        The scored captions, each paired with its references, and their METEOR scores.
    """
    wanted: list[tuple[Judged, int]] = []
    for image in images:
        close = protocol.passes(image.matches.iou, min(IOU_THRESHOLDS))
        rows = np.flatnonzero(close & (image.matches.first | true_boxes))
        wanted += [(image, i) for i in rows.tolist()]
    cases = [
        (image.predicted.captions[i], image.references[image.matches.cluster[i]])
        for image, i in wanted
    ]
    meteors = meteor_scores(cases, protocol.ptb)
    for (image, i), value in zip(wanted, meteors, strict=True):
        image.meteor[i] = value
    return cases, meteors


def _average_precisions(images: list[Judged], protocol: Protocol) -> tuple[dict, np.ndarray]:
    order = np.argsort(-np.concatenate([image.predicted.scores for image in images]), kind="stable")
    iou = np.concatenate([image.matches.iou * image.matches.first for image in images])[order]
    meteor = np.concatenate([image.meteor for image in images])[order]
    owners = np.repeat(np.arange(len(images)), [len(image.meteor) for image in images])[order]
    ranking = Ranking(owners, np.array([len(image.boxes) for image in images]), protocol)

    found = [np.flatnonzero(protocol.passes(iou, threshold)) for threshold in IOU_THRESHOLDS]
    hits = [ranks[meteor[ranks] > threshold] for ranks in found for threshold in METEOR_THRESHOLDS]
    table = ranking.average_precisions(hits).reshape(len(IOU_THRESHOLDS), -1)
    samples = ranking.bootstrap(hits, BOOTSTRAP_SAMPLES)
    values = {
        "mAP": float(table.mean()),
        "mAP_interval": interval(samples),
        "detection_mAP": float(ranking.average_precisions(found).mean()),
        "ap": table.tolist(),
    }
    return values, samples
