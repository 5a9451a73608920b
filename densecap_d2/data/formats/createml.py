"""CreateML's JSON, as Roboflow and labelImg write it. A box's x and y are its centre."""

from collections.abc import Iterator
from pathlib import Path

from ...io.jsonio import first_of, to_name
from ..records import Record
from .entries import entries
from .reading import Reading
from .shapes import sized_box

_LAYOUT = "like {image, annotations: [{label, coordinates: {x, y, width, height}}]}"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    for place, entry in entries(file, reading):
        with reading.row(file, place, _LAYOUT):
            record = Record(to_name(first_of(entry, "image", "imagefilename", "imageFilename")))
            for item in first_of(entry, "annotations", "annotation") or []:
                with reading.row(file, place, _LAYOUT):
                    x, y, width, height = sized_box(item["coordinates"])
                    box = x - width / 2, y - height / 2, width, height
                    reading.add(record, box, item, label="label")
            yield record
