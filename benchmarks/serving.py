#!/usr/bin/env python
"""Measure the server's throughput with many clients, against `predict` on the same photos.

python benchmarks/serving.py [--model starter] [--photos FOLDER]
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any
from urllib.request import ProxyHandler, build_opener

import psutil
from common import report
from streaming import write_photo

COMMAND = sys.executable, "-m", "densecap_d2"
WARM_UP = 16  # The number of initial photos that both timings leave out.
_open = build_opener(ProxyHandler({})).open


def fetch(url: str, file: Path | None = None) -> float:
    """Send a request, and return the clock time of its response. An HTTP error status raises."""
    with _open(url, file.read_bytes() if file else None) as response:
        response.read()
    return time.perf_counter()


def rate(finished: list[float]) -> float:
    """Return the photos per second after the warm-up, given the time at which each one finished."""
    finished = sorted(finished)
    return (len(finished) - WARM_UP) / (finished[-1] - finished[WARM_UP - 1])


def predict(files: list[Path], options: list[str]) -> float:
    """Return the photos per second of `densecap-d2 predict`, timed by its printed file names."""
    command, names = [*COMMAND, "predict", *map(str, files), *options], set(map(str, files))
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with Popen(command, stdout=PIPE, stderr=DEVNULL, text=True, env=environment) as process:
        finished = [time.perf_counter() for line in process.stdout or () if line.strip() in names]
    if process.returncode:
        sys.exit("densecap-d2 predict failed.")
    return rate(finished)


@contextmanager
def server(options: list[str]) -> Iterator[tuple[str, psutil.Process]]:
    command = [*COMMAND, "serve", "--port", "0", *options]
    with Popen(command, stderr=PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr or () if "http://" in line)
            time.sleep(1)
            yield line[line.index("http://") :].split()[0], psutil.Process(process.pid)
        finally:
            process.terminate()


def load(url: str, files: list[Path], clients: int, health_ms: list[float]) -> float:
    """Return the server's photos per second with `clients` concurrent clients.

    Meanwhile /health is requested four times a second, and its latencies are added to `health_ms`.
    """
    with ThreadPoolExecutor(clients) as pool:
        requests = [pool.submit(fetch, f"{url}/describe", file) for file in files]
        while wait(requests, timeout=0.25).not_done:
            start = time.perf_counter()
            health_ms.append(1000 * (fetch(f"{url}/health") - start))
    return rate([request.result() for request in requests])


def measure(files: list[Path], options: list[str], clients: int, rounds: int) -> dict[str, Any]:
    batch, served, memory = [], [], []
    health_ms: list[float] = []
    with server(options) as (url, process):
        for _ in range(rounds):  # Alternate the two, so that changes in machine load affect both.
            batch.append(predict(files, options))
            served.append(load(url, files, clients, health_ms))
            memory.append(process.memory_info().rss // 2**20)
    return {
        "serve_over_predict": statistics.median(served) / statistics.median(batch),
        "photos_a_second": {"predict": batch, "serve": served},
        "server_MB_after_each_round": memory,
        "health_ms": {"median": statistics.median(health_ms), "most": max(health_ms)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="general")
    add("--device", default="cpu")
    add("--photos", type=Path, help="a folder of JPEGs (default: one photo of 640 x 480)")
    add("--count", type=int, default=160, help=f"photos in a round, more than {WARM_UP}")
    add("--rounds", type=int, default=3)
    add("--clients", type=int, default=16)
    add("--json", type=Path, metavar="FILE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        photos = sorted(args.photos.glob("*.jpg")) if args.photos else []
        photos = photos or [write_photo(Path(name, "photo.jpg"))]
        files = [Path(name, f"{i}.jpg") for i in range(args.count)]
        for file, photo in zip(files, itertools.cycle(photos)):
            file.symlink_to(photo.resolve())
        options = ["--model", args.model, "--device", args.device]
        results = measure(files, options, args.clients, args.rounds)
    report({"model": args.model, "clients": args.clients, **results}, args.json)


if __name__ == "__main__":
    main()
