"""Placing boxes and their numbers on a report's picture. The templates use these as filters."""

from collections.abc import Iterable, Sequence

_TAG_SIZE = 0.05  # About how much of a picture's width and height a box's number covers.


def margins(box: Sequence[float], size: tuple[float, float]) -> str:
    """Return the CSS `inset` that places a box of x1, y1, x2, y2 on a picture of this size."""
    (x1, y1, x2, y2), (width, height) = box, size
    shares = y1 / height, 1 - x2 / width, 1 - y2 / height, x1 / width
    return " ".join(f"{max(share, 0):.1%}" for share in shares)


def tag_shifts(boxes: Iterable[Sequence[float]], size: tuple[float, float]) -> list[int]:
    """Return how many places each box's number must move to the right to cover no earlier one."""
    taken, shifts = set(), []
    for x, y, *_ in boxes:
        column, row = round(x / size[0] / _TAG_SIZE), round(y / size[1] / _TAG_SIZE)
        shifts.append(next((n for n in range(4) if (column + n, row) not in taken), 0))
        taken.add((column + shifts[-1], row))
    return shifts
