"""`serve --photos`."""

import asyncio
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn
from deploy.test_server import until_queued
from helpers import refusal, run, write_picture
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.deploy.library.key import VARIABLE
from densecap_d2.inference.library.library import Library

SEARCH = "/library/search?phrase=a+dog&top_k=99"


@pytest.fixture
def connect(serve_library):
    clients = []

    def start(key=None):
        clients.append(httpx.Client(base_url=serve_library(key), timeout=60, trust_env=False))
        clients[-1].headers["densecap-key"] = key or ""
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def until(client, **expected):
    deadline = time.monotonic() + 30
    while not expected.items() <= (progress := client.get("/library").json()).items():
        assert time.monotonic() < deadline, progress
        time.sleep(0.01)
    return progress


def names(client):
    return {hit["file_name"] for hit in client.post(SEARCH).json()}


def test_it_finds_what_search_does_and_opens_a_hit_as_an_upload(connect, worker, folder):
    client = connect()
    until(client, indexing=False, indexed=3, total=3, unreadable=1, videos=1, problem="")
    answer = client.post(SEARCH)
    assert "densecap-warnings" not in answer.headers
    hits, results = answer.json(), worker.captioner.search(folder, "a dog", top_k=99, on_error=str)
    assert len(hits) == len(results) > 3
    for hit, result in zip(hits, results, strict=True):
        assert str(folder / hit["file_name"]) == result.file_name
        assert hit["size"] == list(result.size)
        assert (hit["bbox"], hit["score"]) == (result.to_dicts()[0]["bbox"], result.scores[0])

    for hit in {hit["photo"]: hit for hit in hits}.values():
        file = folder / hit["file_name"]
        for path in ("/describe?top_k=3&", "/find?phrase=a+cat&", "/preview?"):
            uploaded = client.post(path, files={"file": (file.name, file.read_bytes())}).json()
            assert client.post(f"{path}photo={hit['photo']}").json() == uploaded != []


def test_it_hands_out_only_pixels_and_only_by_id(connect, folder):
    client = connect()
    until(client, indexing=False)
    answer = client.post(SEARCH)
    assert folder.name not in answer.text
    photo = next(hit["photo"] for hit in answer.json() if hit["file_name"] == "trip/turned.jpg")
    thumbnail = client.get(path := f"/library/thumbnails/{photo}")
    assert Image.open(io.BytesIO(thumbnail.content)).size == (100, 160)
    assert b"Private" not in thumbnail.content and b"Exif" not in thumbnail.content
    assert thumbnail.headers["cross-origin-resource-policy"] == "same-origin"
    assert client.get("/").headers["content-security-policy"] == "frame-ancestors 'self'"

    for made_up in ("a.jpg", ".hidden.jpg", str(folder / "a.jpg"), "0" * 32):
        assert client.get(f"/library/thumbnails/{made_up}").status_code == 404
        assert client.post("/preview", params={"photo": made_up}).status_code == 404
    for header in ({"host": "a.example"}, {"origin": "http://a.example"}):
        assert client.get(path, headers=header).status_code == 403
        assert client.post(SEARCH, headers=header).status_code == 403
    assert client.get(SEARCH).status_code == 405

    (folder / "trip/turned.jpg").unlink()
    for gone in (client.get(path), client.post(f"/describe?photo={photo}")):
        assert gone.json()["detail"].startswith("turned.jpg has been moved")


def test_requests_come_before_indexing_and_search_what_there_is(connect, worker, gate):
    has_begun, backbone = threading.Event(), worker.captioner.model.backbone
    backbone.register_forward_pre_hook(lambda *_: has_begun.set(), prepend=True)
    gate.clear()
    client = connect()
    assert has_begun.wait(30)
    until(client, indexing=True, indexed=0, total=4)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(names, client)
        until_queued(client, 1)
        gate.set()
    assert found.result() == {"a.jpg"}
    until(client, indexing=False, indexed=3)


