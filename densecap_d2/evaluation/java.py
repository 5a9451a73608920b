"""Running the Java programs that come with pycocoevalcap."""

import os
import queue
import re
import shutil
import signal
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
_FREE_MEMORY = "METEOR needs 2 GB of memory: free some, and score again."


def find_java() -> str:
    """Return the path of a `java` program, after checking that it runs.

    This searches the Python environment, even if it is not activated, then JAVA_HOME, then PATH.
    """
    homes = [sys.prefix, f"{sys.prefix}/lib/jvm", os.getenv("JAVA_HOME")]
    folders = [str(Path(home, "bin")) for home in homes if home]
    java = shutil.which("java", path=os.pathsep.join([*folders, os.getenv("PATH", "")]))
    if java is None:
        raise DenseCapError(f"METEOR needs Java, and there is no `java` on the PATH. {_FIX}")
    java = str(Path(java).absolute())
    with run_java(java, ["-version"]) as lines:
        list(lines)
    return java


def find_jar(name: str) -> Path:
    spec = find_spec("pycocoevalcap")
    for folder in (spec and spec.submodule_search_locations) or ():
        if (jar := Path(folder, name)).is_file():
            return jar.absolute()
    raise DenseCapError(f"Scoring needs pycocoevalcap's {name}. Run `pip install pycocoevalcap`.")


@contextmanager
def run_java(
    java: str, arguments: Sequence[object], folder: str | None = None
) -> Iterator[Iterator[str]]:
    """Run a Java program, and yield an iterator over the lines of its standard output.

    The process is killed when the `with` block ends. It runs in `folder`, so that files can be
    passed by their base names: these programs cut a path off at its first space.
    """
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    command = [java, *_LOCALE, *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=folder,
            env=os.environ | {"LC_ALL": "C.UTF-8"},  # Java needs this to open non-ASCII paths.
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
                    f"{java} printed nothing for {TIMEOUT} s and was stopped. {_FREE_MEMORY}"
                ) from None
            if status:
                log.seek(0)
                cause = " ".join(log.read().decode(errors="replace").split())[:200]
                starved = status == -signal.SIGKILL or re.search("Memory|memory|heap", cause)
                fix = _FREE_MEMORY if starved else _FIX
                raise DenseCapError(f"{java} failed with status {status} ({cause}). {fix}")

        threading.Thread(target=pump, daemon=True).start()
        try:
            yield read()
        finally:
            process.kill()
            process.wait()
