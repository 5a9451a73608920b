"""One HTML file that shows pictures and their regions, and needs nothing else."""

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
    """Takes one picture at a time, so a long run does not have to hold them all."""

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
        """Add a picture, with a column of regions from `rows` under each heading in `columns`."""
        picture = None if bgr is None else data_url(bgr, THUMBNAIL, 75)
        about = {"name": as_text(name), "note": as_text(note), "size": size}
        self.embed("image", about | {"picture": picture, "columns": columns})

    def embed(self, kind: str, value: object) -> None:
        # As JSON without a "<", no text can close the element or open another.
        data = json.dumps(value).replace("<", "\\u003c")
        self._file.write(
            f'<script type="application/json" class="{kind}">{data}</script>\n'.encode()
        )


def rows(boxes: Iterable, captions: Iterable[str], **more: Sequence[Any]) -> list[dict[str, Any]]:
    """Turn regions into the rows of a page's column.

    `more` may give each a "score", a "note", and a "match", which is the row of the first column
    that lights up with it.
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
