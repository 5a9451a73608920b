"""Running the Java programs that come with pycocoevalcap."""

import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from ..errors import DenseCapError

TIMEOUT = 300  # Seconds without a line of output. METEOR takes about 8 to start.

# Under other locales METEOR prints decimal commas and lower-cases differently.
_LOCALE = [
    "-Duser.language=en",
    "-Duser.country=US",
    "-Dfile.encoding=UTF-8",
    "-Dstdout.encoding=UTF-8",
]
_FIX = "Install a Java runtime, for instance with `conda install -c conda-forge openjdk`."


def find_java() -> str:
    """A Java that runs: this environment's own even if it is not activated, or the system's."""
    homes = [sys.prefix, f"{sys.prefix}/lib/jvm", os.getenv("JAVA_HOME")]
    folders = [str(Path(home, "bin")) for home in homes if home]
    java = shutil.which("java", path=os.pathsep.join([*folders, os.getenv("PATH", "")]))
    if java is None:
        raise DenseCapError(f"METEOR needs Java, and there is no `java` on the PATH. {_FIX}")
    with run_java(java, ["-version"]) as lines:
        list(lines)
    return java


def find_jar(name: str) -> Path:
    spec = find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (jar := Path(folder, name)).is_file():
            return jar
    raise DenseCapError(f"Scoring needs pycocoevalcap's {name}. Run `pip install pycocoevalcap`.")


@contextmanager
def run_java(java: str, arguments: Sequence[object]) -> Iterator[Iterator[str]]:
    """The lines that a Java program prints. It cannot hang, and it ends with the block."""
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    command = [java, *_LOCALE, *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        )

        def pump() -> None:
            assert process.stdout
            with process.stdout:
                for line in process.stdout:
                    lines.put(line)
            lines.put(None)

        def read() -> Iterator[str]:
            try:
                while (line := lines.get(timeout=TIMEOUT)) is not None:
                    yield line.decode(errors="replace").rstrip("\r\n")
                status = process.wait(TIMEOUT)
            except (queue.Empty, subprocess.TimeoutExpired):
                raise DenseCapError(
                    f"{java} printed nothing for {TIMEOUT} s and was stopped. "
                    "METEOR needs 2 GB of memory: free some, and score again."
                ) from None
            if status:
                log.seek(0)
                cause = " ".join(log.read().decode(errors="replace").split())[:200]
                raise DenseCapError(f"{java} failed with status {status} ({cause}). {_FIX}")

        threading.Thread(target=pump, daemon=True).start()
        try:
            yield read()
        finally:
            process.kill()
            process.wait()
