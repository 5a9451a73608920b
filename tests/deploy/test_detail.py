"""Describing in detail, with a language model that the server loads on demand."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from deploy.test_server import until_queued
from everyday.test_grounded import networks  # noqa: F401
from everyday.test_language_model import plain, processor, reworded  # noqa: F401
from helpers import write_picture

from densecap_d2 import DenseCaptioner
from densecap_d2.deploy.schema import Describe
from densecap_d2.deploy.worker import Worker, load_warm


@pytest.fixture
def photo(tmp_path):
    return write_picture(tmp_path / "photo.jpg").read_bytes()


def test_it_answers_as_the_override_does(plain, reworded, photo, caplog, monkeypatch):  # noqa: F811
    monkeypatch.setattr("densecap_d2.deploy.worker._warm_search", lambda *_: None)
    worker = Worker(load_warm(plain, "cpu", reworded[2:]), batch_size=1)
    assert "no effect" not in caplog.text and worker.detail.download_mb() == 0
    detailed, bare = (
        worker.submit(Describe(top_k=3, detailed=is_on), lambda: photo).answer.result()
        for is_on in (True, False)
    )
    expected = DenseCaptioner.load(plain, "cpu", reworded).describe(photo, top_k=3).to_dicts()
    assert [r["caption"] for r in detailed] == [r["caption"] for r in expected]
    assert detailed[0]["bbox"] == pytest.approx([0, 0, 100, 80]) != bare[0]["bbox"]


def test_one_download_serves_all_and_holds_up_nobody_else(client, language_model, photo):
    assert client.get("/health").json()["detail_download_mb"] > 0
    language_model.arrives.clear()
    with ThreadPoolExecutor(2) as pool:
        path = "/describe?top_k=2&detailed=true"
        answers = [pool.submit(client.post, path, content=photo) for _ in range(2)]
        until_queued(client, 2)
        bare = client.post("/describe?top_k=2", content=photo).json()
        assert language_model.loads == []
        language_model.arrives.set()
    for answer in answers:
        assert [r["caption"] for r in answer.result().json()] == [
            r["caption"].upper() for r in bare
        ]
    assert (language_model.downloads, language_model.loads) == (1, ["LanguageModelDecoder"])
    assert client.get("/health").json()["detail_download_mb"] == 0


def test_a_failed_download_is_told_and_tried_again(client, language_model, photo, tmp_path):
    language_model.fault = f"Cannot load it: {tmp_path}/weights: No space left on device."
    failed = client.post("/describe?detailed=true", content=photo)
    assert failed.status_code == 503
    assert failed.json() == {"detail": "Cannot load it: weights: No space left on device."}
    language_model.fault = ""
    assert client.post("/describe?detailed=true", content=photo).status_code == 200


def test_a_download_does_not_keep_the_server_alive(client, serve, language_model, photo):
    language_model.arrives.clear()
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(client.post, "/describe?detailed=true", content=photo)
        until_queued(client, 1)
        serve.server.should_exit = True
    assert "stopping" in answer.result().json()["detail"]
