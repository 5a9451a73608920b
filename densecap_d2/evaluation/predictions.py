"""Reading predictions: ours, and those of DenseCap, JIVC and GRiT."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ..data.jsonio import (
    expecting,
    is_list,
    read_entries,
    read_json,
    to_box,
    to_id,
    to_number,
    to_text,
)
from ..data.prepare import Entry
from ..errors import DenseCapError
from ..structures import ImageId, to_corners
from .protocols import FCLN_SIDE
from .scoring import Predicted

logger = logging.getLogger(__name__)


class Row(NamedTuple):
    image_id: ImageId | None
    file_name: str
    box: tuple[float, ...]  # x, y, width, height
    score: float
    caption: str
    # None for original pixels. Otherwise the long side is 720, and pixels count from this number.
    origin: int | None = None


def settings_file(predictions: Path) -> Path:
    """Where the evaluator notes the proposal and NMS settings of its predictions."""
    return predictions.with_suffix(".settings.json")


def read_predictions(
    file: Path, images: Sequence[Entry], split: str
) -> tuple[dict[ImageId, Predicted], dict[str, Any]]:
    """The predictions for one split of a dataset's `images`, and their settings where known."""
    settings: dict[str, Any] = {}
    if is_list(file):
        rows = _list_rows(file)
        if settings_file(file).is_file():
            settings = read_json(settings_file(file))
    else:
        content = read_json(file)
        with expecting(
            file, "as a whole", "a list of predictions, or DenseCap's or JIVC's results"
        ):
            rows = iter(
                list(_densecap_rows(content) if "results" in content else _jivc_rows(content))
            )
            options = content.get("opt", {})
            names = {
                "num_proposals": "proposals",
                "rpn_nms_thresh": "proposal NMS",
                "final_nms_thresh": "final NMS",
            }
            settings = {name: options[key] for key, name in names.items() if key in options}
    grouped = _group(file, rows, images, split)
    predictions = {image.id: _in_original_pixels(rows, image) for image, rows in grouped.items()}
    _check_frame(file, [(image, predictions[image.id].boxes) for image in grouped])
    return predictions, settings


def _list_rows(file: Path) -> Iterator[Row]:
    for number, entry in read_entries(file):
        with expecting(
            file, f"entry {number}", "like {image_id, bbox: [x, y, w, h], score, caption}"
        ):
            grit = "object_descriptions" in entry
            name = to_text(entry.get("file_name"))
            row = Row(
                image_id=None if name and "image_id" not in entry else to_id(entry["image_id"]),
                file_name=name,
                box=to_box(entry["bbox"]),
                score=to_number(entry["score"]),
                caption=to_text(entry["object_descriptions" if grit else "caption"]),
                origin=0 if grit else None,
            )
        yield row


def _densecap_rows(content: Mapping[str, Any]) -> Iterator[Row]:
    for image in content["results"]:
        name = to_text(image["img_name"])
        for box, score, caption in zip(
            image["boxes"], image["scores"], image["captions"], strict=True
        ):
            yield Row(None, name, to_box(box), to_number(score), to_text(caption), origin=1)


def _jivc_rows(content: Mapping[str, Any]) -> Iterator[Row]:
    for name, image in content.items():
        for box, score, text in zip(
            image["boxes"], image["logprobs"], image["captions"], strict=True
        ):
            x1, y1, x2, y2 = to_box(box)
            yield Row(None, name, (x1, y1, x2 - x1, y2 - y1), to_number(score), to_text(text))


def _endings(path: str) -> list[str]:
    """The path's last part, its last two, and so on."""
    parts = PurePosixPath(unicodedata.normalize("NFC", path.replace("\\", "/"))).parts
    return ["/".join(parts[-count:]) for count in range(1, len(parts) + 1)]


def _group(
    file: Path, rows: Iterable[Row], images: Sequence[Entry], split: str
) -> dict[Entry, list[Row]]:
    """A row's image is the only one whose path ends like its own, or else the one with its id."""
    by_id = {image.id: image for image in images}
    by_ending = defaultdict(list)
    for listed in images:
        for ending in _endings(listed.file_name):
            by_ending[ending].append(listed)

    @cache
    def find(image_id: ImageId | None, file_name: str) -> tuple[ImageId, Entry | None]:
        endings = _endings(file_name)
        if image_id is None:
            image_id = to_id(PurePosixPath(*endings[:1]).stem.strip() or "?")
        named = (found[0] for ending in endings if len(found := by_ending.get(ending, [])) == 1)
        return image_id, next(named, None) or by_id.get(image_id)

    grouped, unknown, elsewhere = defaultdict(list), set[str](), set[str]()
    for row in rows:
        image_id, image = find(row.image_id, row.file_name)
        if image is None:
            unknown.add(str(image_id))
        elif image.split != split:
            elsewhere.add(str(image_id))
        else:
            grouped[image].append(row)

    strays = {"the dataset does not have": unknown, f"are not in the split {split!r}": elsewhere}
    found = [
        f"{len(ids)} images that {why} (such as {min(ids)})" for why, ids in strays.items() if ids
    ]
    if found and not grouped:
        raise DenseCapError(
            f"{file} has predictions only for {' and '.join(found)}. Check the dataset and --split."
        )
    if found:
        logger.warning("%s: ignoring the predictions for %s.", file, " and ".join(found))
    return grouped


def _in_original_pixels(rows: list[Row], image: Entry) -> Predicted:
    boxes = to_corners([row.box for row in rows])
    if (origin := rows[0].origin) is not None:
        boxes = (boxes - origin) * max(image.width, image.height) / FCLN_SIDE + origin
    return Predicted(boxes, np.array([row.score for row in rows]), [row.caption for row in rows])


def _check_frame(file: Path, images: list[tuple[Entry, np.ndarray]]) -> None:
    if not images:
        return
    boxes = np.concatenate([boxes for _, boxes in images])
    sizes = np.concatenate([np.tile([i.width, i.height], (len(b), 1)) for i, b in images])
    outside = ((boxes[:, :2] + boxes[:, 2:]) / 2 > sizes).any(axis=1)
    if boxes.max() <= 2 < sizes.min():
        cause = "its boxes look normalised to 0..1"
    elif outside.sum() >= 5 and outside.mean() > 0.1:
        cause = f"{outside.mean():.0%} of its boxes have their centre outside the image"
    else:
        return
    raise DenseCapError(
        f"{file}: {cause}, so they seem to be in another frame. "
        "Write each bbox as x, y, width, height in the original image's pixels."
    )
