"""Creating the temporary files ("drafts") that become outputs, and removing abandoned ones.

A draft's name says which process writes it, so that a later run can tell that it was abandoned.
"""

import os
import platform
import re
import secrets
import stat
import time
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

_NAME = re.compile(r"\.densecap_d2-(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.tmp")
_DAY = 24 * 3600


def is_draft(path: Path) -> bool:
    return bool(_NAME.fullmatch(path.name))


def create_draft(target: Path) -> Path:
    """Create an empty draft beside `target`. If `target` exists, only the user can read the draft.

    The first call for a folder also deletes the drafts that killed processes left there.
    """
    _remove_abandoned(target.parent)
    draft = target.with_name(f".densecap_d2-{_machine()}-{os.getpid()}-{secrets.token_hex(4)}.tmp")
    draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
    return draft


def copy_permissions(earlier: Path, file: Path) -> None:
    """Give `file` the group, owner and mode of `earlier`, if that exists, as far as is allowed."""
    if not earlier.is_file():
        return
    old = earlier.stat()
    if os.name == "posix":
        with suppress(OSError):
            os.chown(file, -1, old.st_gid)
            os.chown(file, old.st_uid, -1)
    with suppress(OSError):  # Some file systems have no modes.
        file.chmod(stat.S_IMODE(old.st_mode))


@cache
def _remove_abandoned(folder: Path) -> None:
    for file in folder.glob(".densecap_d2-*.tmp"):
        with suppress(OSError):
            if _is_abandoned(file):
                file.unlink()


def _is_abandoned(file: Path) -> bool:
    """Tell whether a draft's process has ended. For another machine's, a day's silence shows it."""
    if not (name := _NAME.fullmatch(file.name)):
        return False
    if name["machine"] != _machine() or os.name != "posix":
        return time.time() - file.stat().st_mtime > _DAY
    try:
        os.kill(int(name["pid"]), 0)  # This sends no signal.
    except ProcessLookupError:
        return True
    return False


@cache
def _machine() -> str:
    """Return a hash of this host and container, within which a process id has one meaning."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(os.fsencode(platform.node() + namespace)):08x}"
