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

from ..errors import DenseCapError
from ..io.files import as_text
from ..modeling import CaptioningRCNN
from ..modeling.decoders import base
from ..modeling.display import Display, Repeats
from ..modeling.records import select
from .runner import Sample, encode

MAX_PHRASE_LENGTH = 500  # Characters.
_LARGEST = 1e30  # PyTorch refuses a finite threshold that float32 cannot hold.
FAIR_SHARE = 3  # The hits in one picture after which other pictures take priority.
_PICTURES_AT_ONCE = 64

# One picture's R candidate regions: "boxes" (R, 4) in original pixels, detection "scores" (R,),
# and the picture's "size" (2,) as width and height. The other keys are the fields of what the
# model's `searchable` returned, with floats in half precision. A picture that was cut into tiles
# has its rows grouped by tile, and "tile_starts" (T,), the first row of each.
Candidates = dict[str, np.ndarray]


class Hit(NamedTuple):
    score: float  # Higher is a better match. The retriever's `score_hits` defines it.
    picture: Any  # The identifier that the caller of `best_hits` gave for the picture.
    box: list[float]
    caption_score: float
    rank: int  # How many better hits its picture has.
    size: tuple[int, int]  # The picture's width and height.


@dataclass(frozen=True)
class Query:
    """A phrase, and which of its hits to return."""

    phrase: str
    top_k: int
    floor: float  # The least score of a hit.
    nms_thresh: float  # The most that two hits may overlap, as IoU.
    repeats: Repeats | None = None  # The rule by which a box around or inside a hit is left out.
    per_picture: int | None = None  # The most hits in one picture.


def make_query(
    model: CaptioningRCNN,
    cfg: CfgNode,
    phrase: str,
    top_k: int,
    score_thresh: float | None = None,
    nms_thresh: float | None = None,
    per_picture: int | None = None,
) -> Query:
    """Check the arguments of `DenseCaptioner.search`, and fill in the model's defaults."""
    if len(phrase) > MAX_PHRASE_LENGTH:
        raise DenseCapError(
            f"The phrase has {len(phrase)} characters, and the limit is {MAX_PHRASE_LENGTH}. "
            "Search for a few words."
        )
    if as_text(phrase) != phrase:
        raise DenseCapError(f"The phrase {phrase!r} is not UTF-8. Set the terminal to UTF-8.")
    display = Display.from_config(cfg)
    # This also validates the arguments.
    options = display.options(model.options, top_k, score_thresh, nms_thresh=nms_thresh)
    if per_picture is not None and per_picture < 1:
        raise DenseCapError(f"per_picture is {per_picture}. Ask for 1 region or more.")
    floor = display.search_thresh if score_thresh is None else score_thresh
    return Query(
        phrase=model.retriever.read_query(phrase),
        top_k=top_k,
        floor=float(np.clip(floor, -_LARGEST, _LARGEST)) if np.isfinite(floor) else floor,
        nms_thresh=options.nms_thresh,
        repeats=display.repeats if nms_thresh is None else None,
        per_picture=per_picture,
    )


@torch.no_grad()
def find_candidates(model: CaptioningRCNN, sample: Sample, options: CfgNode) -> Candidates:
    """Propose and encode one picture's regions, so that any phrase can later be scored on them.

    Args:
        model: the model, in evaluation mode.
        sample: the resized picture.
        options: the config node MODEL.DENSECAP.SEARCH.

    Returns:
        The arrays that `Candidates` lists, for the regions that survive NMS.
    """
    with_whole = model.retriever.searches_whole_pictures
    with model.precision():
        boxes, encoded = encode(model, sample, whole_picture=with_whole)
        scores = model.score(encoded)
        count = round(options.CANDIDATES * model.lengths(sample.picture.bgr.shape[:2]))
        keep = nms(boxes.tensor, scores, options.CANDIDATE_NMS)[:count]
        if with_whole:
            keep = torch.cat([keep, torch.arange(len(encoded.scene_boxes)).to(keep)]).unique()
        tile_of, order = encoded.image_index[keep].sort(stable=True)
        keep = keep[order]
        fields = model.searchable(encoded, keep)._asdict()
    tile_starts = np.unique(tile_of.cpu().numpy(), return_index=True)[1]
    return {
        **({"tile_starts": tile_starts} if len(tile_starts) > 1 else {}),
        "size": np.array(sample.picture.size),
        "boxes": sample.to_original(boxes.tensor[keep]).astype(np.float32),
        "scores": scores[keep].cpu().numpy(),
        **{
            name: (values.half() if values.is_floating_point() else values).cpu().numpy()
            for name, values in fields.items()
            if values is not None
        },
    }


