"""Datasets that a user registers with `DatasetCatalog.register`."""

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_train_loader
from detectron2.data.datasets import register_coco_instances
from detectron2.structures import BoxMode
from helpers import read_json, tiny_config, write_json, write_picture

from densecap_d2 import DenseCapError, DenseCapTrainer

pytestmark = pytest.mark.usefixtures("quick_meteor")


@pytest.fixture
def records(tmp_path):
    region = {"bbox_mode": BoxMode.XYWH_ABS, "caption": "a dog", "category_id": 0}
    records = [
        {
            "file_name": str(write_picture(tmp_path / f"{i}.jpg", seed=i)),
            "image_id": 7 + i,
            "width": 100,
            "height": 80,
            "annotations": [region | {"bbox": [50, 40, 30, 20]}, region | {"bbox": [5, 5, 40, 50]}],
        }
        for i in range(3)
    ]
    DatasetCatalog.register("by_hand", lambda: records)
    yield records
    for catalog in (DatasetCatalog, MetadataCatalog):
        catalog.pop("by_hand", None)


@pytest.fixture
def cfg(tmp_path):
    names = {f"DATASETS.{use}": ("by_hand",) for use in ("TRAIN", "TEST")}
    return tiny_config(names | {"SOLVER.MAX_ITER": 1, "OUTPUT_DIR": tmp_path / "out", "SEED": 1})


def train(cfg, kind=DenseCapTrainer):
    torch.manual_seed(0)
    np.random.seed(0)
    trainer = kind(cfg)
    trainer.resume_or_load(resume=False)
    trainer.train()
    return [read_json(f"{cfg.OUTPUT_DIR}/by_hand/{name}.json") for name in ("predictions", "score")]


def test_numpy_and_torch_values_give_the_same_result(records, cfg, tmp_path):
    for record in records:
        record["objects"] = [[1, 2, 30, 40]]
    expected = train(cfg)
    for record, array in zip(records, (np.array, np.float32, torch.tensor), strict=True):
        record["file_name"] = tmp_path / record["file_name"]
        record |= {key: array([record[key]])[0] for key in ("image_id", "width", "height")}
        record["objects"] = array(record["objects"])
        for region in record["annotations"]:
            region |= {"bbox": array(region["bbox"]), "bbox_mode": np.int64(1)}
            region["caption"] = np.str_(region["caption"])
    assert train(cfg) == expected and expected[0][0]["image_id"] == 7


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, ...) for key in ("file_name", "image_id", "width", "caption", "bbox", "bbox_mode")),
        ("file_name", None),
        ("image_id", 1.5),
        ("image_id", None),
        ("height", 0),
        ("annotations", {"caption": "a dog"}),
        ("caption", ["a dog", "a pup"]),
        ("caption", float("nan")),
        ("bbox", [1, 2, 3]),
        ("bbox", [1, 2, 3, float("nan")]),
        ("bbox", "1234"),
        ("bbox_mode", "xywh"),
        ("bbox_mode", BoxMode.XYXY_REL),
        ("objects", [1, 2, 3, 4]),
        ("object_names", ["a dog", "a cat"]),
    ],
)
def test_a_missing_or_wrong_value_is_named_with_its_record(records, cfg, key, value):
    records[1]["objects"] = np.ones((1, 4))
    entry = records[1]["annotations"][1] if key.startswith(("bbox", "caption")) else records[1]
    if value is ...:
        del entry[key]
    else:
        entry[key] = value
    with pytest.raises(DenseCapError, match=f"""'by_hand', record 1.*"{key}" is .*Set it to"""):
        DenseCapTrainer(cfg)


def test_an_id_belongs_to_one_picture_which_only_training_may_repeat(records, cfg):
    records.append(records[0])
    with pytest.raises(DenseCapError, match=r"record 3 .*7, is also that of record 0 .*Merge"):
        DenseCapTrainer(cfg)
    cfg.DATASETS.TEST = ()
    DenseCapTrainer(cfg)
    records[1]["image_id"] = np.int64(7)
    with pytest.raises(DenseCapError, match=r"1\.jpg.*, 7, is also .*0\.jpg.*its own id"):
        DenseCapTrainer(cfg)


@pytest.mark.parametrize(
    ("change", "images", "message"),
    [
        ({"bbox_mode": BoxMode.XYXY_ABS}, 3, "end before they start"),
        ({"bbox": [50, 40, 90, 70]}, 3, "look like corners"),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, 3, "most boxes look normalised"),
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, 1, "of image 9 looks normalised"),
    ],
)
def test_boxes_in_another_convention_are_refused(records, cfg, change, images, message):
    for record in records[-images:]:
        record["annotations"] = [region | change for region in record["annotations"]]
    with pytest.raises(DenseCapError, match=f"{message}.*bbox_mode"):
        DenseCapTrainer(cfg)


def test_the_pictures_are_checked_before_training(records, cfg, tmp_path, caplog):
    caplog.set_level("INFO", "densecap_d2")
    write_picture(tmp_path / "1.jpg", (80, 100))
    DenseCapTrainer(cfg)
    assert caplog.text.count("1  pictures of another size") == 1
    (tmp_path / "2.jpg").write_bytes((tmp_path / "2.jpg").read_bytes()[:700])
    with pytest.raises(DenseCapError, match=r"record 2: .*2\.jpg cannot be read"):
        DenseCapTrainer(cfg)
    records.clear()
    with pytest.raises(DenseCapError, match="'by_hand' is empty"):
        DenseCapTrainer(cfg)


def test_register_coco_instances_gets_its_replacement(records, cfg, tmp_path):
    region = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9], "caption": "a dog"}
    coco = {
        "images": [{"id": 1, "file_name": "1.jpg", "width": 100, "height": 80}],
        "annotations": [region],
        "categories": [{"id": 1, "name": "object"}],
    }
    DatasetCatalog.remove("by_hand")
    register_coco_instances("by_hand", {}, write_json(tmp_path / "a.json", coco), tmp_path)
    with pytest.raises(DenseCapError, match=r'"caption" is missing.*register_densecap_dataset'):
        DenseCapTrainer(cfg)


def test_detectron2s_own_mapper_gets_its_replacement(records, cfg):
    class Stock(DenseCapTrainer):
        build_train_loader = staticmethod(build_detection_train_loader)

    with pytest.raises(DenseCapError, match="Use DenseCapMapper"):
        train(cfg, Stock)
