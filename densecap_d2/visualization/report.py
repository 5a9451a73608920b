"""Writing a self-contained HTML page that shows pictures and their regions."""

import base64
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from ..io import overwriting
from ..io.files import Publish, as_text, atomic_write

THUMBNAIL = 512  # The long side of an embedded picture.


class Page:
    """Writes pictures to an open HTML page one at a time, so that they need not stay in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(
        self,
        name: str,
        size: tuple[float, float],
        bgr: np.ndarray | None,
        columns: dict[str, list[dict[str, Any]]],
        note: str = "",
    ) -> None:
        """Add a picture and its regions to the page.

        Args:
            name: the picture's title.
            size: the width and height that the boxes are measured in.
            bgr: the picture, uint8 (H, W, 3), or None if it is not available.
            columns: maps each column's heading to its regions, as `rows` returns them.
            note: a remark to show with the title.
        """
        picture = None if bgr is None else data_url(bgr, THUMBNAIL, 75)
        about = {"name": as_text(name), "note": as_text(note), "size": size}
        self.embed("image", about | {"picture": picture, "columns": columns})

    def embed(self, kind: str, value: object) -> None:
        """Write `value` as JSON in a script element of the class `kind`, for report.html."""
        # Escape "<", so that no text in the value can close the script element or open another.
        data = json.dumps(value).replace("<", "\\u003c")
        self._file.write(
            f'<script type="application/json" class="{kind}">{data}</script>\n'.encode()
        )


def rows(boxes: Iterable, captions: Iterable[str], **more: Sequence[Any]) -> list[dict[str, Any]]:
    """Turn regions into the rows of one column, for `Page.add`.

    Args:
        boxes: (R, 4), as x1, y1, x2, y2.
        captions: one for each box.
        more: optional sequences of length R, named `score`, `note` and `match`. A match is the
            index of the row in the first column to highlight together with this row, or None.
    """
    return [
        {"box": np.round(np.asarray(box, float), 1).tolist(), "caption": caption}
        | {key: values[i] for key, values in more.items()}
        for i, (box, caption) in enumerate(zip(boxes, captions, strict=True))
    ]


@contextmanager
def write_page(
    path: Path, title: str, summary: str = "", publish: Publish = overwriting.publish
) -> Iterator[Page]:
    """Yield a `Page` to add pictures to. Once the block succeeds, `publish` moves it to `path`."""
    head, tail = Path(__file__).with_name("report.html").read_bytes().split(b"<!-- data -->\n")
    with atomic_write(path, publish) as file:
        file.write(head)
        page = Page(file)
        page.embed("about", {"title": as_text(title), "summary": as_text(summary)})
        yield page
        file.write(tail)


def data_url(bgr: np.ndarray, long_side: int, quality: int) -> str:
    """Return the picture as a JPEG inside a URL, scaled down to `long_side` if it is larger."""
    picture, buffer = Image.fromarray(bgr[:, :, ::-1]), io.BytesIO()
    picture.thumbnail((long_side, long_side))
    picture.save(buffer, "JPEG", quality=quality)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
