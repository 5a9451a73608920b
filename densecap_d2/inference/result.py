"""The result that `DenseCaptioner` returns for each picture."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..errors import DenseCapError, printable
from ..io.files import as_text
from ..io.jsonio import to_id
from ..structures import ImageId, prediction_dicts


def image_id_of(file_name: str | os.PathLike) -> ImageId:
    """Return the file's stem as its image id, which is a number if the stem is one."""
    return to_id(Path(file_name).stem.strip() or Path(file_name).name)


@dataclass(eq=False)
class Description:
    """The regions of one picture."""

    boxes: np.ndarray  # (R, 4): x1, y1, x2, y2 in the picture's pixels
    scores: np.ndarray  # (R,): each region's detection score or, in a search, its match score
    captions: list[str]
    caption_scores: np.ndarray  # (R,): the confidence in each caption, from 0 to 1
    image: np.ndarray = field(repr=False)  # BGR. It is reduced if it has over 120 megapixels.
    file_name: str | None = None
    frame: int | None = None  # The frame's number in its video, from 0.
    fps: float | None = None  # The video's frame rate, divided by the frame stride.
    features: np.ndarray | None = field(default=None, repr=False)  # (R, D), if asked for
    time: float | None = None  # The second of the video at which the frame is shown.
    size: tuple[int, int] | None = None  # The picture's width and height, which the boxes are in.

    def __len__(self) -> int:
        return len(self.captions)

    def __str__(self) -> str:
        return self.to_text()

    def to_text(self, with_confidence: bool = False) -> str:
        """Return a title, and a line for each region: its score, its box and its caption."""
        title = (self.file_name or "picture") + (
            f", frame {self.frame}" if self.frame is not None else ""
        )
        rows = zip(self.scores, self.boxes, self.captions, self.caption_scores, strict=True)
        lines = [
            f"{score:7.2f}  [{' '.join(f'{value:4.0f}' for value in box)}]  {caption}"
            + (f"  ({confidence:.0%} sure)" if with_confidence else "")
            for score, box, caption, confidence in rows
        ]
        return printable("\n".join([title, *(lines or ["   no regions"])]))

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the entries of a predictions file, with `bbox` as x, y, width, height."""
        name = as_text(self.file_name or "")
        image_id = image_id_of(name) if name else 0
        entries = prediction_dicts(image_id, name, self.boxes, self.scores, self.captions)
        frame = {} if self.frame is None else {"frame": self.frame}
        return [
            {**entry, "caption_score": confidence, **frame}
            for entry, confidence in zip(entries, self.caption_scores.tolist(), strict=True)
        ]

    def draw(self) -> Image.Image:
        """Draw the regions, at a long side of 720 to 2048 pixels, or more for a panorama."""
        from ..visualization import drawing  # Matplotlib takes most of a second to import.

        return drawing.draw(self.image, self.boxes, self.captions, frame=self.size)

    def save(self, path: str | os.PathLike) -> None:
        """Write the drawing to a file, in the format that the path's ending names."""
        from ..visualization import drawing

        own = Path(self.file_name or "")
        if own.is_file() and Path(path).resolve().exists() and own.samefile(Path(path).resolve()):
            raise DenseCapError(
                f"{path} is the picture itself. Save the drawing under another name."
            )
        drawing.save(self.draw(), path)
