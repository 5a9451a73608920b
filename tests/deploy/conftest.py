import socket
import threading
from contextlib import ExitStack

import pytest

from densecap_d2 import DenseCaptioner
from densecap_d2.deploy.hosts import HostPolicy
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
def serve(worker):
    """Starts a real server on a free port, and returns its address."""

    def start(queue_size=16):
        limits = {"queue_size": queue_size, "max_mb": 1, "hosts": HostPolicy("127.0.0.1")}
        server = create_server(worker, model_name="tiny", **limits, log_config=None)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        start.server, start.thread = server, thread
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    with ExitStack() as stack:
        yield start
