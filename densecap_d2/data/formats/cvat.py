"""CVAT for images 1.1: one XML file, with a region's text in an attribute that the user named."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import DenseCapError
from ...io.jsonio import to_name, to_number, to_size
from ..prepare.splits import split_named
from ..records import Box, Record
from . import xml_files
from .reading import Reading
from .shapes import around_ellipse, around_points, around_turned, from_corners

_LAYOUT = "as CVAT for images 1.1 writes it"


def read(file: Path, reading: Reading) -> Iterator[Record]:
    root = xml_files.parse(file)
    if root.find("track") is not None:
        raise DenseCapError(f"{file} holds the tracks of a video. {xml_files.EXPORT}")
    for number, image in enumerate(root.iterfind("image"), 1):
        with reading.row(file, f"image {number}", _LAYOUT):
            name, subset = to_name(image.attrib["name"]), image.get("subset", "")
            size = to_size(image.get("width"), image.get("height"))
            # A project's export has a folder of pictures for each subset.
            record = Record(
                f"{subset}/{name}" if subset else name, *size, split=split_named(subset)
            )
            for shape in image:
                with reading.row(file, f"image {number}", _LAYOUT):
                    if box := _box(shape):
                        filled = (a for a in shape.iterfind("attribute") if (a.text or "").strip())
                        attributes = {a.attrib["name"]: a.text for a in filled}
                        reading.add(record, box, {"label": shape.get("label"), **attributes})
                    else:
                        reading.leave_out(shape.tag, name)
            yield record


def _box(shape: Element) -> Box | None:
    def numbers(*keys: str) -> Iterator[float]:
        return (to_number(shape.attrib[key]) for key in keys)

    angle = to_number(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return around_turned(from_corners(*numbers("xtl", "ytl", "xbr", "ybr")), angle)
        case "ellipse":
            x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, rx, ry, angle)
        case "polygon" | "polyline":
            return around_points(point.split(",") for point in shape.attrib["points"].split(";"))
        case "mask":
            x, y, width, height = numbers("left", "top", "width", "height")
            return x, y, width, height
    return None
