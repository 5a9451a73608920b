import logging

import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.events import EventStorage
from helpers import run, tiny_config, tiny_model

from densecap_d2.checkpoint.model_file import save_model
from densecap_d2.data.scenes import write_scenes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send the tests that share a trained or a loaded model to the same one of xdist's workers."""
    for item in items:
        group = "trained" if "trained" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def forget_datasets():
    for name in [name for name in DatasetCatalog if not name.startswith("vg_")]:
        if MetadataCatalog.get(name).get("open_index"):
            DatasetCatalog.remove(name)
            MetadataCatalog.remove(name)


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Each test has its own seed, datasets, loggers and user's cache."""
    torch.manual_seed(0)
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("densecap_d2.io.cache.user_cache_path", lambda name: cache / name)
    for name in ("densecap_d2", "detectron2", "fvcore"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [], True
    yield
    forget_datasets()


@pytest.fixture
def forget():
    """For a test that runs several commands, each of which registers its --data."""
    return forget_datasets


@pytest.fixture
def storage():
    with EventStorage() as events:
        yield events


@pytest.fixture
def quick_meteor(monkeypatch):
    """Stands in for METEOR, which takes seconds to start: the share of words that are right."""

    def scores(cases, ptb):
        return [
            max(len(set(caption.split()) & set(r.split())) / len(r.split()) for r in references)
            for caption, references in cases
        ]

    monkeypatch.setattr("densecap_d2.evaluation.scoring.meteor_scores", scores)
    monkeypatch.setattr("densecap_d2.evaluation.scoring.BOOTSTRAP_SAMPLES", 50)
    monkeypatch.setattr("densecap_d2.evaluation.evaluator.check_meteor", lambda: None)


@pytest.fixture(scope="session")
def few_scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few_scenes")
    write_scenes(folder, train=12, val=5, test=3)
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, train=1000, val=60, test=1)
    return folder


@pytest.fixture(scope="session")
def trained(scenes, tmp_path_factory):
    """The output folder of a short run of the demo's training, scored with the real METEOR."""
    output = tmp_path_factory.mktemp("trained")
    options = ["SOLVER.MAX_ITER", 600, "OUTPUT_DIR", output]
    run("train", "--config-file", "configs/cocg_scenes.yaml", "--data", scenes, *options)
    forget_datasets()
    return output


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """An untrained COCG, whose captions are varied nonsense."""
    path = tmp_path_factory.mktemp("model") / "model.pth"
    save_model(path, tiny_model().state_dict(), tiny_config())
    return path