def test_it_follows_the_folder(connect, folder, caplog):
    client = connect()
    until(client, indexing=False)
    names(client)
    until(client, indexing=False, unreadable=1)
    assert caplog.text.count("damaged.jpg") == 1

    (folder / "a.jpg").unlink()
    write_picture(folder / "damaged.jpg", seed=4)  # Its copy has been finished.
    write_picture(folder / "caf\udce9.jpg", seed=5)
    assert names(client) == {"trip/b.png", "trip/turned.jpg"}
    until(client, indexing=False, indexed=4, unreadable=0)
    assert names(client) == {"trip/b.png", "trip/turned.jpg", "damaged.jpg", "caf%E9.jpg"}

    folder.rename(folder.with_name("unmounted"))
    assert names(client) == set()
    problem = until(client, indexing=False, total=0)["problem"]
    assert "cannot be listed" in problem and str(folder.parent) not in problem


def test_a_store_that_cannot_be_written_is_told_and_tried_again(connect, monkeypatch, tmp_path):
    def full(*_):
        raise DenseCapError(f"The store {tmp_path}/photos.sqlite cannot be written.")

    with monkeypatch.context() as patch:
        patch.setattr(Library, "add", full)
        client = connect()
        problem = "Indexing has stopped. The store photos.sqlite cannot be written."
        until(client, indexing=False, indexed=0, problem=problem)
    names(client)
    until(client, indexing=False, indexed=3, problem="")


def test_a_key_guards_all_but_thumbnails_and_uploads(connect, folder):
    client = connect("the-key")
    until(client, indexing=False)
    photo = client.post(SEARCH).json()[0]["photo"]
    assert client.post(f"/preview?photo={photo}").status_code == 200
    client.headers["densecap-key"] = "another"
    assert client.get("/library").status_code == 401
    for path in (SEARCH, f"/preview?photo={photo}", f"/find?phrase=dog&photo={photo}"):
        assert client.post(path).status_code == 401
    assert client.get(f"/library/thumbnails/{photo}").status_code == 200
    assert client.post("/describe", content=(folder / "a.jpg").read_bytes()).status_code == 200

    paths = client.get("/openapi.json").json()["paths"]
    assert paths["/library/search"]["post"]["security"] and "/library/thumbnails/{photo}" in paths
    assert not paths["/describe"]["post"]["requestBody"]["required"]


@pytest.mark.parametrize(
    ("options", "own_key", "status"),
    [
        ([], None, 200),
        ([], "0123456789abcdef", 401),
        (["--host", "0.0.0.0"], None, 401),
        (["--allow-host", "proxy.example"], None, 401),
    ],
)
def test_the_command_asks_for_a_key_where_others_can_connect(
    options, own_key, status, model_file, folder, monkeypatch, capsys
):
    servers = []
    monkeypatch.setattr(uvicorn.Server, "run", lambda server: servers.append(server))
    monkeypatch.setattr("densecap_d2.deploy.server.free_port", lambda *_: 8000)  # None is opened.
    monkeypatch.setenv(VARIABLE, own_key) if own_key else monkeypatch.delenv(VARIABLE, False)
    run("serve", "--model", model_file, "--photos", folder, *options)
    key = capsys.readouterr().err.partition("#key=")[2].partition(" ")[0]
    assert key == (own_key or key) and (len(key) >= 16) == (status == 401)
    for given, expected in [("", status), (key, 200)]:
        client = httpx.AsyncClient(transport=httpx.ASGITransport(servers[0].config.app))
        answer = client.get("http://localhost/library", headers={"densecap-key": given})
        assert asyncio.run(answer).status_code == expected


def test_the_command_says_what_is_wrong_with_the_folder(folder, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv(VARIABLE, "short")
    for photos, cause in [
        (tmp_path / "none", "none: No such file"),
        (tmp_path / "empty", "empty holds no pictures"),
        (folder / "a.jpg", "a.jpg is a file"),
        (folder, f"{VARIABLE} must be"),
    ]:
        assert cause in refusal("serve", "--port", 0, "--photos", photos)
