import multiprocessing
import os
import signal
import time
from pathlib import Path

import pytest

from densecap_d2.io.files import atomic_write, drafting, write_json
from densecap_d2.io.overwriting import publish, superseding


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("earlier", [0o600, 0o664, 0o400], ids=oct)
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_private(earlier, tmp_path):
    write_json(path := tmp_path / "a.json", 1, publish)
    (plain := tmp_path / "plain").touch()
    assert mode(path) == mode(plain)
    path.chmod(earlier)
    with drafting(path, publish) as draft:
        write_json(draft, 2)
        assert mode(draft) == 0o600
    assert (mode(path), path.read_text()) == (earlier, "2\n")
    with superseding(path):
        write_json(path, 3)
    assert mode(path) == earlier


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files away")
def test_a_replaced_file_keeps_its_owner(tmp_path):
    write_json(path := tmp_path / "a.json", 1)
    os.chown(path, 1234, 2345)
    write_json(path, 2)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 2345)


def test_the_next_run_removes_the_drafts_of_killed_runs_and_of_no_others(tmp_path):
    fork = multiprocessing.get_context("fork")
    has_begun, may_end = fork.Event(), fork.Event()

    def live():
        with atomic_write(tmp_path / "live") as file:
            has_begun.set()
            may_end.wait(60)
            file.write(b"whole")

    def die():
        with atomic_write(tmp_path / "killed"):
            signal.raise_signal(signal.SIGKILL)

    living, dying = (fork.Process(target=work, daemon=True) for work in (live, die))
    living.start()
    assert has_begun.wait(60)
    dying.start()
    dying.join()
    recent, old = (Path(tmp_path, f".densecap_d2-00000000-1-0000000{i}.tmp") for i in range(2))
    for of_another_machine in (recent, old):
        of_another_machine.touch()
    os.utime(old, (0, time.time() - 2 * 24 * 3600))
    assert len(list(tmp_path.iterdir())) == 4

    write_json(tmp_path / "next", 1)
    may_end.set()
    living.join()
    assert {file.name for file in tmp_path.iterdir()} == {"live", "next", recent.name}
    assert (tmp_path / "live").read_text() == "whole"
