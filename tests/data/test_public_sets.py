"""Visual Genome as it is passed around, RefCOCO, Flickr30k Entities and Pascal VOC."""

import json
import os
import pickle
import shutil
import sys
import tracemalloc

import pytest
from data.writers import (
    SIZE,
    assert_reads,
    genome_row,
    lines,
    opened,
    read,
    rect,
    table,
    voc,
    write,
    write_parquet,
)
from helpers import write_json

from densecap_d2 import DenseCapError
from densecap_d2.data.prepare.index import open_index
from densecap_d2.data.prepare.source import visual_genome_source
from densecap_d2.io.pictures import read_picture

BOX = (20, 10, 60, 40)
DOGS = [(f"{i}.jpg", BOX, "a brown dog") for i in (1, 2)]
PICTURES = ["1.jpg", "2.jpg"]


def splits(folder):
    return {image.id: image.split for image in opened(folder).images}


def greys(folder):
    return [read_picture(path)[0, 0, 0] for path in opened(folder).pictures]


def test_parquet_shards_take_the_published_splits(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    root = tmp_path / "visual_genome"
    write_parquet(root / "region_descriptions_v1.2.0/train/0000.parquet", [genome_row(1)])
    write_parquet(root / "region_descriptions_v1.2.0/train/0001.parquet", [genome_row(2)])
    write_parquet(root / "region_descriptions_v1.0.0/train/0000.parquet", [genome_row(3)])
    write_parquet(root / "objects_v1.2.0/train/0000.parquet", [{"objects": [1]}])
    write_json(root / "densecap_splits.json", {"train": [1, 3], "test": [2]})
    assert_reads(root, DOGS)
    for version, expected in (
        ("1.2", [(1, "train", 1), (2, "test", None)]),
        ("1.0", [(3, "train", 1)]),
    ):
        images = open_index(visual_genome_source(version)).images
        assert [(image.id, image.split, image.coco_id) for image in images] == expected


def test_unpacked_pictures_keep_apart_and_come_back(tmp_path):
    rows = [genome_row(i) for i in (10, 50, 90)]
    rows[1]["image"]["path"], rows[2]["image"]["path"] = "../../10.jpg", None
    write_parquet(tmp_path / "data/train-00000-of-00001.parquet", rows)
    assert greys(tmp_path) == [10, 50, 90]
    assert {path.name for path in tmp_path.iterdir()} == {"data", ".densecap_d2"}
    shutil.rmtree(tmp_path / ".densecap_d2/pictures")
    assert greys(tmp_path) == [10, 50, 90]


def test_parquet_holds_few_pictures_in_memory(tmp_path):
    rows = [genome_row(i) for i in range(1, 61)]
    for row in rows:
        row["image"]["bytes"] += os.urandom(200_000)
    write_parquet(tmp_path / "a.parquet", rows)
    tracemalloc.start()
    index, (_, peak) = opened(tmp_path), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(index.with_pictures()) == 60 and peak < 60 * 200_000 / 2


def test_a_damaged_shard_or_a_missing_pyarrow_is_named(tmp_path, monkeypatch):
    write_parquet(tmp_path / "train-00000-of-00002.parquet", [genome_row(1)])
    (tmp_path / "train-00001-of-00002.parquet").write_text("version 1 of a pointer")
    with pytest.raises(DenseCapError, match=r"00001-of-00002\.parquet is not valid Parquet"):
        read(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DenseCapError, match=r"\.parquet is Parquet.*pip install pyarrow"):
        read(tmp_path)


def test_other_layouts_come_as_parquet_too(tmp_path):
    objects = {"bbox": [BOX], "caption": ["a brown dog"]}
    write_parquet(tmp_path / "a.parquet", [{"image": genome_row(1)["image"], "objects": objects}])
    assert_reads(tmp_path, DOGS[:1])


def described(i):
    return rect(BOX) | {"id": 70 + i, "image": i, "phrase": "a brown dog"}


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": lines(genome_row(i, image={"path": f"/gone/{i}.jpg"}) for i in (1, 2))},
        {"a.json": lines(genome_row(i, image=None) for i in (1, 2))},
        {
            "a.jsonl": lines(
                {"id": i, "regions": {k: [v] for k, v in described(i).items()}} for i in (1, 2)
            )
        },
        {f"by-id/{i}.json": json.dumps({"regions": [described(i)], "id": i}) for i in (1, 2)},
        {f"by-id/{i}.json": json.dumps([described(i)]) for i in (1, 2)},
        {"a.json": json.dumps([described(1), described(2)])},
        {"a.json": json.dumps({"count": 2, "results": [described(1), described(2)]})},
    ],
)
def test_visual_genomes_other_forms(files, tmp_path):
    assert_reads(write(tmp_path, files, PICTURES), DOGS)
    assert list(splits(tmp_path)) == [1, 2]


def test_files_for_each_picture_share_the_image_data(tmp_path):
    write_json(tmp_path / "image_data.json", [{"id": i, "coco_id": 7 * i, **SIZE} for i in (1, 2)])
    write_json(tmp_path / "by-id/1.json", {"id": 1, "regions": [described(1)]})
    write_json(tmp_path / "by-id/2.json", {"id": 2, "regions": []})
    index = opened(tmp_path)
    assert [(image.coco_id, image.width) for image in index.images] == [(7, 200), (14, 200)]
    assert "Not read" not in index.summary()


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_translation_without_a_header(delimiter, tmp_path):
    rows = [["Hausa", "dev"], [], [1.0, *BOX, "a dog, brown", "kare, ruwan ƙasa", ""]]
    write(tmp_path, {"vg.csv": table(rows, delimiter)}, PICTURES)
    assert_reads(tmp_path, [("1.jpg", BOX, "kare, ruwan ƙasa")])
    assert not opened(tmp_path).report.counts
    assert "'english' (such as 'a dog, brown')" in opened(tmp_path).summary()


