"""Parsing users' XML files, within limits and without expanding entities."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from ...errors import DenseCapError, first_line
from ...io.jsonio import opened

MAX_BYTES = 2 * 2**30
EXPORT = 'Export the labels as "CVAT for images 1.1", Pascal VOC or COCO.'


def parse(file: Path) -> Element:
    with _open(file) as stream:
        return ElementTree.parse(stream).getroot()


def root_tag(file: Path) -> str:
    """Return the name of the outermost element, without reading the whole file."""
    with _open(file) as stream:
        return next(ElementTree.iterparse(stream, events=["start"]))[1].tag


@contextmanager
def _open(file: Path) -> Iterator[IO[bytes]]:
    try:
        with opened(file, MAX_BYTES) as stream:
            yield stream
    except DefusedXmlException as error:
        raise DenseCapError(
            f"{file} declares XML entities, which are never expanded. {EXPORT}"
        ) from error
    except (ParseError, LookupError, ValueError) as error:
        raise DenseCapError(
            f"{file} is not valid XML, or is cut short ({first_line(error)}). Export it again."
        ) from error
