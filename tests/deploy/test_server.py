import asyncio
import http.client
import json
import select
import socket
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import uvicorn
from helpers import read_json, refusal, run, write_json, write_picture

from densecap_d2 import DenseCapError
from densecap_d2.deploy import uploads


@pytest.fixture
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_picture(tmp_path / "007 café.jpg").relative_to(tmp_path)


def until_queued(client, count):
    deadline = time.monotonic() + 30
    while client.get("/health").json()["queued"] != count:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def begin_upload(client, headers, data=b""):
    """A request whose body is never finished."""
    connection = http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=30)
    connection.putrequest("POST", "/describe")
    for header in headers.items():
        connection.putheader(*header)
    connection.endheaders(data)
    return connection


def test_it_answers_as_the_commands_do(client, photo, model_file):
    boxes = [{"file_name": photo.name, "bbox": b} for b in ([1, 2, 30, 40.5], [50, 0, 9, 9])]
    for path, command in {
        "/describe?top_k=3": ["predict", photo, "--top-k", 3],
        "/describe?all=true&beam_size=2": ["predict", photo, "--all", "--beam-size", 2],
        "/describe?bbox=1,2,30,40.5&bbox=50,0,9,9": [
            *("predict", photo, "--boxes", write_json(photo.with_name("boxes.json"), boxes))
        ],
        "/find?phrase=a+red+dog": ["search", "a red dog", photo],
    }.items():
        run(*command, "--model", model_file, "--json", "expected.json")
        expected = read_json("expected.json")
        upload = {"any name": (f"C:\\photos\\{photo}", photo.read_bytes())}
        assert client.post(path, files=upload).json() == expected != []
        # This is the type that `curl --data-binary` sends.
        kind = {"content-type": "application/x-www-form-urlencoded"}
        bare = client.post(path, content=photo.read_bytes(), headers=kind).json()
        assert bare == [region | {"image_id": 0, "file_name": ""} for region in expected]


