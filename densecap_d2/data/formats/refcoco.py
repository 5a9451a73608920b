"""RefCOCO in its own layout: refs(NAME).p has the phrases and splits for instances.json's boxes."""

import io
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from ...errors import DenseCapError, first_line
from ...io.jsonio import opened, read_entries, read_json, to_id
from ...structures import ImageId
from ..prepare.splits import one_split, split_named
from ..records import Box, Record
from .coco import read_images
from .reading import Reading
from .shapes import sized_box

INSTANCES = "instances.json"
_NAME = re.compile(r"g?refs(.*\.(p|pkl|pickle)|\(.*\)\.json)")
_LAYOUT = "like {image_id, ann_id, split, sentences: [{raw}]}"
_MAX_BYTES = 2**30  # The published refs files take 30 MB.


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


class _PlainValues(pickle.Unpickler):
    """Unpickles only built-in values. `find_class` always raises, so a pickle cannot run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks for the code {module}.{name}, which is never run")


def _load(file: Path) -> list[Any]:
    if file.suffix == ".json":
        refs = read_json(file)
    else:
        with opened(file, _MAX_BYTES) as stream:
            data = stream.read()
        if data.startswith(b"(l"):  # Protocol 0 is text, whose line ends Git changes on Windows.
            data = data.replace(b"\r\n", b"\n")
        try:
            refs = _PlainValues(io.BytesIO(data), encoding="utf-8", errors="replace").load()
        except Exception as error:  # A damaged pickle raises errors of many kinds.
            raise DenseCapError(
                f"{file} is not a pickle of plain lists and dicts ({first_line(error)}). "
                "Download it again, or save its list as refs(NAME).json."
            ) from error
    if not isinstance(refs, list):
        raise DenseCapError(f"{file} should hold a list of entries, each {_LAYOUT}.")
    return refs
