"""Writing one set of regions in each tool's layout, and reading a dataset back."""

import csv
import io
import json
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from helpers import write_picture
from PIL import Image

from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source

WIDTH, HEIGHT = 200, 100
SIZE = {"width": WIDTH, "height": HEIGHT}
ORIGINAL = {"original_width": WIDTH, "original_height": HEIGHT}
DOG = {"a.jpg": [((20, 10, 60, 40), "a brown dog")]}
TILTED = (47.68, 11.34, 44.64, 37.32)  # 40 x 20 around (70, 30), turned by 30 degrees.


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def percents(box):
    return {"x": box[0] / 2, "y": box[1], "width": box[2] / 2, "height": box[3]} | ORIGINAL


def lines(entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def table(rows, delimiter=","):
    csv.writer(buffer := io.StringIO(), delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


def each(regions):
    return [(name, box, text) for name, found in regions.items() for box, text in found]


def coco(regions, key="caption"):
    images = [{"id": i, "file_name": name, **SIZE} for i, name in enumerate(regions)]
    annotations = [
        {"image_id": list(regions).index(name), "bbox": box, "category_id": 1}
        | {"attributes": {key: text, "occluded": False}}
        for name, box, text in each(regions)
    ]
    content = {"categories": [{"id": 1, "name": "region"}], "images": images}
    return {
        "annotations/instances_default.json": json.dumps(content | {"annotations": annotations})
    }


def cvat(regions, key="caption"):
    shape = '<box label="region" xtl="{}" ytl="{}" xbr="{}" ybr="{}"><attribute name="{}">{}</attribute></box>'  # noqa: E501
    images = (
        f'<image name="{name}" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(shape.format(*corners(box), key, escape(text)) for box, text in found)
        + "</image>"
        for name, found in regions.items()
    )
    return {"annotations.xml": f"<annotations>{''.join(images)}</annotations>"}


def label_studio(regions, key="caption"):
    def results(found):
        for i, (box, text) in enumerate(found):
            for control, value in (("label", {"rectanglelabels": ["R"]}), (key, {"text": [text]})):
                yield {"id": i, "from_name": control, "value": percents(box) | value, **ORIGINAL}

    tasks = [
        {"annotations": [{"result": list(results(found))}]}
        | {"data": {"photo": f"/data/upload/3/0a1b2c3d-{name}"}}
        for name, found in regions.items()
    ]
    return {"project-3.json": json.dumps(tasks)}


def flat_tasks(regions, key):
    return [
        {
            "image": f"/data/local-files/?d=shoot/{name}",
            "annotation_id": 1,
            "bbox": [percents(box) | {"rectanglelabels": ["R"]} for box, _ in found],
            key: [text for _, text in found] if len(found) > 1 else found[0][1],
            "created_at": "2025-01-01T00:00:00Z",
        }
        for name, found in regions.items()
    ]


def label_studio_min(regions, key="caption"):
    return {"project-3.json": json.dumps(flat_tasks(regions, key))}


def label_studio_csv(regions, key="caption"):
    tasks = flat_tasks(regions, key)
    rows = [[json.dumps(v) if type(v) is list else v for v in task.values()] for task in tasks]
    return {"project-3.csv": table([list(tasks[0]), *rows])}


def labelme(regions):
    return {
        f"labels/{Path(name).stem}.json": json.dumps(
            {
                "shapes": [
                    {"label": "thing", "description": text, "shape_type": "rectangle"}
                    | {"points": [corners(box)[2:], box[:2]]}
                    for box, text in found
                ],
                "imagePath": f"..\\images\\{name}",
            }
        )
        for name, found in regions.items()
    }


def rect(box):
    return dict(zip(["name", "x", "y", "width", "height"], ["rect", *box], strict=True))


def via(regions, key="caption"):
    images = {
        f"{name}99": {
            "filename": name,
            "regions": [
                {"shape_attributes": rect(b), "region_attributes": {key: t}} for b, t in found
            ],
        }
        for name, found in regions.items()
    }
    return {"via.json": json.dumps({"_via_settings": {}, "_via_img_metadata": images})}


def via_csv(regions, key="caption"):
    header = ["#filename", "region_shape_attributes", "region_attributes"]
    rows = [[n, json.dumps(rect(box)), json.dumps({key: t})] for n, box, t in each(regions)]
    return {"via.csv": table([header, *rows])}


def florence(regions):
    def tokens(box):
        return "".join(f"<loc_{v}>" for v in np.multiply(corners(box), [5, 10, 5, 10]))

    suffixes = {n: "".join(t + tokens(box) for box, t in found) for n, found in regions.items()}
    return {"labels.jsonl": lines({"image": n, "suffix": s} for n, s in suffixes.items())}


def imagefolder(regions, key="caption"):
    objects = {n: {"bbox": [b for b, _ in f], key: [t for _, t in f]} for n, f in regions.items()}
    return {"metadata.jsonl": lines({"file_name": n, "objects": o} for n, o in objects.items())}


def odvg(regions, key="phrase"):
    found = {n: [{"bbox": corners(b), key: t} for b, t in f] for n, f in regions.items()}
    entries = (
        {"filename": n, "grounding": {"caption": "all", "regions": r}} for n, r in found.items()
    )
    return {"odvg.json": lines(entries)}


def corner_table(regions, key="class"):
    header = ["filename", "width", "height", key, "xmin", "ymin", "xmax", "ymax"]
    rows = [[Path(n).stem, WIDTH, HEIGHT, t, *corners(box)] for n, box, t in each(regions)]
    return {"_annotations.csv": table([header, *rows])}


def percent_table(regions, key="caption"):
    rows = [[name, text, *percents(box).values()] for name, box, text in each(regions)]
    return {"boxes.csv": table([["image", key, *percents((0,) * 4)], *rows], ";")}


def bare_tabs(regions, key="caption"):
    rows = [["file", "x", "y", "w", "h", key], *([n, *box, t] for n, box, t in each(regions))]
    return {"regions.tsv": "".join("\t".join(map(str, row)) + "\n" for row in rows)}


def regions_only(regions, key="phrase"):
    images = [
        {"id": Path(name).stem, "regions": [rect(box) | {key: text} for box, text in found]}
        for name, found in regions.items()
    ]
    return {"mine.json": json.dumps(images)}


def voc(regions, key="name"):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    return {
        f"Annotations/{Path(name).stem}.xml": f"<annotation><filename>{name}</filename>"
        + "".join(
            f"<object><{key}>{escape(t)}</{key}><pose>Left</pose>{box.format(*corners(b))}</object>"
            for b, t in found
        )
        + "</annotation>"
        for name, found in regions.items()
    }


def createml(regions, key="label"):
    def centred(x, y, width, height):
        return {"x": x + width / 2, "y": y + height / 2, "width": width, "height": height}

    images = [
        {"image": name, "annotations": [{key: t, "coordinates": centred(*b)} for b, t in found]}
        for name, found in regions.items()
    ]
    return {"_annotations.createml.json": json.dumps(images)}


def flat_regions(regions, key="phrase"):
    rows = [{"image": name, key: t} | rect(box) for name, box, t in each(regions)]
    return {"regions.json": json.dumps([{k: r[k] for k in r if k != "name"} for r in rows])}


def paligemma(regions):
    def tokens(box):
        x, y, w, h = map(round, np.divide(box, [WIDTH, HEIGHT] * 2) * 1024)
        return "".join(f"<loc{value:04}>" for value in (y, x, y + h, x + w))

    suffixes = {n: " ; ".join(f"{tokens(b)} {t}" for b, t in found) for n, found in regions.items()}
    return {"labels.jsonl": lines({"image": n, "suffix": s} for n, s in suffixes.items())}


def qwen_entries(regions, scale=(1, 1)):
    def answer(found):
        boxes = [
            {"bbox_2d": np.multiply(corners(b), scale * 2).tolist(), "label": t} for b, t in found
        ]
        return f"```json\n{json.dumps(boxes)}\n```"

    question = {"from": "human", "value": '<image>Answer like {"bbox_2d": [x1, y1, x2, y2]}'}
    return [
        {"image": name, "conversations": [question, {"from": "gpt", "value": answer(found)}]}
        for name, found in regions.items()
    ]


def qwen(regions):
    return {"chats.json": json.dumps(qwen_entries(regions))}


def swift(regions):
    entries = (
        {
            "messages": [{"role": "assistant", "content": "<ref-object><bbox>" * len(found)}],
            "images": [name],
            "objects": {"bbox": [corners(b) for b, _ in found], "ref": [t for _, t in found]},
        }
        for name, found in regions.items()
    )
    return {"chats.jsonl": lines(entries)}


KEYED = [coco, cvat, label_studio, label_studio_min, label_studio_csv, via, via_csv, imagefolder]
KEYED += [odvg, corner_table, percent_table, bare_tabs, regions_only, createml, flat_regions]
WRITERS = [*KEYED, labelme, florence, voc, paligemma, qwen, swift]


def write(folder, files, pictures=DOG):
    for name in pictures:
        write_picture(folder / "images" / name, (WIDTH, HEIGHT))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def genome_row(image_id, **changes):
    """A row of Hugging Face's Visual Genome, whose picture is as grey as its id."""
    Image.new("L", (WIDTH, HEIGHT), image_id).save(picture := io.BytesIO(), "JPEG")
    region = {"region_id": image_id, "phrase": "a brown dog", "x": 20, "y": 10}
    return {
        "image": {"bytes": picture.getvalue(), "path": f"{image_id}.jpg"},
        "image_id": image_id,
        "url": f"https://host.invalid/VG_100K/{image_id}.jpg",
        "coco_id": image_id % 2 or None,
        "regions": [region | {"width": 60, "height": 40}],
        **SIZE,
    } | changes


def write_parquet(file, rows):
    pyarrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    file.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=2)
    return file


def opened(path, **options):
    return open_index(find_source(path, **options))


def read(path, **options):
    """[(the picture's path, [x, y, w, h], caption)]"""
    index = opened(path, **options)
    return [
        (Path(picture), [x1, y1, x2 - x1, y2 - y1], text)
        for image, picture in index.with_pictures()
        for (x1, y1, x2, y2), text in zip(*index.regions(image), strict=True)
    ]


def assert_reads(folder, expected, **options):
    found = read(folder, **options)
    assert [(path.name, text) for path, _, text in found] == [(n, t) for n, _, t in expected]
    np.testing.assert_allclose([row[1] for row in found], [row[1] for row in expected], atol=0.11)
