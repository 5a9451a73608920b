import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from data.writers import genome_row, write_parquet
from helpers import reference, refusal, run, write_dataset, write_json

from densecap_d2.data import download


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path[1:]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.requests.append((name, start))
        data = server.files[name][start:]
        self.send_response(416 if not data else 206 if start else 200)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data[: server.cut(name, start)])

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    source = write_dataset(tmp_path / "source", {i: [(1, 1, 9, 9, "a dog")] for i in (1, 2)})
    members = {
        "region_descriptions.json.zip": ("region_descriptions.json",) * 2,
        "image_data.json.zip": ("image_data.json",) * 2,
        "images.zip": ("images/1.jpg", "VG_100K/1.jpg"),
        "images2.zip": ("images/2.jpg", "VG_100K_2/2.jpg"),
    }
    for name, (file, member) in members.items():
        with zipfile.ZipFile(source / name, "w") as archive:
            archive.write(source / file, member)
    splits = write_json(source / download.SPLITS_FILE, {"train": [1], "val": [2]})
    monkeypatch.setattr(download, "SPLITS_SHA256", hashlib.sha256(splits.read_bytes()).hexdigest())
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files = {name: (source / name).read_bytes() for name in [*members, splits.name]}
        server.requests, server.cut, server.ranges = [], lambda name, start: None, True
        server.command = [
            "prepare",
            tmp_path / "vg",
            "--download",
            "--mirror",
            f"http://127.0.0.1:{server.server_port}",
        ]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_and_nothing_is_fetched_twice(mirror, ranges, tmp_path, capsys):
    whole, mirror.ranges = mirror.cut, ranges
    mirror.cut = lambda name, start: 500 - start if name == "images2.zip" else None
    assert "images2.zip" in refusal(*mirror.command)
    mirror.cut, mirror.requests = whole, []
    run(*mirror.command)
    run(*mirror.command)
    assert mirror.requests == [("images2.zip", 500 * ranges)]
    assert (tmp_path / "vg/VG_100K_2/2.jpg").read_bytes() == (
        tmp_path / "source/images/2.jpg"
    ).read_bytes()
    assert "train has 1 usable images here, and 77,398 as published" in capsys.readouterr().out


def test_dropped_connections_are_taken_up_while_they_bring_something(mirror, tmp_path):
    mirror.cut = lambda name, start: 100
    file = download.download(f"{mirror.command[-1]}/images.zip", tmp_path / "images.zip")
    assert file.read_bytes() == mirror.files["images.zip"]
    assert [start for _, start in mirror.requests] == list(range(0, file.stat().st_size, 100))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_whole_part_is_not_fetched_again_and_a_longer_one_is(mirror, ranges, tmp_path):
    data, url, mirror.ranges = (
        mirror.files["images.zip"],
        f"{mirror.command[-1]}/images.zip",
        ranges,
    )
    for name, extra, most_sent in [("whole", b"", 1), ("longer", b"more", None)]:
        mirror.cut = lambda name, start, most=most_sent: most
        (tmp_path / f"{name}.zip.part").write_bytes(data + extra)
        assert download.download(url, tmp_path / f"{name}.zip").read_bytes() == data


def test_beside_parquet_only_the_splits_are_fetched(mirror, tmp_path):
    write_parquet(tmp_path / "vg/data/train-00000-of-00001.parquet", [genome_row(1), genome_row(2)])
    run(*mirror.command)
    assert mirror.requests == [(download.SPLITS_FILE, 0)]


def test_other_splits_are_refused(mirror):
    mirror.files[download.SPLITS_FILE] += b" "
    assert "SHA-256" in refusal(*mirror.command)


def test_the_checksum_is_that_of_the_published_splits():
    data = reference("data/densecap_splits.json").read_bytes()
    assert hashlib.sha256(data).hexdigest() == download.SPLITS_SHA256
