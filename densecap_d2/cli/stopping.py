"""Making SIGTERM, with which Slurm, Docker and Kubernetes stop a job, act like Ctrl-C."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Terminated(KeyboardInterrupt):
    """Stands for SIGTERM. Code that keeps its work on Ctrl-C keeps it on this too."""


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Raise `Terminated` in the `with` block when the process first gets SIGTERM.

    Later ones are ignored, so that they do not cut short the saving of results: a scheduler and a
    launcher such as `torchrun` may each send one. A forked process still ends at once.
    """
    if threading.current_thread() is not threading.main_thread():  # Only that one gets signals.
        yield
        return
    command_pid, is_stopping = os.getpid(), False

    def stop(number: int, _: FrameType | None) -> None:
        nonlocal is_stopping
        if os.getpid() != command_pid:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        elif not is_stopping:
            is_stopping = True
            raise Terminated

    earlier = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
