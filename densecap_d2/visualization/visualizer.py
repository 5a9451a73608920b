"""Drawing regions with captions that can be read."""

import textwrap
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import Instances
from detectron2.utils.video_visualizer import VideoVisualizer
from detectron2.utils.visualizer import ColorMode, VisImage, Visualizer
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from ..data.catalog import regions_of
from ..errors import printable
from .fonts import families_for

# Light enough for black text, and easy to tell apart.
PALETTE = (
    "#ffd43b",
    "#66d9e8",
    "#ff8787",
    "#8ce99a",
    "#e599f7",
    "#ffa94d",
    "#91a7ff",
    "#d8f5a2",
    "#faa2c1",
    "#63e6be",
)
_MIN_FONT = 9  # Pixels.
_PHOTO_LENGTH = 1280  # Pixels. A panorama gets the font of a photo, however long it is.
_LINE_LENGTH = 26  # Characters.
_PAD = 2


class DenseCapVisualizer(Visualizer):
    """A `Visualizer` whose labels are wrapped, inside the picture, and never on top of each other.

    Earlier regions get the better places. A label with no room left is omitted; its box is drawn.
    """

    def draw_instance_predictions(self, predictions: Instances) -> VisImage:
        if not predictions.has("pred_captions"):
            return super().draw_instance_predictions(predictions)
        if self._instance_mode == ColorMode.IMAGE_BW:
            self.output.reset_image(self._create_grayscale_image())
        return self.draw_regions(predictions.pred_boxes.tensor.tolist(), predictions.pred_captions)

    def draw_dataset_dict(self, dic: dict[str, Any]) -> VisImage:
        return self.draw_regions(*regions_of(dic))

    def draw_regions(
        self, boxes: Any, captions: Sequence[str], colours: Sequence[Any] | None = None
    ) -> VisImage:
        """Draw boxes (R, 4) of x1, y1, x2, y2, each with its caption."""
        captions = list(map(printable, captions))
        families, scale = families_for(captions), self.output.scale
        canvas = np.array([self.output.width, self.output.height]) * scale
        # Shrink the font as the text grows, so that the labels cover at most about a third of the
        # picture.
        characters = sum(map(len, captions)) + 1
        usual = min(canvas.max(), max(2 * canvas.min(), _PHOTO_LENGTH)) / 48
        font = max(min(usual, np.sqrt(canvas.prod() / 3 / characters)), _MIN_FONT)
        taken: list[np.ndarray] = []
        for i, (box, caption) in enumerate(zip(np.reshape(boxes, (-1, 4)), captions, strict=True)):
            colour = colours[i] if colours is not None else PALETTE[i % len(PALETTE)]
            line: dict[str, Any] = {"linewidth": self._points(max(font / 7, 1)), "color": colour}
            corner, far = box.reshape(2, 2).clip(0, canvas / scale)
            self.output.ax.add_patch(Rectangle(corner, *(far - corner), fill=False, **line))
            if not caption.strip():
                continue
            text, size = self._measured_text(caption, font, families, canvas[0])
            place = _free_place(corner * scale, far * scale, size, canvas, taken)
            if place is None:
                text.remove()
                continue
            taken.append(np.concatenate([place, place + size]))
            text.set_position((place + _PAD) / scale)
            label = Rectangle(place / scale, *(size / scale), color=colour, linewidth=0, zorder=9)
            self.output.ax.add_patch(label)
            # A label that had to move away is tied to its box by a line.
            middle = (place + size / 2) / scale
            ends = np.stack([middle, _nearest_on_edge(middle, corner, far)])
            self.output.ax.plot(*ends.T, scalex=False, scaley=False, zorder=8, **line)
        return self.output

    def _points(self, pixels: float) -> float:
        return pixels * 72 / self.output.dpi

    def _measured_text(
        self, caption: str, font: float, families: list[str], room: float
    ) -> tuple[Text, np.ndarray]:
        """Add a caption to the axes, wrapped to a width of `room` pixels if possible.

        Returns:
            The text artist, which is not yet positioned, and its padded width and height.
        """
        style = {"size": self._points(font), "va": "top", "color": "black", "zorder": 10}
        text = self.output.ax.text(0, 0, "", parse_math=False, family=families, **style)
        for length in range(_LINE_LENGTH, 0, -5):
            text.set_text(textwrap.fill(caption, length))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")
                size = text.get_window_extent(self.output.canvas.get_renderer()).size + 2 * _PAD
            if size[0] <= room:
                break
        return text, size


