"""CVAT for images 1.1: one XML file, with a region's text in an attribute that the user named."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ...errors import DenseCapError, first_line
from ..jsonio import expecting, opened, to_name, to_number, to_size
from ..records import Box, Record
from ..splits import split_named
from .reading import Reading
from .shapes import around_ellipse, around_points, around_turned, from_corners

MAX_BYTES = 2 * 2**30
_EXPORT = 'Export the labels as "CVAT for images 1.1" or as COCO.'


def read(file: Path, reading: Reading) -> Iterator[Record]:
    with _open(file) as stream:
        root = ElementTree.parse(stream).getroot()
    if root.find("track") is not None:
        raise DenseCapError(f"{file} holds the tracks of a video. {_EXPORT}")
    for number, image in enumerate(root.iterfind("image"), 1):
        with expecting(file, f"image {number}", "as CVAT for images 1.1 writes it"):
            name, subset = to_name(image.attrib["name"]), image.get("subset", "")
            size = to_size(image.get("width"), image.get("height"))
            # A project's export has a folder of pictures for each subset.
            record = Record(
                f"{subset}/{name}" if subset else name, *size, split=split_named(subset)
            )
            for shape in image:
                attributes = {a.attrib["name"]: a.text for a in shape.iterfind("attribute")}
                if box := _box(shape):
                    record.regions += reading.regions(
                        box, {"label": shape.get("label"), **attributes}
                    )
                else:
                    reading.leave_out(shape.tag, name)
        yield record


def check_root(file: Path) -> None:
    with _open(file) as stream:
        _, root = next(ElementTree.iterparse(stream, events=["start"]))
    if root.tag != "annotations":
        kind = (
            "Pascal VOC" if root.tag == "annotation" else f"XML that starts with <{root.tag:.40}>"
        )
        raise DenseCapError(f"{file} is {kind}, and of XML only CVAT's is read. {_EXPORT}")


@contextmanager
def _open(file: Path) -> Iterator[IO[bytes]]:
    try:
        with opened(file, MAX_BYTES) as stream:
            yield stream
    except DefusedXmlException as error:
        raise DenseCapError(
            f"{file} declares XML entities, which are never expanded. {_EXPORT}"
        ) from error
    except (ParseError, LookupError, ValueError) as error:
        raise DenseCapError(
            f"{file} is not valid XML, or is cut short ({first_line(error)}). Export it again."
        ) from error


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