@torch.no_grad()
def best_hits(
    model: CaptioningRCNN, query: Query, pictures: Iterable[tuple[Any, Candidates]]
) -> list[Hit]:
    """Find the regions that best match the query's phrase over all pictures, in constant memory.

    If `query.per_picture` is None, a picture gets more than FAIR_SHARE hits only when the other
    pictures cannot fill the list. That keeps one crowded picture from taking every place.

    Args:
        model: the model that computed the candidates.
        query: the phrase, and the limits on its hits.
        pictures: pairs of any identifier for a picture and its result from `find_candidates`.

    Returns:
        At most `query.top_k` hits, by falling score.
    """

    def is_surplus(hit: Hit) -> bool:
        return query.per_picture is None and hit.rank >= FAIR_SHARE

    hits: list[Hit] = []
    pictures = iter(pictures)
    while chunk := list(islice(pictures, _PICTURES_AT_ONCE)):
        if len(hits) == query.top_k and not is_surplus(hits[-1]):
            query = replace(query, floor=hits[-1].score)
        hits += _search(model, query, chunk)
        hits = sorted(hits, key=lambda hit: (is_surplus(hit), -hit.score))[: query.top_k]
    return sorted(hits, key=lambda hit: -hit.score)


def join(model: CaptioningRCNN, pictures: list[Candidates]) -> base.Candidates:
    """Put several pictures' candidates together on the model's device, for its retriever.

    The retriever is given each tile of a long picture as a picture of its own.
    """

    def joined(name: str) -> Tensor:
        values = torch.from_numpy(np.concatenate([c[name] for c in pictures])).to(model.device)
        return values.float() if values.is_floating_point() else values

    kind = model.searchable_type
    regions = kind(*(joined(name) if name in pictures[0] else None for name in kind._fields))
    counts = [np.diff([*c.get("tile_starts", [0]), len(c["scores"])]) for c in pictures]
    owners = torch.repeat_interleave(torch.from_numpy(np.concatenate(counts)))
    return base.Candidates(regions, joined("scores"), joined("boxes"), owners.to(model.device))


def _search(model: CaptioningRCNN, query: Query, chunk: list[tuple[Any, Candidates]]) -> list[Hit]:
    candidates = join(model, [c for _, c in chunk])
    counts = torch.tensor([len(c["scores"]) for _, c in chunk])
    regions, owners = candidates.regions, torch.repeat_interleave(counts).to(model.device)
    sizes = torch.from_numpy(np.stack([c["size"] for _, c in chunk])).to(model.device)
    scores, confidences = model.retriever.score_hits(candidates, query.phrase, query.floor)

    # Prune early. Each picture's best region survives NMS, so a region that scores below the best
    # regions of `top_k` different pictures cannot be in the result.
    bests = scores.new_full([len(chunk) + 1], -torch.inf).scatter_reduce(0, owners, scores, "amax")
    least = bests.topk(min(query.top_k, len(bests))).values[-1].clamp(min=query.floor)
    rows = (scores.isfinite() & (scores >= least)).nonzero().squeeze(1)
    owners, scores, confidences = owners[rows], scores[rows], confidences[rows]

    # Move each box. The papers' decoders predict the offsets from the phrase.
    offsets = model.retriever.offsets_for(select(regions, rows), [query.phrase] * len(rows))
    boxes = model.box2box_transform.apply_deltas(offsets, candidates.boxes[rows])
    boxes = boxes.clamp(min=0).minimum(sizes.repeat(1, 2)[owners])

    hits = []
    for owner in owners.unique().tolist():
        own = (owners == owner).nonzero().squeeze(1)
        own = own[_drop_duplicates(boxes[own], scores[own], query, model.retriever.has_log_scores)]
        columns = zip(
            *(values[own].tolist() for values in (scores, boxes, confidences)), strict=True
        )
        hits += [
            Hit(score, chunk[owner][0], box, p, rank, tuple(sizes[owner].tolist()))
            for rank, (score, box, p) in enumerate(columns)
        ]
    return hits


def _drop_duplicates(boxes: Tensor, scores: Tensor, query: Query, are_logs: bool) -> list[int]:
    """Apply NMS and the query's other limits to one picture's hits.

    Returns:
        The indices of the hits to keep, best first.
    """
    rows = nms(boxes, scores, query.nms_thresh).tolist()
    if query.repeats:
        linear = (scores - scores.max()).exp() if are_logs else scores
        repeats = query.repeats.of_nested(Boxes(boxes), linear).tolist()
        candidates, rows = rows, []
        for row in candidates:
            if not any(repeats[row][better] for better in rows):
                rows.append(row)
    return rows[: query.per_picture]
