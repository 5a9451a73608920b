import logging
import multiprocessing
import os
import signal
import sys
from argparse import Namespace

import pytest
import torch
from helpers import run
from tqdm import tqdm

from densecap_d2.cli import execute
from densecap_d2.errors import DenseCapError

HOSTILE, SPELT_OUT = "é\x1b[2J\x9b\r\u202e\udce9", r"é\x1b[2J\x9b\r\u202e\udce9"


def stop_of(command):
    with pytest.raises(SystemExit) as stop:
        execute(lambda _: command(), Namespace(imports=[]))
    return stop.value.code


def test_escape_codes_reach_the_terminal_by_no_road(capsys):
    def command():
        print(HOSTILE)
        print(f"\x1b[33m{HOSTILE}\x1b[0m", file=sys.stderr)
        logging.getLogger("densecap_d2.any").warning("%s", HOSTILE)
        raise DenseCapError(HOSTILE)

    assert stop_of(command) == f"error: {SPELT_OUT}"
    assert capsys.readouterr() == (f"{SPELT_OUT}\n", f"{SPELT_OUT}\n" * 2)
    with pytest.raises(SystemExit):
        run("predict", "1.jpg", f"--{HOSTILE}")
    assert SPELT_OUT in capsys.readouterr().err


def test_progress_bars_still_move_the_cursor(capsys):
    execute(lambda _: list(tqdm(range(2), position=1)), Namespace(imports=[]))
    bars = capsys.readouterr().err
    assert "\r" in bars and "\x1b[A" in bars and "\\" not in bars


@pytest.mark.parametrize("length", [1, 100_000])
def test_a_closed_pipe_ends_quietly(length, monkeypatch, capsys):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert stop_of(lambda: print("x" * length)) == 141
    assert capsys.readouterr().err == ""


@pytest.mark.skipif(sys.platform != "linux", reason="no /dev/full")
def test_a_full_disk_is_one_line(monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stdout", full)
        assert stop_of(lambda: print("x")) == (
            "error: standard output: No space left on device. Free some space, or write elsewhere."
        )


def test_sigterm_stops_like_ctrl_c_and_a_second_one_spares_the_saving():
    earlier, saved = signal.getsignal(signal.SIGTERM), []

    def command():
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            signal.raise_signal(signal.SIGTERM)
            saved.append(True)
            raise

    assert stop_of(command) == 143 and saved
    assert signal.getsignal(signal.SIGTERM) == earlier
    assert stop_of(lambda: signal.default_int_handler(signal.SIGINT, None)) == 130


def test_sigterm_still_ends_a_forked_process():
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=signal.raise_signal, args=[signal.SIGTERM])
    execute(lambda _: (child.start(), child.join()), Namespace(imports=[]))
    assert child.exitcode == -signal.SIGTERM


def test_a_missing_package_is_named():
    assert "No module named 'absent'. Install" in stop_of(lambda: __import__("absent"))


def test_pytorch_out_of_memory_is_one_line_and_its_other_errors_are_not_hidden():
    assert "Out of memory" in stop_of(lambda: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RuntimeError, match="negative"):
        stop_of(lambda: torch.empty(-1))


def test_overrides_may_stand_on_both_sides_of_an_option(monkeypatch, capsys):
    monkeypatch.setattr("densecap_d2.cli.finetune.run", lambda args: print(*args.opts))
    run("finetune", "data", "SEED", 1, "--output", "out", "SOLVER.UNFREEZE_TRUNK_AT", -1)
    assert capsys.readouterr().out == "SEED 1 SOLVER.UNFREEZE_TRUNK_AT -1\n"
    for command, unknown in [("finetune", "--speed"), ("export", "more")]:
        with pytest.raises(SystemExit, match="2"):
            run(command, "data", "--output", "out", unknown)
        assert f"unrecognized arguments: {unknown}" in capsys.readouterr().err
