"""Trains cocg's namer, which predicts a region's class name, and its region scorer.

All the layers before these two modules are frozen, so each photo is encoded only once.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from photos import Photos
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou
from tqdm import tqdm

from densecap_d2.checkpoint import local_path
from densecap_d2.everyday import EverydayRCNN
from densecap_d2.everyday.finder.grounded import GroundedFinder
from densecap_d2.everyday.finder.pooling import Appearance, Detected, Evidence
from densecap_d2.everyday.finder.scorer import quality
from densecap_d2.inference.runner import Sample
from densecap_d2.inference.sources import Picture, to_picture
from densecap_d2.io.files import atomic_write, digest, digest_of_file
from densecap_d2.modeling.decoders import RegionCodes
from densecap_d2.structures import Regions

NAMER_STEPS, NAMER_RATE = 900, 0.001
SCORER_STEPS, SCORER_RATE = 3000, 0.003
# In the namer's training, a box that people labelled is sampled this many times as often as one
# that OWL-ViT labelled.
BY_PEOPLE = 4.0
# The scorer's target for a perfect box, if its label came from OWL-ViT and not from people.
TRUST_IN_DETECTOR = 0.8


@dataclass
class EncodedPhoto:
    """Holds the frozen features of one photo's R boxes.

    The first box is the whole picture. The proposals follow, and then the boxes that people
    labelled.
    """

    boxes: Tensor  # (R, 4), in the photo's own pixels
    columns: dict[
        str, Tensor
    ]  # What the namer and the scorer read, in float16, with a row for each box.
    detections: dict[str, Tensor]  # The detector's boxes, logits and embeddings, in float16.
    proposals: int  # The number of proposals, plus one for the whole picture.

    def regions(self, rows: Tensor | slice = slice(None)) -> tuple[Evidence, Tensor]:
        """Return the pooled features of some boxes, and their SigLIP embeddings."""
        columns = {key: values[rows] for key, values in self.columns.items()}
        return as_evidence(columns, picture=self.columns["embedding"][:1].float())

    def name(self, finder: GroundedFinder, count: int) -> tuple[Evidence, Tensor, Tensor]:
        """Classify the first `count` boxes.

        Returns:
            Their pooled features, the indices (count,) of their predicted names, and the scorer's
            input (count, CUES).
        """
        regions, embeddings = self.regions(slice(count))
        boxes, logits, vectors = (
            self.detections[k].float() for k in ("boxes", "logits", "embeddings")
        )
        found = Instances((0, 0), pred_boxes=Boxes(boxes), logits=logits, embeddings=vectors)
        names, _, cues = finder.name_with_cues(
            regions, embeddings, [Boxes(self.boxes[:count])], [found]
        )
        return regions, names, cues


@dataclass
class Example:
    photo: EncodedPhoto
    things: Regions  # The labelled boxes, with class names as phrases. Human labels come first.
    by_people: int  # The number of `things` that people labelled. The rest are model-labelled.
    # The kinds whose boxes in this photo are missing or unreliable, so that the scorer does not
    # train on them. None means that any kind may be missing, and the scorer skips the photo.
    unlabelled: Collection[str] | None


def as_evidence(
    columns: dict[str, Tensor], picture: Tensor | None = None
) -> tuple[Evidence, Tensor]:
    """Turn stored columns into the namer's two inputs. Only the scorer's cues need `picture`."""
    c = {key: values.float() for key, values in columns.items()}
    nothing = c["code"][:, :0]
    pictures = nothing if picture is None else picture.expand(len(nothing), -1)
    evidence = Evidence(
        codes=RegionCodes(c["fc7"], c["code"], nothing),
        appearance=Appearance(nothing, pictures, c["early"], c["sides"]),
        detected=Detected(c["detected"], c["overlap"]),
    )
    return evidence, c["embedding"]


@torch.no_grad()
def encode_photo(
    cfg: CfgNode, model: EverydayRCNN, picture: Picture, known: np.ndarray
) -> EncodedPhoto:
    sample, finder = Sample(cfg, picture), cast(GroundedFinder, model.finder)
    inputs = model.propose([sample.input])
    whole, given = (
        sample.to_model(b).to(model.device) for b in (np.array([[0, 0, np.inf, np.inf]]), known)
    )
    boxes = Boxes.cat([whole, inputs.proposals[0].proposal_boxes, given])
    codes, appearance, detected = finder.evidence(inputs, [boxes])
    columns = {
        "fc7": codes.fc7,
        "code": codes.code,
        "embedding": finder.namer.siglip.embed_regions(appearance.pooled),
        "early": appearance.early,
        "sides": appearance.sides,
        "detected": detected.embedding,
        "overlap": detected.overlap,
    }
    (found,) = inputs.detections
    corners = torch.tensor(sample.to_original(found.pred_boxes.tensor))
    detections = {"boxes": corners, "logits": found.logits, "embeddings": found.embeddings}
    return EncodedPhoto(
        boxes=torch.tensor(sample.to_original(boxes.tensor), dtype=torch.float),
        columns={key: values.half().cpu() for key, values in columns.items()},
        detections={key: values.half().cpu() for key, values in detections.items()},
        proposals=len(boxes) - len(given),
    )


def encode_photos(
    cfg: CfgNode, model: EverydayRCNN, weights: str, photos: Photos
) -> list[EncodedPhoto]:
    """Encode the photos' proposals and labelled boxes, or load them from the feature cache."""
    settings = cfg.INPUT, cfg.MODEL.VIT, cfg.MODEL.RPN, cfg.MODEL.DENSECAP.DETECTOR
    contents = [(digest_of_file(Path(path)), known.boxes.tolist()) for path, known in photos]
    stamp = digest(
        EncodedPhoto.__annotations__, settings, contents, digest_of_file(local_path(weights))
    )
    file = Path(cfg.SOLVER.FEATURE_CACHE, f"photos-{stamp}.pt")
    if not file.exists():
        encoded = [
            vars(encode_photo(cfg, model, to_picture(path), known.boxes))
            for path, known in tqdm(photos, "Encoding", unit=" photos")
        ]
        with atomic_write(file) as out:
            torch.save(encoded, out)
    return [EncodedPhoto(**fields) for fields in torch.load(file)]


