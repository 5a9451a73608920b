"""RefCOCO in its own layout: refs(NAME).p has the phrases and splits for instances.json's boxes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import DenseCapError
from ...io.jsonio import read_entries, read_json, to_id
from ...structures import ImageId
from ..prepare.splits import one_split, split_named
from ..records import Box, Record, check_region_count
from .coco import read_images
from .pickles import read_pickle
from .reading import Reading
from .shapes import sized_box

INSTANCES = "instances.json"
_NAME = re.compile(r"g?refs(.*\.(p|pkl|pickle)|\(.*\)\.json)")
_LAYOUT = "like {image_id, ann_id, split, sentences: [{raw}]}"
_FIX = "Download it again, or save its list as refs(NAME).json."


def read(file: Path, reading: Reading) -> Iterator[Record]:
    if not (instances := file.with_name(INSTANCES)).is_file():
        raise DenseCapError(
            f"{file} has RefCOCO's phrases, but no boxes. Put {INSTANCES} beside it."
        )
    images, _ = read_images(instances, reading)
    boxes: dict[ImageId, Box] = {}
    for number, entry in read_entries(instances, "annotations"):
        with reading.row(instances, f"annotation {number}", "like {id, bbox}"):
            boxes[to_id(entry["id"])] = sized_box(entry["bbox"])

    splits = defaultdict(list)
    for number, ref in enumerate(_load(file), 1):
        with reading.row(file, f"entry {number}", _LAYOUT):
            image_id, targets = to_id(ref["image_id"]), ref["ann_id"]
            for target in map(to_id, targets if isinstance(targets, list) else [targets]):
                if image_id in images and target in boxes:
                    reading.add(images[image_id], boxes[target], {"sentences": ref["sentences"]})
                    check_region_count(file, image_id, len(images[image_id].regions))
                    splits[image_id].append(split_named(ref.get("split") or ""))
                else:
                    reason = f"phrases whose box is not in {INSTANCES}: dropped"
                    reading.report.add(reason, f"{file.name}, entry {number}")
    for image_id, listed in splits.items():
        images[image_id].split = one_split(listed, images[image_id].file_name, reading.report)
        yield images[image_id]


def is_refs(file: Path) -> bool:
    return bool(_NAME.fullmatch(file.name))


def refs_in(folder: Path) -> Path | None:
    """Return a folder's refs file, or None. The standard UNC and UMD splits are preferred."""
    files = sorted(filter(is_refs, folder.glob("*refs*")))
    return min(files, key=lambda file: not re.search("unc|umd", file.name), default=None)


def companions(file: Path) -> list[Path]:
    return list(filter(Path.is_file, [file.with_name(INSTANCES)]))


def _load(file: Path) -> list[Any]:
    refs = read_json(file) if file.suffix == ".json" else read_pickle(file, _FIX)
    if not isinstance(refs, list):
        raise DenseCapError(f"{file} should hold a list of entries, each {_LAYOUT}.")
    return refs