def test_each_refusal_gives_its_reason(client, photo):
    data, postscript = photo.read_bytes(), write_picture(photo.with_suffix(".eps")).read_bytes()
    for path, request, status, reason in [
        ("/describe", {}, 400, "No picture"),
        ("/describe", {"files": {"file": (None, str(photo))}}, 400, "No picture"),
        ("/describe", {"files": {"a": data, "b": data}}, 400, "Too many files"),
        ("/describe", {"headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ("/describe", {"content": str(photo.resolve())}, 422, "unknown format"),
        ("/describe", {"json": {"url": str(client.base_url)}}, 422, "unknown format"),
        ("/describe", {"content": data[:-200]}, 422, "truncated"),
        ("/describe", {"content": postscript}, 422, "cannot be read"),
        ("/describe?top_k=0", {"content": data}, 422, "top_k: "),
        ("/describe?topk=3", {"content": data}, 422, "topk: "),
        ("/describe?score_thresh=nan", {"content": data}, 422, "finite"),
        ("/describe?beam_size=9999", {"content": data}, 422, "beam_size: "),
        ("/describe?bbox=1,2,3", {"content": data}, 422, "x,y,width,height"),
        ("/describe?bbox=1,2,-3,4", {"content": data}, 422, "negative"),
        ("/describe?bbox=1,2,inf,4", {"content": data}, 422, "x,y,width,height"),
        ("/describe?bbox=1e308,2,1e308,4", {"content": data}, 422, "x,y,width,height"),
        ("/describe?bbox=.1,.2,.3,.4", {"content": data}, 422, "in fractions"),
        ("/describe?bbox=9,9,0,4", {"content": data}, 422, "no size"),
        ("/describe?bbox=200,2,3,4", {"content": data}, 422, "outside it"),
        ("/describe", {"files": {"a": ("my.jpg", b"")}}, 400, "my.jpg is empty"),
        ("/describe", {"files": {"a": ("my.jpg", b"text")}}, 422, "my.jpg cannot be read"),
        ("/describe?all=1&top_k=2", {"content": data}, 422, "only one"),
        ("/describe", {"content": data, "headers": {"host": "a.example"}}, 403, "--allow-host"),
        ("/describe", {"content": data, "headers": {"origin": "http://a.example"}}, 403, "pages"),
        ("/describe?detailed=true", {"content": data}, 422, "Serve cocg"),
        ("/describe?photo=abc", {}, 422, "no library"),
        ("/find", {"content": data}, 422, "phrase: "),
        ("/find?phrase=zebra", {"content": data}, 422, "'zebra'"),
    ]:
        response = client.post(path, **request)
        assert response.status_code == status and reason in response.json()["detail"], response.text
    assert client.get("/health").json()["queued"] == 0


def test_any_finite_threshold_keeps_all_or_nothing(client, photo):
    def ask(path, threshold):
        return client.post(f"{path}&score_thresh={threshold}", content=photo.read_bytes()).json()

    for path in ("/describe?top_k=3", f"/find?phrase=a+dog&top_k={10**30}"):
        assert ask(path, "-1e300") == ask(path, "-1e39") == ask(path, -1000) != []
        assert ask(path, "1e300") == ask(path, "1e39") == []


def test_too_much_is_refused_before_it_has_all_come(client):
    chunk = b"%x\r\n%s\r\n" % (2**20 + 1, bytes(2**20 + 1))
    for headers, data in [
        ({"content-length": 2**20 + 1}, b""),
        ({"transfer-encoding": "chunked"}, chunk),
    ]:
        response = begin_upload(client, headers, data).getresponse()
        assert response.status == 413 and b"--max-mb" in response.read()


def test_a_client_that_sends_all_before_it_listens_gets_its_refusal(client):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path, headers, status in [
        ("/describe", {}, 413),
        ("/describe?top_k=0", {}, 422),
        ("/describe", {"host": "a.example"}, 403),
    ]:
        request = urllib.request.Request(str(client.base_url.join(path)), bytes(2**25), headers)
        with pytest.raises(urllib.error.HTTPError) as refused:
            opener.open(request)
        assert refused.value.code == status and b"detail" in refused.value.read()


def test_an_upload_that_stalls_trickles_or_breaks_off_is_given_up(client, monkeypatch, caplog):
    begin_upload(client, {"content-length": 99}, b"abc").close()
    monkeypatch.setattr(uploads, "STALL_SECONDS", 0.2)
    assert begin_upload(client, {"content-length": 99}, b"abc").getresponse().status == 408
    trickle = begin_upload(client, {"content-length": 99})
    for _ in range(99):
        if select.select([trickle.sock], [], [], 0.05)[0]:
            break
        trickle.send(b"x")
    assert trickle.getresponse().status == 408 and "Traceback" not in caplog.text


def test_slow_uploads_keep_nobody_out_and_the_server_not_alive(client, serve, photo):
    slow = [begin_upload(client, {"content-length": 99}, b"abc") for _ in range(32)]
    assert client.post("/describe", content=photo.read_bytes()).status_code == 200
    serve.server.should_exit = True  # As SIGTERM does.
    serve.thread.join(10)
    assert not serve.thread.is_alive()
    assert {connection.getresponse().status for connection in slow} == {503}


def test_uploads_together_have_a_limit(client):
    held = [begin_upload(client, {"content-length": 2**20}, bytes(2**20 - 1)) for _ in range(7)]
    (refused, *_), _, _ = select.select([connection.sock for connection in held], [], [], 30)
    assert refused.recv(12) == b"HTTP/1.1 503"


def test_no_work_is_done_for_a_client_that_has_left(client, worker, gate, photo):
    data, seen = photo.read_bytes(), []
    worker.captioner.model.backbone.register_forward_hook(lambda _, x, __: seen.append(len(*x)))
    gate.clear()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(client.post, "/describe?top_k=1", content=data)
        until_queued(client, 1)
        leaving = begin_upload(client, {"content-length": len(data)}, data)
        until_queued(client, 2)
        leaving.close()
        until_queued(client, 1)
        gate.set()
    assert first.result().status_code == client.post("/describe", content=data).status_code == 200
    assert seen == [1, 1]


def test_a_client_hears_its_own_warnings(client, photo):
    def warnings(path):
        headers = client.post(path, files={"file": photo.open("rb")}).headers
        return " ".join(json.loads(headers.get("densecap-warnings", "[]")))

    assert "does not know 'zebra'" in warnings("/find?phrase=a+red+zebra")
    assert "007 café.jpg is 100 x 80 pixels" in warnings("/describe?bbox=90,0,50,50")
    assert warnings("/describe") == ""
    for _ in range(2):
        assert "no effect" in warnings("/describe?bbox=10,10,50,50&nms_thresh=0.5")


def test_a_large_or_long_picture_is_reduced_and_keeps_its_size(client, tmp_path, monkeypatch):
    monkeypatch.setattr("densecap_d2.deploy.server.MAX_PIXELS", 500_000)
    data = write_picture(tmp_path / "long.png", (70_000, 16)).read_bytes()
    assert client.post("/preview", content=data).json()["size"] == [70_000, 16]
    (region,) = client.post("/describe?bbox=60000,0,9000,16", content=data).json()
    assert region["bbox"] == [60_000, 0, 9000, 16]


def test_a_full_queue_refuses_and_those_in_it_get_their_own_answers(client, worker, gate, tmp_path):
    photos = [write_picture(tmp_path / f"{i}.png", seed=i).read_bytes() for i in range(4)]
    requests = [(2, photos[0]), (2, photos[1]), (2, b"text"), (2, photos[2]), (3, photos[3])]
    requests.append((2, photos[0]))

    def ask(top_k, data):
        answer = client.post("/describe", params={"top_k": top_k}, content=data).json()
        return (
            answer if "detail" in answer else [(r["caption"], round(r["bbox"][2])) for r in answer]
        )

    alone, batches = [ask(*request) for request in requests], []
    worker.captioner.model.backbone.register_forward_pre_hook(lambda _, x: batches.append(len(*x)))
    gate.clear()
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = []
        for request in requests:
            answers.append(pool.submit(ask, *request))
            until_queued(client, len(answers))
        refused = client.post("/describe", content=photos[0])
        gate.set()
    assert refused.status_code == 503 and refused.headers["retry-after"] == "1"
    assert [answer.result() for answer in answers] == alone
    assert len(set(map(str, alone))) == 5 and max(batches) > 1


def test_a_fault_in_the_model_fails_one_request(client, worker, photo):
    hook = worker.captioner.model.backbone.register_forward_pre_hook(lambda *_: 1 / 0)
    assert (
        client.post(
            "/describe", content=photo.read_bytes(), headers={"connection": "close"}
        ).status_code
        == 500
    )
    hook.remove()
    assert client.post("/describe", content=photo.read_bytes()).status_code == 200


def test_openapi_tells_of_the_body_and_the_options(client):
    assert client.get("/docs").status_code == 200
    for path, option in [("/describe", "top_k"), ("/find", "phrase")]:
        operation = client.get("/openapi.json").json()["paths"][path]["post"]
        assert option in [parameter["name"] for parameter in operation["parameters"]]
        assert "multipart/form-data" in operation["requestBody"]["content"]


def test_the_command_is_one_process_for_this_machine_only(model_file, monkeypatch, capsys):
    servers = []
    monkeypatch.setenv("WEB_CONCURRENCY", "2")
    monkeypatch.setattr(uvicorn.Server, "run", lambda server: servers.append(server))
    run("serve", "--model", model_file, "--port", 0, "--allow-host", "proxy.example")
    config = servers[0].config
    assert config.host == "127.0.0.1" and config.port > 0 and config.workers == 1
    assert f"http://127.0.0.1:{config.port}" in capsys.readouterr().err
    for host, status in {"localhost": 200, "proxy.example": 200, "other.example": 403}.items():
        in_process = httpx.AsyncClient(transport=httpx.ASGITransport(config.app))
        assert asyncio.run(in_process.get(f"http://{host}/")).status_code == status


def test_what_a_search_cannot_load_stops_the_server_at_its_start(model_file, worker, monkeypatch):
    def offline(*_):
        raise DenseCapError("Cannot load the text tower.")

    decoder = type(worker.captioner.model.roi_heads.decoder)
    monkeypatch.setattr(decoder, "read_query", lambda _, text: text)
    monkeypatch.setattr(decoder, "score_hits", offline)
    monkeypatch.setattr(uvicorn.Server, "run", lambda _: None)
    assert "text tower" in refusal("serve", "--model", model_file, "--port", 0)


def test_the_command_says_why_it_cannot_start(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use). Choose another --port" in refusal(
            "serve", "--port", taken.getsockname()[1]
        )
    assert "0-65535" in refusal("serve", "--port", 70000)
    assert "not one host's name" in refusal("serve", "--port", 0, "--allow-host", "a.org,b.org")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "`pip install uvicorn`" in refusal("serve")