def fit_namer(
    finder: GroundedFinder, examples: list[Example], blanks: list[EncodedPhoto], commonness: Tensor
) -> None:
    """Train the namer on the boxes that have an IoU above 0.6 with a labelled box.

    `commonness` (names,) is each name's log-frequency in text. The namer's bias is regularised
    towards a multiple of it, so that a name without training labels can still be predicted.
    `blanks` are empty pictures. Their boxes get random names, so that the namer learns to have low
    confidence on such boxes.
    """
    namer, ids = finder.namer, finder.namer.lexicon.names.ids
    parts, names, weights = [], [], []
    for example in examples:
        if not example.things.phrases:
            continue
        iou, thing = _overlaps(example.photo.boxes, example.things).max(dim=1)
        rows = (iou > 0.6).nonzero()[:, 0]
        parts.append({key: values[rows] for key, values in example.photo.columns.items()})
        names.append(torch.tensor([ids[name] for name in example.things.phrases])[thing[rows]])
        shares = iou[rows] ** 4 / thing[rows].bincount(iou[rows] ** 4)[thing[rows]]
        weights.append(shares * torch.where(thing[rows] < example.by_people, BY_PEOPLE, 1))
    torch.manual_seed(0)
    for photo in blanks:
        parts.append(photo.columns)
        names.append(torch.randint(len(ids), [len(photo.boxes)]))
        weights.append(torch.full([len(photo.boxes)], 0.2))
    columns, labels, chances = _joined(parts), torch.cat(names), torch.cat(weights)

    start = 0.05 * commonness
    namer.prior.data.copy_(start)

    def loss() -> Tensor:
        rows = torch.multinomial(chances, 256, replacement=True)
        regions = as_evidence({key: values[rows] for key, values in columns.items()})
        naming = F.cross_entropy(namer(*regions), labels[rows])
        return naming + 0.003 * (namer.prior - start).square().sum()

    # Turn on dropout alone. The rest of the namer stays in eval mode, because the caption LSTM was
    # trained with the namer's current running mean.
    namer.hidden.train()
    _minimise(loss, namer.parameters(), NAMER_STEPS, NAMER_RATE, "Fitting the namer")
    namer.eval()


def fit_scorer(finder: GroundedFinder, examples: list[Example]) -> None:
    """Train the scorer to predict whether a proposal's box and predicted name are both right.

    The target rises with the proposal's IoU with a labelled box of the predicted name's kind.
    """
    namer, parts = finder.namer, []

    def kinds_of(names: Iterable[str]) -> Tensor:
        return namer.kind_of_name[[namer.lexicon.names.ids[name] for name in names]]

    for example in tqdm(examples, "Naming proposals", unit=" photos"):
        if example.unlabelled is None:
            continue
        photo = example.photo
        _, names, cues = photo.name(finder, photo.proposals)
        kinds = namer.kind_of_name[names]
        iou = _overlaps(photo.boxes[: photo.proposals], example.things)
        is_right = kinds[:, None] == kinds_of(example.things.phrases)
        targets = quality(iou, finder.learning.QUALITY_IOUS) * is_right
        targets[:, example.by_people :] *= TRUST_IN_DETECTOR
        part = {"name": names, "cues": cues, "target": F.pad(targets, (0, 1)).amax(dim=1)}
        part |= {key: photo.columns[key][: photo.proposals] for key in ("fc7", "detected")}
        judged = ~torch.isin(kinds, kinds_of(example.unlabelled))
        parts.append({key: values[judged] for key, values in part.items()})
    columns = _joined(parts)

    def loss() -> Tensor:
        rows = torch.randint(len(columns["target"]), (512,))
        batch = {key: values[rows] for key, values in columns.items()}
        fc7, detected = batch["fc7"].float(), batch["detected"].float()
        logits = finder.scorer(fc7, detected, batch["cues"], namer.score_bias[batch["name"]])
        scoring = F.binary_cross_entropy_with_logits(logits, batch["target"])
        return scoring + 2e-5 * namer.score_bias.square().sum()

    finder.scorer.train()
    parameters = [*finder.scorer.parameters(), namer.score_bias]
    _minimise(loss, parameters, SCORER_STEPS, SCORER_RATE, "Fitting the scorer")
    finder.scorer.eval()


def _overlaps(boxes: Tensor, things: Regions) -> Tensor:
    return box_iou(boxes, torch.from_numpy(things.boxes).float()).nan_to_num()


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}


def _minimise(
    loss: Callable[[], Tensor],
    parameters: Iterable[nn.Parameter],
    steps: int,
    rate: float,
    title: str,
) -> None:
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(parameters, rate, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.05)
    for _ in tqdm(range(steps), title, unit=" steps"):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        schedule.step()
