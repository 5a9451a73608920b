"""Finding the regions that a phrase describes."""

import math
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.layers import batched_nms, nms
from torch import Tensor

from ..modeling import DenseCapRCNN, DenseCapROIHeads
from ..modeling.decoders import RegionCodes
from .runner import Sample, encode

CANDIDATES = 50  # For each picture: the best-scored proposals that overlap by at most
CANDIDATE_NMS = 0.6
_PICTURES_AT_ONCE = 64
_EXTRA = "extras."

# What a search needs of one picture: "size" (2,), and for each candidate its "boxes" in original
# pixels, its detection "scores", and the fields of `RegionCodes`.
Candidates = dict[str, np.ndarray]


class Hit(NamedTuple):
    score: float  # ln of P(region) P(phrase | region) over P(phrase | nothing known)
    picture: Any  # Whatever came with its candidates.
    box: list[float]
    caption_score: float


@torch.no_grad()
def find_candidates(model: DenseCapRCNN, sample: Sample) -> Candidates:
    head = model.roi_heads
    boxes, encoded = encode(model, sample, whole_picture=head.decoder.searches_whole_pictures)
    scores = head.score(encoded)
    keep = nms(boxes.tensor, scores, CANDIDATE_NMS)[:CANDIDATES]
    if head.decoder.searches_whole_pictures:
        keep = torch.cat([keep, keep.new_zeros(1)]).unique()
    fields = head.decoder.searchable(head.with_context(encoded, keep))._asdict()
    fields |= {_EXTRA + name: values for name, values in fields.pop("extras").items()}
    return {
        "size": np.array(sample.picture.bgr.shape[1::-1]),
        "boxes": sample.to_original(boxes.tensor[keep]).astype(np.float32),
        "scores": scores[keep].cpu().numpy(),
        **{name: values.half().cpu().numpy() for name, values in fields.items()},
    }


@torch.no_grad()
def best_hits(
    model: DenseCapRCNN,
    phrase: str,
    pictures: Iterable[tuple[Any, Candidates]],
    top_k: int,
    floor: float = -math.inf,
) -> list[Hit]:
    """The `top_k` regions over all pictures that reach the floor, in constant memory."""
    hits: list[Hit] = []
    pictures = iter(pictures)
    while chunk := list(islice(pictures, _PICTURES_AT_ONCE)):
        floor = hits[-1].score if len(hits) == top_k else floor
        hits += _search(model.roi_heads, phrase, chunk, floor, top_k, model.device)
        hits = sorted(hits, key=lambda hit: -hit.score)[:top_k]
    return hits


def _search(
    head: DenseCapROIHeads,
    phrase: str,
    chunk: list[tuple[Any, Candidates]],
    floor: float,
    top_k: int,
    device: torch.device,
) -> list[Hit]:
    def joined(name: str) -> Tensor:
        return torch.from_numpy(np.concatenate([c[name] for _, c in chunk])).to(device).float()

    extras = {key.removeprefix(_EXTRA): joined(key) for key in chunk[0][1] if _EXTRA in key}
    regions = RegionCodes(joined("fc7"), joined("code"), joined("context"), extras)
    no_floor = torch.full((1,), -torch.inf, device=device)
    in_general = head.decoder.score_phrase(regions.blank(), phrase, no_floor)
    start = joined("scores").clamp(min=1e-30).log() - in_general
    log_probs = head.decoder.score_phrase(regions, phrase, floor - start)
    scores = start + log_probs

    # Each picture's best region survives NMS, so none under the `top_k`th of those can be a hit.
    counts = torch.tensor([len(c["scores"]) for _, c in chunk])
    owners = torch.repeat_interleave(counts).to(device)
    bests = scores.new_full([len(chunk) + 1], -torch.inf).scatter_reduce(0, owners, scores, "amax")
    least = bests.topk(min(top_k, len(bests))).values[-1].clamp(min=floor)
    rows = (scores.isfinite() & (scores >= least)).nonzero().squeeze(1)
    owners = owners[rows]

    # The location LSTM reads the phrase, and so moves each box to what the phrase describes.
    offsets = head.decoder.offsets_for(regions.select(rows), [phrase] * len(rows))
    boxes = head.box2box_transform.apply_deltas(offsets, joined("boxes")[rows])
    boxes = boxes.clamp(min=0).minimum(joined("size").view(-1, 2).repeat(1, 2)[owners])
    confidences = (log_probs[rows] / (len(phrase.split()) + 1)).exp()
    keep = batched_nms(boxes, scores[rows], owners, head.options.nms_thresh)
    columns = (values[keep].tolist() for values in (scores[rows], owners, boxes, confidences))
    return [Hit(score, chunk[i][0], box, p) for score, i, box, p in zip(*columns, strict=True)]
