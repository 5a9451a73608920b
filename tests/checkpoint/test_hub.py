import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from helpers import ROOT

from densecap_d2 import DenseCapError
from densecap_d2.checkpoint import SHIPPED, hub, model_config
from densecap_d2.checkpoint.hub import hub_file, load_pretrained, pinned
from densecap_d2.settings.reading import flatten


@pytest.mark.parametrize("model", [*SHIPPED, ROOT / "tests/released/cocg.pth"])
def test_every_hub_model_that_a_shipped_model_names_is_pinned(model):
    options = dict(flatten(model_config(model)))
    names = {key: name for key, name in options.items() if key.endswith(".NAME") and "/" in name}
    names = {key: name for key, name in names.items() if not name.endswith(".yaml")}  # The zoo's.
    assert names
    for key, name in names.items():
        assert len(pinned(name, options.get(key.removesuffix("NAME") + "REVISION", ""))) == 40, name


def test_a_tokenizer_is_downloaded_after_its_model_and_never_made_up(tmp_path):
    name = "google/owlvit-base-patch32"
    config = huggingface_hub.hf_hub_download(
        name, "config.json", revision=pinned(name), cache_dir=tmp_path
    )
    with pytest.raises(DenseCapError, match="tokenizer's files are missing"):
        load_pretrained("AutoTokenizer", config.removesuffix("config.json"), "NAME")
    tokenizer = load_pretrained("AutoTokenizer", name, "NAME", cache_dir=tmp_path)
    assert tokenizer.tokenize("a red dog") == ["a</w>", "red</w>", "dog</w>"]


class Hub(BaseHTTPRequestHandler):
    """Has one file, and hangs up on the first `server.drops` requests for it."""

    def do_GET(self):
        if not self.path.endswith("/config.json"):
            self.send_error(404)
            return
        self.server.drops -= 1
        if self.server.drops >= 0:
            return
        data = b'{"model_type": "bert", "hidden_size": 12}'
        self.send_response(200)
        for header in [("X-Repo-Commit", "1" * 40), ("ETag", "2"), ("Content-Length", len(data))]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    "load",
    [
        lambda: json.loads(Path(hub_file("my/model", "config.json", "NAME")).read_text()),
        lambda: load_pretrained("AutoConfig", "my/model", "NAME").to_dict(),
    ],
    ids=["hub_file", "load_pretrained"],
)
def test_a_dropped_connection_is_tried_again_and_then_explained(load, tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": False,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            server.drops = 3
            with pytest.raises(DenseCapError, match=r"Cannot load my/model \(Server disconnected"):
                load()
            server.drops = 2
            assert load()["hidden_size"] == 12
        finally:
            server.shutdown()
