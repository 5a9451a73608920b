"""Provides the benchmarks' helpers for timing and for reporting results."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [line.split(":")[1].strip() for line in info.splitlines() if "model name" in line]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def densecap(*arguments: object) -> dict[str, float]:
    """Run `densecap-d2` with these arguments, and return its wall time and its peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "densecap_d2", *map(str, arguments)], stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"densecap-d2 {arguments[0]} failed.")
    return {"seconds": round(time.perf_counter() - start, 1), "peak_MB": usage.ru_maxrss // 1024}


def side_by_side(runs: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, Any]:
    """Time the functions in alternation, after a warm-up.

    Each function must wait for its GPU work to finish before it returns.

    Returns:
        Each function's median time under "ms", and all its times under "raw_ms", in milliseconds.
    """
    times: dict[str, list[float]] = {name: [] for name in runs}
    warm_up = 1 + repeats // 5
    for _ in range(warm_up + repeats):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(round(1000 * (time.perf_counter() - start), 2))
    raw = {name: values[warm_up:] for name, values in times.items()}
    return {"ms": {name: statistics.median(values) for name, values in raw.items()}, "raw_ms": raw}


def report(results: dict[str, Any], file: Path | None) -> None:
    text = json.dumps({"machine": machine(), **results})
    text = json.dumps(json.loads(text, parse_float=lambda x: round(float(x), 3)), indent=2)
    print(text)
    if file:
        file.write_text(text + "\n")
