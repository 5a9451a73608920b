import socket
import threading
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import httpx
import pytest
from helpers import write_picture
from PIL import ExifTags, Image

from densecap_d2 import DenseCapError, DenseCaptioner
from densecap_d2.deploy import detail
from densecap_d2.deploy.hosts import HostPolicy
from densecap_d2.deploy.library.photos import Photos
from densecap_d2.deploy.library.routes import Library
from densecap_d2.deploy.server import create_server
from densecap_d2.deploy.worker import Worker


@pytest.fixture
def worker(model_file):
    return Worker(DenseCaptioner.load(model_file, "cpu"), batch_size=4)


@pytest.fixture
def gate(worker):
    """The model waits while this event is cleared."""
    event = threading.Event()
    event.set()
    worker.captioner.model.backbone.register_forward_pre_hook(lambda *_: event.wait(60) and None)
    yield event
    event.set()


@pytest.fixture
def language_model(worker, monkeypatch):
    """Stands in for the language model: it shouts, and its download waits for `arrives`."""

    class Shouting(DenseCaptioner):
        def __init__(self, cfg):
            state.loads.append(cfg.MODEL.DENSECAP.DECODER.NAME)
            vars(self).update(vars(worker.captioner))

        def describe_all(self, *given, **options):
            for result in super().describe_all(*given, **options):
                yield replace(result, captions=[text.upper() for text in result.captions])

    def download(*_):
        state.downloads += 1
        state.arrives.wait(60)
        if state.fault:
            raise DenseCapError(state.fault)
        state.file = "model.safetensors"

    state = SimpleNamespace(loads=[], downloads=0, arrives=threading.Event(), fault="", file=None)
    monkeypatch.setattr(detail, "_PLAIN", worker.captioner.cfg.MODEL.DENSECAP.DECODER.NAME)
    monkeypatch.setattr(detail, "DenseCaptioner", Shouting)
    monkeypatch.setattr(detail, "hub_file", download)
    monkeypatch.setattr(detail, "try_to_load_from_cache", lambda *_, **__: state.file)
    state.arrives.set()
    yield state
    state.arrives.set()


@pytest.fixture
def folder(tmp_path):
    """A library of three photos, with a file that is damaged, and two that are not searched."""
    folder, exif = tmp_path / "my photos", Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Private Person"
    write_picture(folder / "a.jpg", (400, 300))
    write_picture(folder / "trip/b.png", (120, 90), seed=1)
    write_picture(folder / "trip/turned.jpg", (160, 100), seed=2, exif=exif, comment="Private")
    write_picture(folder / ".hidden.jpg", seed=3)
    (folder / "damaged.jpg").write_text("text")
    (folder / "film.mp4").write_text("text")
    return folder


@pytest.fixture
def serve_library(serve, worker, folder, monkeypatch):
    monkeypatch.setattr("densecap_d2.deploy.worker.QUIET_SECONDS", 0)
    return lambda key=None: serve(library=Library(Photos(folder), worker, key))


@pytest.fixture
def client(serve):
    with httpx.Client(base_url=serve(queue_size=6), timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def serve(worker):
    """Starts a real server on a free port, and returns its address."""

    def start(queue_size=16, library=None):
        limits = {"queue_size": queue_size, "max_mb": 1, "hosts": HostPolicy("127.0.0.1")}
        server = create_server(
            worker, model_name="tiny", library=library, **limits, log_config=None
        )
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        start.server, start.thread = server, thread
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start
