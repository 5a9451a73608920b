import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import (
    CONTEXT,
    read_json,
    refusal,
    run,
    tiny_config,
    write_dataset,
    write_json,
    write_picture,
)

from densecap_d2 import Captions, DenseCapError, DenseCapTrainer, register_densecap_dataset
from densecap_d2.data.catalog import index_of
from densecap_d2.data.objects.objects_file import detect_objects, read_objects
from densecap_d2.engine.datasets import training_images, with_objects
from densecap_d2.inference.batch.given_objects import read_given_objects
from densecap_d2.modeling.detectors import ObjectDetector


@pytest.fixture
def dataset(tmp_path):
    register_densecap_dataset("mine", tmp_path)
    return write_dataset(tmp_path, {i: [(1, 1, 9, 9, "a dog")] for i in range(1, 6)})


@pytest.fixture
def calls(monkeypatch):
    """Replaces the detector with one that counts its calls, and is interrupted at the third."""
    seen = []

    def detect(self, bgr):
        seen.append(bgr)
        if len(seen) == 3:
            raise KeyboardInterrupt
        boxes, scores = Boxes(torch.tensor([[1, 2, 11, 22]])), torch.tensor([0.5])
        return Instances(bgr.shape[:2], pred_boxes=boxes, scores=scores, labels=Captions(["dog"]))

    monkeypatch.setattr(ObjectDetector, "__call__", detect)
    return seen


def test_detection_resumes_after_an_interrupt(dataset, calls):
    with pytest.raises(SystemExit, match="130"):
        run("detect-objects", dataset)
    assert not (dataset / "objects.json").exists()
    with next(dataset.glob(".densecap_d2/*.jsonl")).open("a") as journal:
        journal.write('7\n["cut sh')

    run("detect-objects", dataset)
    assert len(calls) == 6
    expected = [
        {"image_id": i, "bbox": [1, 2, 10, 20], "score": 0.5, "label": "dog"} for i in range(1, 6)
    ]
    assert read_json(dataset / "objects.json") == expected

    write_picture(dataset / "images/4.jpg", seed=4)  # As it was, but for its time.
    run("detect-objects", dataset)
    assert len(calls) == 6
    write_picture(dataset / "images/5.jpg", seed=99)
    run("detect-objects", dataset)
    assert len(calls) == 7 and read_json(dataset / "objects.json") == expected
    run("detect-objects", dataset, "--detector", "another")
    assert len(calls) == 12


def test_detection_needs_no_cache_in_the_dataset(dataset, calls):
    calls += [None] * 3
    (dataset / ".densecap_d2").write_text("in the way")
    run("detect-objects", dataset)
    assert len(read_json(dataset / "objects.json")) == 5


def test_predict_uses_no_stale_objects(dataset, calls, model_file, capsys):
    calls += [None] * 3
    run("detect-objects", dataset)
    write_picture(dataset / "images/5.jpg", seed=99)
    run("predict", dataset / "images", "--model", model_file, "--objects", dataset / "objects.json")
    assert len(calls) == 3 + 5 + 1
    assert f"out of date for 1 inputs, such as {dataset}/images/5.jpg" in capsys.readouterr().err


def test_namesakes_do_not_share_objects(dataset, calls):
    calls += [None] * 3
    run("detect-objects", dataset)
    own, other = dataset / "images/1.jpg", write_picture(dataset / "b/1.jpg", seed=99)
    renamed = (dataset / "images/2.jpg").rename(dataset / "b/new.jpg")
    record = read_json(dataset / "objects.json.origin")
    released = {"format": 1, "pictures": {k: ["", v] for k, v in record["pictures"].items()}}
    for origin in (record, record | released):
        write_json(dataset / "objects.json.origin", origin)
        found = read_given_objects(dataset / "objects.json", [own, other, renamed])
        assert [objects and objects.phrases for objects in found.values()] == [
            ["dog"],
            None,
            ["dog"],
        ]

    rows = [{"image_id": 1, "bbox": [0, 0, 5, 5], "label": "cat"}]
    with pytest.raises(DenseCapError, match=r"could be .*images/1\.jpg or .*b/1\.jpg"):
        read_given_objects(write_json(dataset / "mine.json", rows), [own, other])
    rows.append(rows[0] | {"image_id": "b/1.jpg", "label": "cow"})
    found = read_given_objects(write_json(dataset / "mine.json", rows), [own, other])
    assert [objects.phrases for objects in found.values()] == [["cat"], ["cow"]]


def detector_config(name):
    return tiny_config({"DATASETS.TRAIN": ("mine_train",), "MODEL.DENSECAP.DETECTOR.NAME": name})


def test_training_renews_its_objects_and_evaluation_uses_no_stale_ones(dataset, calls, caplog):
    calls += [None] * 3
    training_images(detector_config("some"))
    write_picture(dataset / "images/5.jpg", seed=99)
    for name, used in [("some", [True] * 4 + [False]), ("another", [False] * 5)]:
        assert ["objects" in i for i in with_objects(detector_config(name), "mine_train")] == used
    assert "out of date for 1 new or changed" in caplog.text and "made by some" in caplog.text
    for name, total in [("some", 9), ("some", 9), ("another", 14)]:
        assert all("objects" in image for image in training_images(detector_config(name)))
        assert len(calls) == total


