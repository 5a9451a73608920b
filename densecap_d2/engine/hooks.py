"""What the trainer does between steps, besides Detectron2's usual."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from detectron2.engine import HookBase
from torch import nn

from ..checkpoint import BEST, ModelFile, save_model

logger = logging.getLogger(__name__)


class Stages(HookBase):
    """Keeps the trunk frozen until its step, and clears momentum at each restart.

    The trunk is trainable while the optimiser and DDP are built, since both would leave out frozen
    parameters for good. What is frozen follows from the step alone, so resuming needs no state.
    """

    def __init__(self, trunk: nn.Module, unfreeze_at: int, restarts: Sequence[int]) -> None:
        self._parameters = [p for p in trunk.parameters() if p.requires_grad]
        self._unfreeze_at = unfreeze_at
        self._restarts = restarts

    def before_step(self) -> None:
        step = self.trainer.iter
        if step in (self.trainer.start_iter, self._unfreeze_at):
            for parameter in self._parameters:
                parameter.requires_grad_(step >= self._unfreeze_at)
        if 0 < step == self._unfreeze_at:
            logger.info("The trunk trains from step %d on.", step)
        if step in self._restarts:
            self.trainer.optimizer.state.clear()


class KeepBest(HookBase):
    """Saves the model with the best `metric` so far, and remembers that value on resuming."""

    def __init__(self, model: nn.Module, metric: str) -> None:
        self._model = model
        self._metric = metric
        self._best = -math.inf

    def before_train(self) -> None:
        self._path = Path(self.trainer.cfg.OUTPUT_DIR, BEST)
        if self.trainer.start_iter > 0 and self._path.exists():
            self._best = ModelFile.read(self._path).contents.get("mAP", -math.inf)
        elif self._path.exists():  # From an earlier run: it must not pass for this one's best.
            self._path.replace(self._path.with_name("earlier_" + BEST))

    def after_step(self) -> None:
        value, _ = self.trainer.storage.latest().get(self._metric, (-math.inf, None))
        if value > self._best:
            self._best = value
            logger.info("Saving %s, with mAP %.2f", self._path, value)
            save_model(self._path, self._model.state_dict(), self.trainer.cfg, mAP=float(value))

    def after_train(self) -> None:
        self.after_step()