def write_refcoco(root, name="refcoco"):
    images = [{"id": i, "file_name": f"{i}.jpg", **SIZE} for i in (1, 2, 3)]
    boxes = [{"id": 10 + i, "image_id": i, "bbox": BOX, "category_id": 1} for i in (1, 2, 3)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "dog"}]}
    write_json(write(root, {}, PICTURES) / name / "instances.json", content)
    refs = [
        {"image_id": i, "ann_id": ann_id, "split": split, "sentences": [{"raw": "a brown dog"}]}
        for i, ann_id, split in ((1, 11, "val"), (2, 12, "testA"), (2, 99, "testA"))
    ]
    (root / name / "refs(google).p").write_bytes(pickle.dumps(refs[:1]))
    (root / name / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=0))


@pytest.mark.parametrize("path", ["", "refcoco", "refcoco/instances.json", "refcoco/refs(unc).p"])
def test_refcoco_has_its_phrases_and_splits_in_a_pickle(path, tmp_path):
    write_refcoco(tmp_path)
    assert_reads(tmp_path / path, DOGS)
    assert splits(tmp_path / path) == {1: "val", 2: "test"}
    assert "phrases whose box is not in instances.json" in opened(tmp_path / path).summary()


def test_a_pickles_code_is_never_run_and_refcocos_are_not_mixed(tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_refcoco(tmp_path)
    (tmp_path / "refcoco/refs(unc).p").write_bytes(pickle.dumps([Code()]))
    with pytest.raises(DenseCapError, match=r"refs\(unc\)\.p.*mkdir, which is never run"):
        read(tmp_path)
    assert not (tmp_path / "ran").exists()
    write_refcoco(tmp_path, "refcoco+")
    with pytest.raises(DenseCapError, match="several sets of labels"):
        read(tmp_path)


@pytest.mark.parametrize("as_parquet", [False, True])
def test_hugging_faces_refcoco_has_corners_and_a_false_file_name(as_parquet, tmp_path):
    rows = [
        {"file_name": f"{i}_7.jpg", "image_id": i, "split": split, "bbox": [20, 10, 80, 50]}
        | {"sentences": [{"raw": "a brown dog"}], "image_path": f"coco/train2014/{i}.jpg"}
        | {"raw_image_info": json.dumps(SIZE)}
        for i, split in ((1, "train"), (2, "val"))
    ]
    write(tmp_path, {} if as_parquet else {"all.jsonl": lines(rows)}, PICTURES)
    if as_parquet:
        write_parquet(tmp_path / "data/all.parquet", rows)
    assert_reads(tmp_path, DOGS)
    assert splits(tmp_path) == {1: "train", 2: "val"}


def test_flickr30k_entities(tmp_path):
    marked = {"1.jpg": [((21, 11, 10, 10), "5"), ((71, 41, 10, 10), "5"), ((2, 3, 4, 5), "66")]}
    files = voc(marked | {"2.jpg": []}) | {"val.txt": "1\r\n"}
    files["Annotations/1.xml"] = files["Annotations/1.xml"].replace(">66<", ">66</name><name>7<")
    files["Sentences/1.txt"] = (
        "[/EN#5/animals Two dogs] on [/EN#9/scene a lawn] .\n"
        "[/EN#5/animals Two dogs] chase [/EN#7/other/toys a ball] .\n"
    )
    write(tmp_path, files, PICTURES)
    assert_reads(tmp_path, [("1.jpg", BOX, "Two dogs"), ("1.jpg", (1, 2, 4, 5), "a ball")])
    summary = opened(tmp_path).summary()
    assert splits(tmp_path) == {1: "val"} and "a lawn" in summary and "2.txt is missing" in summary
    (tmp_path / "Sentences/1.txt").write_text("[/EN#5/animals Pups]")
    assert_reads(tmp_path, [("1.jpg", BOX, "Pups")])


def test_pascal_voc_has_lists_of_splits_and_may_have_attributes(tmp_path):
    files = voc({name: [(BOX, "dog")] for name in PICTURES})
    attribute = "<attribute><name>caption</name><value>a brown dog</value></attribute>"
    more = f"<attributes>{attribute}</attributes></object><object><polygon/></object>"
    files = {name: text.replace("</object>", more) for name, text in files.items()}
    write(
        tmp_path, files | {"ImageSets/Main/val.txt": "1", "ImageSets/Main/test.txt": "2"}, PICTURES
    )
    assert_reads(tmp_path, DOGS)
    assert splits(tmp_path) == {1: "val", 2: "test"}
    assert opened(tmp_path).report.counts == {"shapes that give no box: dropped": 2}


def test_refcocos_pickle_may_have_windows_line_ends(tmp_path):
    write_refcoco(tmp_path)
    file = tmp_path / "refcoco/refs(unc).p"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert_reads(tmp_path, DOGS)


def test_a_regions_size_may_be_w_and_h(tmp_path):
    region = dict(zip("xywh", BOX, strict=True), phrase="a brown dog")
    write(tmp_path, {"a.jsonl": lines({"id": i, "regions": [region]} for i in (1, 2))}, PICTURES)
    assert_reads(tmp_path, DOGS)


def test_rows_that_each_hold_a_copy_of_a_picture_are_one_image(tmp_path):
    row = {"image": genome_row(1)["image"], "caption": "a brown dog"}
    for i in (0, 1):
        rows = [row | {"file_name": f"1_{i}{j}.jpg", "bbox": [i, j, 9, 9]} for j in (0, 1)]
        write_parquet(tmp_path / f"val-0000{i}-of-00002.parquet", rows)
    assert [image.end - image.start for image in opened(tmp_path).images] == [4]
