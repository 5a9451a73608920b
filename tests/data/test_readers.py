import csv
import io
import json
import random
import unicodedata
import zipfile

import pytest
from helpers import read_json, reference, write_dataset, write_json, write_picture

from densecap_d2 import DenseCapError
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import find_source
from densecap_d2.io import jsonio

HEADER = ["file_name", "x", "y", "width", "height", "caption"]


def content(path):
    """{image id: [(x1, y1, x2, y2, phrase)]}"""
    index = open_index(find_source(path))
    assert all(index.pictures)
    return {
        image.id: [
            (*box.tolist(), phrase) for box, phrase in zip(*index.regions(image), strict=True)
        ]
        for image in index.images
    }


def random_regions(rng):
    phrases = ['a "big" dog', "café; au lait", "one, two", "back\\slash [[[", "two\nlines", "犬"]
    return {
        image_id: [
            (*(rng.randint(4, 120) / 4 for _ in "xywh"), rng.choice(phrases))
            for _ in range(rng.randint(1, 4))
        ]
        for image_id in rng.sample(range(1, 2**40), 3)
    }


@pytest.mark.parametrize("seed", range(25))
def test_every_layout_and_way_of_saving_gives_the_same_regions(seed, tmp_path):
    rng = random.Random(seed)
    regions = random_regions(rng)
    expected = {
        i: [(x, y, x + w, y + h, p) for x, y, w, h, p in rows] for i, rows in regions.items()
    }
    root = write_dataset(tmp_path / "mes données", regions)
    assert content(root) == expected

    number = rng.choice([float, str])
    coco = {
        "annotations": [
            {"image_id": rng.choice([i, str(i)]), "bbox": list(map(number, box)), "caption": phrase}
            for i, rows in regions.items()
            for *box, phrase in rows
        ],
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in regions],
    }
    text = json.dumps(coco, indent=rng.choice([None, 2]), ensure_ascii=rng.random() < 0.5)
    (root / "coco.json").write_text(
        text, rng.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="\r\n"
    )
    assert content(root / "coco.json") == expected

    delimiter, order = rng.choice(",;\t"), rng.sample(range(6), 6)
    mark = "," if delimiter == ";" else "."
    buffer = io.StringIO()
    table = csv.writer(buffer, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"]))
    table.writerows([["My regions"], []] * rng.randint(0, 1))
    table.writerow(rng.choice([str.upper, str.title, " {} ".format])(HEADER[i]) for i in order)
    for image_id, rows in regions.items():
        for *box, phrase in rows:
            row = [f"images\\{image_id}.jpg", *(str(v).replace(".", mark) for v in box), phrase]
            table.writerows([[row[i] for i in order], *[[""] * 6] * rng.randint(0, 1)])
    (root / "table.csv").write_bytes(
        buffer.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    )
    assert content(root / "table.csv") == expected


def test_version_1_0_zipped_in_two_picture_folders(tmp_path):
    region = {"id": 5, "image": 1, "x": 1, "y": 2, "width": 3, "height": 4, "phrase": "a dog"}
    files = {
        "region_descriptions": [{"id": 2, "regions": []}, {"id": 1, "regions": [region]}],
        "image_data": [
            {"id": i, "width": 100, "height": 80, "url": f"http://x/VG_100K/{i}.jpg"}
            for i in (1, 2)
        ],
    }
    for name, value in files.items():
        with zipfile.ZipFile(
            tmp_path / f"{name}_v1.json.zip", "w", zipfile.ZIP_DEFLATED
        ) as archive:
            archive.writestr(f"{name}.json", json.dumps(value))
    write_picture(tmp_path / "VG_100K/1.jpg")
    write_picture(tmp_path / "VG_100K_2/2.jpg")
    assert content(tmp_path) == {1: [(1, 2, 4, 6, "a dog")], 2: []}


def test_visual_genomes_own_records():
    root = reference("data/vg-sample")
    index = open_index(find_source(root))
    assert len(index.images) == 26 and len(index.with_pictures()) == 5
    assert index.report.examples["images that image_data.json does not list: dropped"] == ["27"]
    first = read_json(root / "region_descriptions.json")[0]["regions"]
    assert index.regions(index.images[0]).phrases == [region["phrase"] for region in first]


def test_accents_and_equal_stems_in_a_table(tmp_path):
    for name in ("a/1.jpg", "b/1.jpg", unicodedata.normalize("NFD", "été 2.jpg")):
        write_picture(tmp_path / name)
    rows = [",".join(HEADER), "a/1.jpg,1,1,5,5,crème brûlée", "b/1.jpg,,,,,", "été 2.jpg,1,1,5,5,x"]
    (tmp_path / "regions.csv").write_text("\n".join(rows), "cp1252")
    assert content(tmp_path) == {
        "a/1.jpg": [(1, 1, 6, 6, "crème brûlée")],
        "b/1.jpg": [],
        "été 2": [(1, 1, 6, 6, "x")],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file_name,x,y,caption\n", "none is known to give the box"),
        ("{header}\n1.jpg,1,2,three,4,dog", "line 2: 'three' is not a number"),
        ("{header}\n\n1.jpg,1,2,nan,4,dog", "line 3: 'nan' is not a number"),
        ("{header}\n1.jpg,1,2,3,4,a dog, asleep", "line 2: it has more cells"),
        ('{header}\n1.jpg,1,2,3,4,"a dog', "double quotes"),
        ('{header}\n1.jpg,1,2,"1,234",4,dog', "decimals or thousands"),
        ("{header}\n,1,2,3,4,dog", "'file_name' is missing"),
        ("{header}\n", "describes no regions"),
    ],
)
def test_bad_tables(text, message, tmp_path):
    (tmp_path / "bad.csv").write_text(text.format(header=",".join(HEADER)))
    with pytest.raises(DenseCapError, match=rf"bad\.csv.*{message}"):
        content(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ('[{"id": 1, "regions": [', "cut short"),
        ('{"id": 1}', "'regions' is missing"),
        ('[{"id": 1, "regions": [{"x": 1}]}]', "entry 1: 'y' is missing"),
        ("[7]", "entry 1"),
        ('[{"id": 1, "regions": [{"x": NaN}]}]', "entry 1: None is not a number"),
        ("[" * 100_000, "nested more than"),
        ('[{"a":' * 100, "nested more than"),
    ],
    ids=range(8),
)
def test_bad_json(text, message, tmp_path):
    write_dataset(tmp_path, {1: []})
    (tmp_path / "region_descriptions.json").write_text(text)
    with pytest.raises(DenseCapError, match=rf"region_descriptions\.json.*{message}"):
        content(tmp_path)


