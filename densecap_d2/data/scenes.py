"""A seeded generator of small labelled scenes, for the demo and the tests.

Each scene has one big shape with a dot on it, and one or two small shapes. A small shape's caption
names the big one, which lies outside its box, so only a model that uses context can get it right.
"""

import random
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from ..io.files import write_json
from ..structures import to_bbox

SIZE = 128
COLOURS = {
    "red": (220, 50, 50),
    "green": (50, 170, 70),
    "blue": (50, 90, 220),
    "yellow": (240, 210, 40),
    "purple": (150, 60, 190),
}
KINDS = ("circle", "square", "triangle")

Box = tuple[int, int, int, int]


class Shape(NamedTuple):
    colour: str
    kind: str
    box: Box

    @property
    def name(self) -> str:
        return f"{self.colour} {self.kind}"


def write_scenes(
    folder: Path, *, train: int = 2000, val: int = 100, test: int = 100, seed: int = 0
) -> None:
    """Write a dataset in Visual Genome's layout, with the shapes' true boxes as its objects."""
    rng = random.Random(seed)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    ids = list(range(1, train + val + test + 1))
    images, descriptions, objects = [], [], []
    for image_id in ids:
        picture, shapes, regions = make_scene(rng)
        url = f"images/{image_id}.png"
        picture.save(folder / url)
        images.append({"image_id": image_id, "width": SIZE, "height": SIZE, "url": url})
        entries = [
            {
                "phrase": phrase,
                **dict(zip(("x", "y", "width", "height"), to_bbox(box), strict=True)),
            }
            for box, phrase in regions
        ]
        descriptions.append({"id": image_id, "regions": entries})
        objects += [
            {"image_id": image_id, "bbox": to_bbox(shape.box), "score": 1.0, "label": shape.kind}
            for shape in shapes
        ]
    splits = {"train": ids[:train], "val": ids[train : train + val], "test": ids[train + val :]}
    write_json(folder / "splits.json", splits)
    write_json(folder / "objects.json", objects)
    write_json(folder / "image_data.json", images)
    write_json(folder / "region_descriptions.json", descriptions)


def make_scene(rng: random.Random) -> tuple[Image.Image, list[Shape], list[tuple[Box, str]]]:
    """Draw one scene, and return its picture, its shapes (the big one first) and its regions."""
    shapes = _place_shapes(rng)
    big, *small = shapes
    picture = Image.new("RGB", (SIZE, SIZE), (rng.randint(110, 170),) * 3)
    draw = ImageDraw.Draw(picture)
    for colour, kind, (x1, y1, x2, y2) in shapes:
        if kind == "triangle":
            draw.polygon([(x1, y2 - 1), ((x1 + x2) // 2, y1), (x2 - 1, y2 - 1)], COLOURS[colour])
        else:
            paint = draw.ellipse if kind == "circle" else draw.rectangle
            paint((x1, y1, x2 - 1, y2 - 1), COLOURS[colour])

    x, y = (big.box[0] + big.box[2]) // 2, (big.box[1] + 2 * big.box[3]) // 3
    dot, shade = (x - 9, y - 9, x + 9, y + 9), rng.choice(["black", "white"])
    draw.ellipse((x - 9, y - 9, x + 8, y + 8), shade)

    a, b = small[0].box, big.box
    pair = min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])
    relation = "above" if a[3] <= b[1] else "below" if a[1] >= b[3] else "beside"
    regions = [
        (big.box, f"a big {big.name}"),
        (dot, f"a {shade} dot on a {big.name}"),
        (pair, f"a {small[0].name} {relation} a {big.name}"),
        *((shape.box, f"a small {shape.name} with a {big.name}") for shape in small),
    ]
    return picture, shapes, regions


def _place_shapes(rng: random.Random) -> list[Shape]:
    sides = [rng.randint(44, 56)] + [rng.randint(22, 30) for _ in range(rng.randint(1, 2))]
    while True:
        corners = [(rng.randrange(SIZE - side), rng.randrange(SIZE - side), side) for side in sides]
        boxes = [(x, y, x + side, y + side) for x, y, side in corners]
        if all(_gap(a, b) >= 6 for i, a in enumerate(boxes) for b in boxes[:i]):
            return [Shape(rng.choice(list(COLOURS)), rng.choice(KINDS), box) for box in boxes]


def _gap(a: Box, b: Box) -> int:
    return max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3])
