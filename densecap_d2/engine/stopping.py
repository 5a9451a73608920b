"""Saving a checkpoint before training stops for Ctrl-C or SIGTERM."""

import logging
import signal
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoint import Checkpointer

logger = logging.getLogger(__name__)


class SaveBeforeStopping(HookBase):
    """Holds Ctrl-C and SIGTERM back until a step has ended and is saved, and then lets them act.

    Every process needs this hook, after the periodic checkpointer and before the evaluation, and
    must take its batches through `guard`. An evaluation lasts longer than a scheduler waits, so a
    checkpoint is saved before each, and signals act at once during it.
    """

    def __init__(self, eval_period: int) -> None:
        self._eval_period = eval_period
        self._is_holding = False
        self._handlers: dict[int, Any] = {}  # Those that this hook has replaced, by signal.
        self._received = 0  # The signal that is held back, if any.

    def before_step(self) -> None:
        if self._is_holding:
            return
        self._is_holding = True
        if threading.current_thread() is threading.main_thread():  # Only that one gets signals.
            for number in (signal.SIGINT, signal.SIGTERM):
                self._replace_handler(number, self._hold)

    def guard(self, batches: Iterable[list[dict]]) -> Iterator[list[dict]]:
        """Yield the batches, and stop training if any process has received a signal.

        The processes decide this between fetching a batch and computing with it. A signal often
        ends the loader's workers too, and one process must not fail to fetch while others go on.
        """
        source = iter(batches)
        while True:
            try:
                batch = [] if self._received else next(source)
            except Exception:
                if not self._received:
                    raise
                batch = []
            if self._is_holding and (number := max(comm.all_gather(self._received))):
                self._stop(number)
            yield batch

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done == self.trainer.max_iter:  # The final model has been saved.
            comm.synchronize()
            self._release()
        elif self._eval_period > 0 and done % self._eval_period == 0:
            self._save()
            self._release()

    def after_train(self) -> None:
        self._release()

    def _stop(self, number: int) -> None:
        self.trainer.iter -= 1  # The step that this batch was for has changed no weight.
        if self.trainer.iter >= self.trainer.start_iter:
            self._save()
            done = self.trainer.iter + 1
            logger.warning("Stopping after %d steps, which are saved for resuming.", done)
        self._received = number
        self._release()
        raise KeyboardInterrupt  # The program's own handler has not ended it.

    def _save(self) -> None:
        checkpointer: Checkpointer = self.trainer.checkpointer
        checkpointer.save_step(self.trainer.iter)
        comm.synchronize()  # A launcher kills the other processes soon after the first one exits.

    def _hold(self, number: int, _: FrameType | None) -> None:
        is_second_ctrl_c = number == self._received == signal.SIGINT
        self._received = number
        if is_second_ctrl_c:
            self._release()
        elif signal.SIGCHLD not in self._handlers:
            # PyTorch's handler would raise in mid-step, when the signal ends a loader's worker.
            self._replace_handler(signal.SIGCHLD, lambda *_: None)

    def _replace_handler(self, number: int, handler: Any) -> None:
        # None stands for a handler that was not set from Python, and so could not be restored.
        if signal.getsignal(number) not in (signal.SIG_IGN, None):
            self._handlers[number] = signal.signal(number, handler)

    def _release(self) -> None:
        """Restore the earlier handlers, and pass them the signal that was held back."""
        self._is_holding = False
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        number, self._received = self._received, 0
        if number:
            signal.raise_signal(number)
