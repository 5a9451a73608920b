"""Pascal VOC: an XML file for each picture. An object with no caption is captioned by its name."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import DenseCapError
from ...io.jsonio import expecting, to_name, to_number, to_size
from ..records import Box, Record
from . import xml_files
from .beside import listed_split, picture_named, split_lists
from .reading import Reading
from .shapes import from_corners

LAYOUT = "like <object><name/><bndbox><xmin/><ymin/><xmax/><ymax/></bndbox></object>"
_LISTS = "ImageSets/Main"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    root = xml_files.parse(file)
    if root.find("object/nobndbox") is not None:
        raise DenseCapError(
            f"{file} is of Flickr30k Entities, whose phrases are in its folder Sentences. "
            f"Put that beside {file.parent.name}."
        )
    record = record_for(file, root, reading)
    record.split = listed_split(file, _LISTS, reading)
    for number, item in enumerate(root.iterfind("object"), 1):
        with reading.row(file, f"object {number}", LAYOUT):
            if box := box_of(item):
                reading.add(record, box, _fields(item), label="name")
            else:
                reading.leave_out(f"{item.findtext('name')}, without a bndbox", record.file_name)
    if parts := root.findall("object/part"):
        reading.report.add_many("parts of objects: dropped", len(parts), [record.file_name])
    yield record


def companions(file: Path) -> list[Path]:
    """Return the files that list the splits."""
    return split_lists(file.parent.parent / _LISTS)


def record_for(file: Path, root: Element, reading: Reading) -> Record:
    """Return a record, without regions yet, for the picture that a file is about."""
    with expecting(file, "as a whole", "like <annotation><filename/><size/><object/></annotation>"):
        name = to_name((root.findtext("filename") or "").strip() or file.stem)
        size = (root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
        return Record(
            picture_named(file, name, reading, "../JPEGImages", "../images"), *to_size(*size)
        )


def box_of(item: Element) -> Box | None:
    if (box := item.find("bndbox")) is None:
        return None
    corners = {child.tag: child.text for child in box}
    return from_corners(*(to_number(corners[key]) for key in ("xmin", "ymin", "xmax", "ymax")))


def _fields(item: Element) -> dict[str, object]:
    """Return the text of an <object>'s child elements by tag, and the attributes that CVAT adds."""
    texts = {child.tag: (child.text or "").strip() for child in item if child.tag != "pose"}
    attributes = [
        {key: attribute.findtext(key, "").strip() for key in ("name", "value")}
        for attribute in item.iterfind("attributes/attribute")
    ]
    return {**texts, "attributes": attributes}
