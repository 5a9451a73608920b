"""Finding the regions that a phrase describes."""

import logging
import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.layers import batched_nms, nms
from torch import Tensor

from ..errors import DenseCapError
from ..modeling import DenseCapRCNN, DenseCapROIHeads
from ..modeling.entry import RegionCodes
from ..modeling.search import phrase_scores
from ..structures import TOKENIZERS, Vocabulary
from .runner import Sample, encode

logger = logging.getLogger(__name__)

CANDIDATES = 50  # For each picture: the best-scored proposals that overlap by at most
CANDIDATE_NMS = 0.6
_PICTURES_AT_ONCE = 32

# What a search needs of one picture: "size" (2,), and for each candidate its "boxes" in original
# pixels, its detection "scores", and the fields of `RegionCodes`.
Candidates = dict[str, np.ndarray]


class Hit(NamedTuple):
    score: float  # ln of P(region) P(phrase | region) over P(phrase | nothing known)
    picture: Any  # Whatever came with its candidates.
    box: list[float]
    caption_score: float


def phrase_tokens(vocabulary: Vocabulary, phrase: str) -> list[int]:
    """Words that the model does not know are named, and left out."""
    words = TOKENIZERS[vocabulary.tokenizer](phrase)
    unknown = ", ".join(dict.fromkeys(repr(word) for word in words if word not in vocabulary.ids))
    tokens = [vocabulary.ids[word] for word in words if word in vocabulary.ids]
    if not tokens:
        raise DenseCapError(f"The model knows no word of {phrase!r}. Try commoner words.")
    if unknown:
        known = vocabulary.decode(tokens)
        logger.warning("The model does not know %s, and searches for %r.", unknown, known)
    return tokens


@torch.no_grad()
def find_candidates(model: DenseCapRCNN, sample: Sample) -> Candidates:
    head = model.roi_heads
    boxes, encoded = encode(model, sample)
    scores = head.score(encoded)
    keep = nms(boxes.tensor, scores, CANDIDATE_NMS)[:CANDIDATES]
    regions = head.with_context(encoded, keep)
    if "fc7" not in head.decoder.locator.inputs:  # It is large, and seldom needed.
        regions = regions._replace(fc7=regions.fc7[:, :0])
    return {
        "size": np.array(sample.picture.bgr.shape[1::-1]),
        "boxes": sample.to_original(boxes.tensor[keep]).astype(np.float32),
        "scores": scores[keep].cpu().numpy(),
        **{name: values.half().cpu().numpy() for name, values in regions._asdict().items()},
    }


@torch.no_grad()
def best_hits(
    model: DenseCapRCNN,
    tokens: Sequence[int],
    pictures: Iterable[tuple[Any, Candidates]],
    top_k: int,
) -> list[Hit]:
    """The `top_k` regions over all pictures, best first, in constant memory."""
    hits: list[Hit] = []
    pictures = iter(pictures)
    while chunk := list(islice(pictures, _PICTURES_AT_ONCE)):
        floor = hits[-1].score if len(hits) == top_k else -math.inf
        hits += _search(model.roi_heads, tokens, chunk, floor, top_k, model.device)
        hits = sorted(hits, key=lambda hit: -hit.score)[:top_k]
    return hits


def _search(
    head: DenseCapROIHeads,
    tokens: Sequence[int],
    chunk: list[tuple[Any, Candidates]],
    floor: float,
    top_k: int,
    device: torch.device,
) -> list[Hit]:
    def joined(name: str) -> Tensor:
        return torch.from_numpy(np.concatenate([c[name] for _, c in chunk])).to(device).float()

    regions = RegionCodes(*map(joined, RegionCodes._fields))
    blank = RegionCodes(*(values.new_zeros(1, values.shape[1]) for values in regions))
    in_general = phrase_scores(
        head.decoder, blank, tokens, torch.zeros(1, device=device), -math.inf
    )
    start = joined("scores").log() - in_general
    scores = phrase_scores(head.decoder, regions, tokens, start, floor)

    # Each picture's best region survives NMS, so none under the `top_k`th of those can be a hit.
    counts = [len(c["scores"]) for _, c in chunk]
    bests = sorted((part.max().item() for part in scores.split(counts) if len(part)), reverse=True)
    least = bests[top_k - 1] if len(bests) >= top_k else -math.inf
    rows = (scores.isfinite() & (scores >= least)).nonzero().squeeze(1)
    owners = torch.repeat_interleave(torch.tensor(counts, device=device))[rows]

    # The location LSTM reads the phrase, and so moves each box to what the phrase describes.
    offsets = head.decoder(regions.select(rows), [tokens] * len(rows)).offsets
    boxes = head.box2box_transform.apply_deltas(offsets, joined("boxes")[rows])
    boxes = boxes.clamp(min=0).minimum(joined("size").view(-1, 2).repeat(1, 2)[owners])
    confidences = ((scores - start)[rows] / (len(tokens) + 1)).exp()
    keep = batched_nms(boxes, scores[rows], owners, head.options.nms_thresh)
    columns = (values[keep].tolist() for values in (scores[rows], owners, boxes, confidences))
    return [Hit(score, chunk[i][0], box, p) for score, i, box, p in zip(*columns, strict=True)]
