"""Training hooks that unfreeze the backbone, freeze running statistics and save the best model."""

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

from detectron2.engine import HookBase
from torch import nn

from ..checkpoint import BEST, Checkpointer, ModelFile
from ..checkpoint.model_file import State
from ..modeling import CaptioningRCNN

logger = logging.getLogger(__name__)


class Stages(HookBase):
    """Freezes the trunk until step `unfreeze_at`, and clears the optimiser's state at `restarts`.

    The trunk is the pretrained part of the backbone. It must be trainable while the optimiser and
    DDP are built, since both would leave out frozen parameters for good. Whether it is frozen
    depends only on the step, so this hook has no state to resume.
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


class KeepStatistics(HookBase):
    """Freezes running statistics, such as batch norm's, in these modules and their submodules."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._parts = [
            part
            for module in modules
            for part in module.modules()
            if any(buffer.is_floating_point() for buffer in part.buffers(recurse=False))
        ]

    def before_step(self) -> None:
        for part in self._parts:
            part.training = False  # Not `eval()`, which would turn off its dropout too.


class TrainingState(HookBase):
    """Keeps in each checkpoint what the model needs to go on training, besides its weights."""

    def __init__(self, model: CaptioningRCNN) -> None:
        self._model = model

    def state_dict(self) -> State:
        return self._model.training_state()

    def load_state_dict(self, state: State) -> None:
        self._model.load_training_state(state)


class KeepBest(HookBase):
    """Saves model_best.pth whenever `metric` reaches a new high, also across a resumed run.

    `judged_on` is a hash of the validation data and the protocol. On resuming, the saved best value
    is ignored if it has another hash.
    """

    def __init__(self, checkpointer: Checkpointer, metric: str, judged_on: str) -> None:
        self._checkpointer = checkpointer
        self._metric = metric
        self._judged_on = judged_on
        self._best = -math.inf

    def before_train(self) -> None:
        path = Path(self._checkpointer.save_dir, BEST)
        if self.trainer.start_iter > 0 and path.exists():
            saved = ModelFile.read(path).contents
            if saved.get("judged_on", self._judged_on) == self._judged_on:
                self._best = saved.get("mAP", -math.inf)

    def after_step(self) -> None:
        value, _ = self.trainer.storage.latest().get(self._metric, (-math.inf, None))
        if value > self._best:
            self._best = value
            self._checkpointer.save_best(float(value), judged_on=self._judged_on)

    def after_train(self) -> None:
        self.after_step()
