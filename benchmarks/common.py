"""What the benchmarks share."""

import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any


def machine() -> str:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [line.split(":")[1].strip() for line in info.splitlines() if "model name" in line]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"


def densecap(*arguments: object) -> dict[str, float]:
    """Run the command, and return its time and its peak memory."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "densecap_d2", *map(str, arguments)], stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"densecap-d2 {arguments[0]} failed.")
    return {"seconds": round(time.perf_counter() - start, 1), "peak_MB": usage.ru_maxrss // 1024}


def report(results: dict[str, Any], file: Path | None) -> None:
    text = json.dumps({"machine": machine(), **results}, indent=2)
    print(text)
    if file:
        file.write_text(text + "\n")