def test_objects_that_the_user_made_stay_with_a_warning(dataset, calls, capsys):
    calls += [None] * 3
    run("detect-objects", dataset, "--detector", "chosen")
    assert all("objects" in image for image in training_images(detector_config("some")))
    assert len(calls) == 8 and "made by chosen" in capsys.readouterr().err

    own = [{"image_id": 1, "bbox": [0, 0, 5, 5]}]
    write_json(dataset / "objects.json", own)
    run("detect-objects", dataset)
    assert training_images(detector_config("some"))[0]["objects"].tolist() == [[0, 0, 5, 5]]
    assert read_json(dataset / "objects.json") == own


def test_one_bad_picture_does_not_end_detection(dataset, calls, monkeypatch):
    calls += [None] * 3
    detect = ObjectDetector.__call__

    def after_damage(self, bgr):
        (dataset / "images/2.jpg").write_bytes(b"no picture")
        return detect(self, bgr)

    monkeypatch.setattr(ObjectDetector, "__call__", after_damage)
    assert "lacks 1 of 5 pictures" in refusal("detect-objects", dataset)
    assert [row["image_id"] for row in read_json(dataset / "objects.json")] == [1, 3, 4, 5]


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), "Free some memory"),
        (MemoryError(), "Free some memory"),
        (RuntimeError("no kernel image is available"), "Check the device"),
        (ValueError("unknown backbone"), "Check the device"),
    ],
)
def test_a_failing_detector_stops_training_and_keeps_its_results(
    dataset, calls, monkeypatch, error, fix
):
    calls += [None] * 3
    detect = ObjectDetector.__call__

    def fragile(self, bgr):
        if len(calls) == 5:
            calls.append(bgr)
            raise error
        return detect(self, bgr)

    monkeypatch.setattr(ObjectDetector, "__call__", fragile)
    with pytest.raises(DenseCapError, match=rf"detector some .* failed on .*3\.jpg .*{fix}"):
        training_images(detector_config("some"))
    assert not (dataset / "objects.json").exists()
    assert all(len(image["objects"]) for image in training_images(detector_config("some")))
    assert len(calls) == 6 + 3


def test_callers_share_the_pictures_out(dataset, calls):
    """Neither gets past its first picture until the other has one too."""
    calls += [None] * 3
    index, both_busy, workers = index_of("mine_train"), threading.Barrier(2, timeout=60), set()

    class Waiting(ObjectDetector):
        def __call__(self, bgr):
            if threading.get_ident() not in workers:
                workers.add(threading.get_ident())
                both_busy.wait()
            return super().__call__(bgr)

    def detect(_):
        detect_objects(index, Waiting("some", "", 0, 0, 0, "cpu"), dataset / "objects.json")
        return [row["image_id"] for row in read_json(dataset / "objects.json")]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(detect, range(2))) == [[1, 2, 3, 4, 5]] * 2
    assert len(calls) == 3 + 5


@pytest.mark.parametrize("key", ["MODEL.BACKBONE.WEIGHTS", "MODEL.WEIGHTS"])
def test_the_weights_are_loaded_before_any_object_is_detected(dataset, calls, key):
    options = {"DATASETS.TRAIN": ("mine_train",), "MODEL.DENSECAP.DETECTOR.NAME": "some"}
    cfg = tiny_config(options | {key: dataset / "absent.pth", "OUTPUT_DIR": dataset / "out"})
    with pytest.raises(DenseCapError, match=r"absent\.pth"):
        DenseCapTrainer(cfg).resume_or_load()
    assert not calls


def test_detection_does_not_write_over_the_labels(dataset):
    labels = dataset / "region_descriptions.json"
    assert "is an input" in refusal("detect-objects", dataset, "--overwrite", "--output", labels)


def test_training_detects_by_itself_even_in_a_read_only_folder(dataset, calls):
    calls += [None] * 3
    dataset.chmod(0o555)
    cfg = tiny_config({"DATASETS.TRAIN": ("mine_train",), "MODEL.DENSECAP.DETECTOR.NAME": "some"})
    assert [image["objects"].tolist() for image in training_images(cfg)] == [[[1, 2, 11, 22]]] * 5
    assert not (dataset / "objects.json").exists()
    dataset.chmod(0o755)


def test_objects_are_read_by_falling_score(tmp_path):
    rows = [
        {"image_id": "7", "bbox": [i, 0, 1, 1], "score": p} for i, p in enumerate([0.2, 0.9, 0.5])
    ]
    assert read_objects(write_json(tmp_path / "o.json", rows))[7].boxes[:, 0].tolist() == [1, 2, 0]


def test_true_objects_are_joined_on_coco_id_and_rescaled(dataset):
    images = read_json(dataset / "image_data.json")
    write_json(dataset / "image_data.json", [i | {"coco_id": 100 + i["image_id"]} for i in images])
    boxes = [([0, 0, 20, 20], 0), ([20, 40, 100, 80], 0), ([0, 0, 200, 160], 1)]
    coco = {
        "images": [{"id": 100 + i, "width": 200, "height": 160} for i in range(1, 6)],
        "annotations": [
            {"id": i, "image_id": 102, "bbox": b, "iscrowd": c} for i, (b, c) in enumerate(boxes)
        ],
    }
    options = {"INPUT.DENSECAP.COCO_OBJECTS": [str(write_json(dataset / "instances.json", coco))]}
    first, second, *_ = with_objects(tiny_config(options), "mine_train")
    assert len(first["objects"]) == 0
    assert second["objects"].tolist() == [[10, 20, 60, 60], [0, 0, 10, 10]]
    with pytest.raises(DenseCapError, match="no confidence"):
        with_objects(tiny_config(options | {f"{CONTEXT}.ORDER": "confidence"}), "mine_train")
