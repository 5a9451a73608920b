"""Writing a self-contained HTML page that shows pictures and their regions.

Everything on a page is markup, so that it can be printed, and read without JavaScript. Its script
only filters and highlights.
"""

import base64
import io
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from ..io import overwriting
from ..io.files import Publish, as_text, atomic_write
from .placing import margins, tag_shifts
from .short_paths import ShortPaths

THUMBNAIL = 512  # The long side of an embedded picture.

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(margins=margins, tag_shifts=tag_shifts)


class Section(NamedTuple):
    """Holds one picture's part of a page. `Page.add` explains the fields."""

    name: str
    size: tuple[float, float]
    picture: str | None  # A JPEG inside a URL.
    regions: Any
    note: str


class Page:
    """Collects a page's pictures in a temporary file, so that they need not stay in memory."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._names: list[str] = []
        self._notes: dict[str, list[str]] = {}

    def add(
        self,
        name: str,
        size: tuple[float, float],
        bgr: np.ndarray | None,
        regions: Any,
        note: str = "",
    ) -> None:
        """Add a picture and its regions to the page.

        Args:
            name: the picture's path. Of an absolute one, only the end is shown.
            size: the width and height that the boxes are measured in.
            bgr: the picture, uint8 (H, W, 3), or None if it is not available.
            regions: what the page's template lists. For the default one, it maps each column's
                heading to its regions, as `rows` returns them.
            note: a remark to show with the name.
        """
        picture = None if bgr is None else data_url(bgr, THUMBNAIL, 75)
        self._spool.write(pickle.dumps(Section(name, size, picture, regions, note)))
        self._names.append(name)

    def embed(self, kind: Literal["remarks", "warnings"], notes: Iterable[str]) -> None:
        """Show notes above the pictures: remarks on the files that were left out, or warnings."""
        self._notes.setdefault(kind, []).extend(notes)

    def render(self, template: str, **context: Any) -> Iterator[str]:
        """Yield the page's text piece by piece. The template also gets the values in `context`."""
        self._spool.seek(0)
        return _TEMPLATES.get_template(template).generate(
            sections=(pickle.load(self._spool) for _ in self._names),
            notes=self._notes,
            short=ShortPaths(self._names),
            **context,
        )


def rows(
    boxes: Iterable, captions: Iterable[str], score: Sequence[float] | None = None
) -> list[dict[str, Any]]:
    """Turn regions into the rows of one column, for `Page.add`.

    Args:
        boxes: (R, 4), as x1, y1, x2, y2.
        captions: one for each box.
        score: one for each box, unless the regions are labels.
    """
    return [
        {
            "box": list(map(float, box)),
            "caption": text,
            "score": None if score is None else score[i],
        }
        for i, (box, text) in enumerate(zip(boxes, captions, strict=True))
    ]


@contextmanager
def write_page(
    path: Path,
    title: str,
    summary: str = "",
    publish: Publish = overwriting.publish,
    template: str = "regions.html",
    **context: Any,
) -> Iterator[Page]:
    """Yield a `Page` to add pictures to, and write it once the block succeeds.

    Args:
        path: the file to write.
        title, summary: the page's heading, and preformatted text to show under it.
        publish: moves the finished file to `path`.
        template: a file in templates/.
        context: further values for the template.
    """
    with atomic_write(path, publish) as file, tempfile.TemporaryFile() as spool:
        page = Page(spool)
        yield page
        for text in page.render(template, title=title, summary=summary, **context):
            file.write(as_text(text).encode(errors="replace"))


def to_jpeg(bgr: np.ndarray, long_side: int, quality: int) -> bytes:
    """Return the picture as a JPEG, scaled down to `long_side` if it is larger."""
    picture, buffer = Image.fromarray(bgr[:, :, ::-1]), io.BytesIO()
    picture.thumbnail((long_side, long_side))
    picture.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def data_url(bgr: np.ndarray, long_side: int, quality: int) -> str:
    """Return the result of `to_jpeg` inside a URL."""
    return "data:image/jpeg;base64," + base64.b64encode(to_jpeg(bgr, long_side, quality)).decode()
