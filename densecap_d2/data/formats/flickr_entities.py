"""Flickr30k Entities: Sentences/ marks phrases with ids, and Annotations/ has each id's boxes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...errors import DenseCapError
from ..records import Record
from . import voc, xml_files
from .beside import listed_split, split_lists
from .reading import Reading
from .rows import read_text_lines
from .shapes import around_points

_PHRASE = re.compile(r"\[/EN#(\d+)\S*\s+([^\[\]]*)\]")


def read(file: Path, reading: Reading) -> Iterator[Record]:
    """Read one picture's phrases. A phrase about several boxes gets the box around them all."""
    if not (sentences := sentences_of(file)).is_file():
        raise DenseCapError(
            f"{sentences} is missing, and has the phrases for {file.name}. "
            "Unzip Flickr30k Entities' annotations again."
        )
    root = xml_files.parse(file)
    record = voc.record_for(file, root, reading)
    record.split = listed_split(file, "", reading)
    corners: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for number, item in enumerate(root.iterfind("object"), 1):
        with reading.row(file, f"object {number}", voc.LAYOUT):
            if box := voc.box_of(item):
                x, y = box[0] - 1, box[1] - 1  # This dataset counts pixels from 1.
                for name in item.iterfind("name"):
                    corners[(name.text or "").strip()] += [(x, y), (x + box[2], y + box[3])]
    marked = _PHRASE.findall("".join(read_text_lines(sentences, reading)))
    for entity, phrase in dict.fromkeys((e, " ".join(p.split())) for e, p in marked):
        if entity in corners:
            reading.add(record, around_points(corners[entity]), {"phrase": phrase})
        else:
            reading.report.add("phrases without a box: dropped", f"{record.file_name}: {phrase}")
    yield record


def sentences_of(file: Path) -> Path:
    return file.parent.parent / "Sentences" / f"{file.stem}.txt"


def companions(file: Path) -> list[Path]:
    """Return the paths of the picture's sentences file and of the split lists that exist."""
    return [*filter(Path.is_file, [sentences_of(file)]), *split_lists(file.parent.parent)]
