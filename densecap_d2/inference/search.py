"""Finding the regions that a phrase describes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import nms
from detectron2.structures import Boxes
from torch import Tensor

from ..modeling import DenseCapRCNN, DenseCapROIHeads
from ..modeling.decoders import RegionCodes, base
from ..modeling.extras import Extras
from ..modeling.options import Repeats
from .runner import Sample, encode

FAIR_SHARE = 3  # The hits in one picture after which other pictures take priority.
_PICTURES_AT_ONCE = 64
_EXTRA = "extras."

# What a search needs of one picture: "size" (2,), and for each candidate its "boxes" in original
# pixels, its detection "scores", and the fields of `RegionCodes`.
Candidates = dict[str, np.ndarray]


class Hit(NamedTuple):
    score: float  # The higher, the better it fits. `CaptionDecoder.score_hits` defines it.
    picture: Any  # Whatever came with its candidates.
    box: list[float]
    caption_score: float
    rank: int  # How many better hits its picture has.


@dataclass(frozen=True)
class Query:
    """A phrase, and which of its hits to return."""

    phrase: str
    top_k: int
    floor: float  # The least score of a hit.
    nms_thresh: float  # The most that two hits may overlap, as IoU.
    repeats: Repeats | None = None  # The rule by which a box around or inside a hit is left out.
    per_picture: int | None = None  # The most hits in one picture.


@torch.no_grad()
def find_candidates(model: DenseCapRCNN, sample: Sample, options: CfgNode) -> Candidates:
    """Encode what a search needs of one picture. `options` is MODEL.DENSECAP.SEARCH."""
    head = model.roi_heads
    with model.precision():
        boxes, encoded = encode(model, sample, whole_picture=head.decoder.searches_whole_pictures)
        scores = head.score(encoded)
        keep = nms(boxes.tensor, scores, options.CANDIDATE_NMS)[: options.CANDIDATES]
        if head.decoder.searches_whole_pictures:
            keep = torch.cat([keep, keep.new_zeros(1)]).unique()
        fields = head.decoder.searchable(head.with_context(encoded, keep))._asdict()
    fields |= {_EXTRA + name: values for name, values in vars(fields.pop("extras")).items()}
    return {
        "size": np.array(sample.picture.size),
        "boxes": sample.to_original(boxes.tensor[keep]).astype(np.float32),
        "scores": scores[keep].cpu().numpy(),
        **{
            name: (values.half() if values.is_floating_point() else values).cpu().numpy()
            for name, values in fields.items()
        },
    }


@torch.no_grad()
def best_hits(
    model: DenseCapRCNN, query: Query, pictures: Iterable[tuple[Any, Candidates]]
) -> list[Hit]:
    """Return the best regions over all pictures, by falling score, in constant memory.

    Unless the query limits the hits in a picture, those beyond its best few are kept only if the
    other pictures have too few. Otherwise one crowd would fill the list.
    """

    def is_surplus(hit: Hit) -> bool:
        return query.per_picture is None and hit.rank >= FAIR_SHARE

    hits: list[Hit] = []
    pictures = iter(pictures)
    while chunk := list(islice(pictures, _PICTURES_AT_ONCE)):
        if len(hits) == query.top_k and not is_surplus(hits[-1]):
            query = replace(query, floor=hits[-1].score)
        hits += _search(model.roi_heads, query, chunk, model.device)
        hits = sorted(hits, key=lambda hit: (is_surplus(hit), -hit.score))[: query.top_k]
    return sorted(hits, key=lambda hit: -hit.score)


def _search(
    head: DenseCapROIHeads, query: Query, chunk: list[tuple[Any, Candidates]], device: torch.device
) -> list[Hit]:
    def joined(name: str) -> Tensor:
        values = torch.from_numpy(np.concatenate([c[name] for _, c in chunk])).to(device)
        return values.float() if values.is_floating_point() else values

    extras = {key.removeprefix(_EXTRA): joined(key) for key in chunk[0][1] if _EXTRA in key}
    regions = RegionCodes(joined("fc7"), joined("code"), joined("context"), Extras(**extras))
    counts = torch.tensor([len(c["scores"]) for _, c in chunk])
    owners = torch.repeat_interleave(counts).to(device)
    candidates = base.Candidates(regions, joined("scores"), joined("boxes"), owners)
    scores, confidences = head.decoder.score_hits(candidates, query.phrase, query.floor)

    # Each picture's best region survives NMS, so none under the `top_k`th of those can be a hit.
    bests = scores.new_full([len(chunk) + 1], -torch.inf).scatter_reduce(0, owners, scores, "amax")
    least = bests.topk(min(query.top_k, len(bests))).values[-1].clamp(min=query.floor)
    rows = (scores.isfinite() & (scores >= least)).nonzero().squeeze(1)
    owners, scores, confidences = owners[rows], scores[rows], confidences[rows]

    # The location LSTM reads the phrase, and so moves each box to what the phrase describes.
    offsets = head.decoder.offsets_for(regions.select(rows), [query.phrase] * len(rows))
    boxes = head.box2box_transform.apply_deltas(offsets, candidates.boxes[rows])
    boxes = boxes.clamp(min=0).minimum(joined("size").view(-1, 2).repeat(1, 2)[owners])

    hits = []
    for owner in owners.unique().tolist():
        own = (owners == owner).nonzero().squeeze(1)
        own = own[_one_for_each_thing(boxes[own], scores[own], query)]
        columns = zip(
            *(values[own].tolist() for values in (scores, boxes, confidences)), strict=True
        )
        hits += [
            Hit(score, chunk[owner][0], box, p, rank)
            for rank, (score, box, p) in enumerate(columns)
        ]
    return hits


def _one_for_each_thing(boxes: Tensor, scores: Tensor, query: Query) -> list[int]:
    """Return the rows of one picture's hits that repeat no better one, best first."""
    rows = nms(boxes, scores, query.nms_thresh).tolist()
    if query.repeats:
        repeats = query.repeats.of_nested(Boxes(boxes), (scores - scores.max()).exp()).tolist()
        candidates, rows = rows, []
        for row in candidates:
            if not any(repeats[row][better] for better in rows):
                rows.append(row)
    return rows[: query.per_picture]
