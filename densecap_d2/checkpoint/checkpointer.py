"""Saving checkpoints and the best model in a run's output folder."""

import logging
import os
import re
from itertools import count
from pathlib import Path
from typing import Any

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from torch import nn

from ..io.files import Publish, atomic_write, drafting
from ..io.overwriting import publish
from .locations import BEST, FINAL, LAST, STARTED_ANEW
from .model_file import ModelFile, save_model

logger = logging.getLogger(__name__)

_NUMBERED = re.compile(r"model_\d{7,}\.pth")


class Checkpointer(DetectionCheckpointer):
    """Writes model files atomically, and never overwrites another run's model.

    A new run leaves the folder's models in place until it first saves one of its own. It then
    renames them to earlier_model_*.pth. Of its own numbered checkpoints, a run keeps the latest
    SOLVER.CHECKPOINTS_KEPT.
    """

    def __init__(
        self, cfg: CfgNode, model: nn.Module, data: Any = None, **checkpointables: Any
    ) -> None:
        """`data` describes the training data, and is saved in each checkpoint."""
        super().__init__(model, cfg.OUTPUT_DIR, **checkpointables)
        self.cfg, self._data = cfg, data
        self._folder = Path(cfg.OUTPUT_DIR)
        self._kept = cfg.SOLVER.CHECKPOINTS_KEPT
        # The names of this run's numbered checkpoints, oldest first. Each checkpoint stores them,
        # so that a resumed run can tell its own files from any others.
        self._numbered: list[str] = []
        self._last_saved = ""

    def start_anew(self) -> None:
        """Mark any models in the folder as an earlier run's, by creating a marker file."""
        if self.save_to_disk and (self.has_checkpoint() or any(self._folder.glob("model_*.pth"))):
            (self._folder / STARTED_ANEW).touch()

    def continue_run(self, checkpoint: ModelFile) -> None:
        """Mark the models in the folder as this run's, which resumes from `checkpoint`."""
        self._numbered = list(filter(_NUMBERED.fullmatch, checkpoint.contents.get("numbered", ())))
        if self.save_to_disk:
            (self._folder / STARTED_ANEW).unlink(missing_ok=True)

    def started_anew(self) -> bool:
        """Tell whether a new run has started in the folder and has not yet saved a model."""
        return (self._folder / STARTED_ANEW).exists()

    def save(self, name: str, **more: Any) -> None:
        if not self.save_to_disk:
            return
        path = self._folder / f"{name}.pth"
        logger.info("Saving %s", path)
        states = {key: part.state_dict() for key, part in self.checkpointables.items()}
        numbered = [other for other in self._numbered if other != path.name]
        numbered += [path.name] if _NUMBERED.fullmatch(path.name) else []
        self._write(path, data=self._data, numbered=numbered, **states, **more)
        with atomic_write(self._folder / LAST) as file:
            file.write(path.name.encode())
        self._numbered, self._last_saved = numbered, name
        if self._kept > 0:
            self.delete_numbered(but_last=self._kept)

    def save_step(self, step: int) -> None:
        """Save the numbered checkpoint of the step that has just ended, unless that is done."""
        if (name := f"model_{step:07d}") != self._last_saved:
            self.save(name, iteration=step)

    def delete_numbered(self, but_last: int = 0) -> None:
        """Delete this run's numbered checkpoints, except for the latest `but_last`."""
        while len(self._numbered) > but_last:
            (self._folder / self._numbered.pop(0)).unlink(missing_ok=True)

    def save_best(self, mean_ap: float, **more: Any) -> None:
        logger.info("Saving %s, with mAP %.2f", self._folder / BEST, mean_ap)
        self._write(self._folder / BEST, mAP=mean_ap, **more)

    def _write(self, path: Path, **more: Any) -> None:
        # `publish` renames a file of the user's instead of overwriting it.
        move: Publish = os.replace if path.name in (BEST, FINAL) else publish
        if not self.started_anew():
            with drafting(path, move) as draft:
                save_model(draft, self.model.state_dict(), self.cfg, **more)
            return
        # Save under a temporary name first, so that a full disk leaves the earlier models in place.
        first = path.with_name(".first_model")
        save_model(first, self.model.state_dict(), self.cfg, **more)
        self._move_earlier_models()
        move(first, path)

    def _move_earlier_models(self) -> None:
        """Rename the earlier run's models, and the one that this run began from."""
        last = Path(self.get_checkpoint_file()).name
        start = Path(self.cfg.MODEL.WEIGHTS).resolve()
        files = [
            file
            for file in sorted(self._folder.glob("model_*.pth"))
            if file.name in (BEST, FINAL, last)
            or _NUMBERED.fullmatch(file.name)
            or file.resolve() == start
        ]
        prefixes = (f"earlier_{n}_" if n > 1 else "earlier_" for n in count(1))
        prefix = next(p for p in prefixes if not any(self._folder.glob(f"{p}model_*.pth")))
        (self._folder / LAST).unlink(missing_ok=True)
        for file in files:
            kept = file.rename(file.with_name(prefix + file.name))
            logger.info("An earlier run's %s is now %s", file.name, kept)
        (self._folder / STARTED_ANEW).unlink()