def test_brackets_in_strings_are_no_nesting_wherever_a_chunk_ends(tmp_path):
    value = [['\\"[[[[[[[[[\\', "[" * 70, ""] for _ in range(20)]
    data = json.dumps(value).encode()
    for size in range(1, 12):
        guard = jsonio._DepthGuard(io.BytesIO(data), tmp_path)
        assert b"".join(iter(lambda: guard.read(size), b"")) == data  # noqa: B023
        assert guard.depth == 0


def test_nan_is_null_but_not_in_strings_wherever_a_chunk_ends(tmp_path):
    texts = ['NaN "NaN', "\\", "to -Infinity\\", "N" * 30]
    data = json.dumps([[text, *map(float, ("nan", "inf", "-inf")), -1] for text in texts]).encode()
    for size in range(1, 40):
        guard = jsonio._DepthGuard(io.BytesIO(data), tmp_path)
        passed = b"".join(iter(lambda: guard.read(size), b""))  # noqa: B023
        assert json.loads(passed) == [[text, None, None, None, -1] for text in texts]


def test_a_file_past_the_size_limit_is_refused_unread(tmp_path):
    with write_json(tmp_path / "huge.json", {}).open("ab") as file:
        file.truncate(jsonio.MAX_BYTES + 1)
    with pytest.raises(DenseCapError, match="the limit is 16 GB"):
        content(tmp_path / "huge.json")


def test_grits_train_and_test_files_are_splits_and_val_comes_out_of_train(tmp_path):
    for split, ids in {"train": range(10), "test": range(10, 12)}.items():
        images = [{"id": i, "file_name": f"{i}.jpg", "width": 9, "height": 9} for i in ids]
        annotations = [{"image_id": i, "bbox": [1, 1, 4, 4], "caption": "x"} for i in ids]
        write_json(tmp_path / f"{split}.json", {"images": images, "annotations": annotations})
    index = open_index(find_source(tmp_path))
    assert [image.id for image in index.split("test")] == [10, 11]
    assert (len(index.split("train")), len(index.split("val"))) == (9, 1)
    assert len(open_index(find_source(tmp_path / "test.json")).split("test")) == 2
