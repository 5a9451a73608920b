"""Computing shapes' axis-aligned bounding boxes, as x, y, width, height.

Angles are in degrees, and clockwise on the screen.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ...io.jsonio import first_of, to_box, to_number
from ..records import Box

_UNITS = {"real": None, "norm1": 1, "norm1000": 1000}  # ms-swift's names.


def sized_box(value: Any) -> Box:
    """Return the box in a list of x, y, width and height, or in an object with those keys."""
    if isinstance(value, dict):
        value = [
            value["x"],
            value["y"],
            first_of(value, "width", "w"),
            first_of(value, "height", "h"),
        ]
    return to_box(value)


def area_shows_corners(box: Box, area: Any) -> bool:
    """Tell whether `area` matches the box read as x1, y1, x2, y2, and not as x, y, w, h."""
    _, _, width, height = from_corners(*box)
    if type(area) not in (int, float) or min(width, height) <= 0:
        return False
    return math.isclose(area, width * height) and not math.isclose(area, box[2] * box[3])


def unit_of(entry: Mapping[str, Any]) -> int | None:
    """Return the coordinate range that an entry's `bbox_type` sets: 1, 1000, or None for pixels."""
    if (name := entry.get("bbox_type") or "real") not in _UNITS:
        raise ValueError(f"its bbox_type {name!r:.40} is none of {', '.join(_UNITS)}")
    return _UNITS[name]


def around_points(points: Iterable[Iterable[Any]]) -> Box:
    """Return the bounding box of (x, y) points, as x, y, width, height."""
    pairs = [(to_number(x), to_number(y)) for x, y in points]
    if not pairs:
        raise ValueError("a shape has no points")
    xs, ys = zip(*pairs, strict=True)
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def from_corners(x1: float, y1: float, x2: float, y2: float) -> Box:
    return x1, y1, x2 - x1, y2 - y1


def around_turned(box: Box, angle: float, about_corner: bool = False) -> Box:
    """Return the bounding box of `box` rotated about its centre, or about its top left corner."""
    if not angle:
        return box
    x, y, width, height = box
    pivot = complex(x, y) if about_corner else complex(x + width / 2, y + height / 2)
    turn = complex(math.cos(math.radians(angle)), math.sin(math.radians(angle)))
    corners = [complex(x + dx, y + dy) for dx in (0, width) for dy in (0, height)]
    turned = [pivot + (corner - pivot) * turn for corner in corners]
    return around_points((point.real, point.imag) for point in turned)


def around_ellipse(x: float, y: float, rx: float, ry: float, angle: float = 0) -> Box:
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    return x - across, y - down, 2 * across, 2 * down