class DenseCapVideoVisualizer(VideoVisualizer):
    """A `VideoVisualizer` that draws captions. Each caption keeps its colour in every frame."""

    def draw_instance_predictions(self, frame: np.ndarray, predictions: Instances) -> VisImage:
        if not predictions.has("pred_captions"):
            return super().draw_instance_predictions(frame, predictions)
        boxes, captions = predictions.pred_boxes.tensor.tolist(), predictions.pred_captions
        drawer = DenseCapVisualizer(frame, self.metadata)
        if self._instance_mode == ColorMode.IMAGE_BW:
            drawer.output.reset_image(drawer._create_grayscale_image())
        colours = [PALETTE[zlib.crc32(ascii(text).encode()) % len(PALETTE)] for text in captions]
        return drawer.draw_regions(boxes, captions, colours)


def _free_place(
    corner: np.ndarray, far: np.ndarray, size: np.ndarray, canvas: np.ndarray, taken: list
) -> np.ndarray | None:
    """Find a position for a label that overlaps no other label.

    The preferred positions are at the left end of the box's top or bottom edge.

    Args:
        corner, far: (2,), the box's top left and bottom right corners, in the canvas's pixels.
        size, canvas: (2,), the width and height of the label and of the canvas.
        taken: the rectangles of the labels so far, as x1, y1, x2, y2.

    Returns:
        The label's top left corner (2,), or None if there is no room.
    """
    if (size > canvas).any():
        return None
    edges = np.array([corner[1] - size[1], corner[1], far[1] - size[1], far[1]])
    rectangles = np.reshape(taken, (-1, 4))
    # The best place touches the box, the picture's border or another label.
    xs = np.r_[corner[0], 0, rectangles[:, 2] + 1, rectangles[:, 0] - size[0] - 1]
    ys = np.r_[edges, 0, rectangles[:, 3] + 1, rectangles[:, 1] - size[1] - 1]
    xs, ys = (np.unique(v.clip(0, limit)) for v, limit in zip((xs, ys), canvas - size, strict=True))
    across = (xs[:, None] < rectangles[:, 2]) & (xs[:, None] + size[0] > rectangles[:, 0])
    down = (ys[:, None] < rectangles[:, 3]) & (ys[:, None] + size[1] > rectangles[:, 1])
    blocked = across.astype(np.float32) @ down.T.astype(np.float32) > 0
    off_x = (
        np.abs(xs - corner[0]) / 4
        + (xs + size[0] / 2 - far[0]).clip(min=0)
        + (corner[0] - xs).clip(min=0)
    )
    off_y = (2 * np.abs(ys[:, None] - edges) + np.array([0, 0.2, 2, 2]) * size[1]).min(axis=1)
    cost = np.where(blocked, np.inf, off_x[:, None] + off_y)
    i, j = np.unravel_index(cost.argmin(), cost.shape)
    return None if blocked[i, j] else np.array([xs[i], ys[j]])


def _nearest_on_edge(point: np.ndarray, corner: np.ndarray, far: np.ndarray) -> np.ndarray:
    x, y = point.clip(corner, np.maximum(corner, far))
    options = np.array([[x, corner[1]], [x, far[1]], [corner[0], y], [far[0], y]])
    return options[np.linalg.norm(options - point, axis=1).argmin()]
