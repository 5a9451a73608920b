"""Saving checkpoints and the best model in a run's output folder."""

import logging
import os
from itertools import count
from pathlib import Path
from typing import Any

from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from torch import nn

from ..io.files import Publish, atomic_write, drafting
from ..io.overwriting import publish
from .locations import BEST, FINAL, LAST, STARTED_ANEW
from .model_file import save_model

logger = logging.getLogger(__name__)


class Checkpointer(DetectionCheckpointer):
    """Writes model files atomically, and never overwrites another run's model.

    A new run leaves the folder's models in place until it first saves one of its own. It then
    renames the earlier run's best and latest models to earlier_model_*.pth.
    """

    def __init__(
        self, cfg: CfgNode, model: nn.Module, data: Any = None, **checkpointables: Any
    ) -> None:
        """`data` describes the training data, and is saved in each checkpoint."""
        super().__init__(model, cfg.OUTPUT_DIR, **checkpointables)
        self.cfg, self._data = cfg, data
        self._folder = Path(cfg.OUTPUT_DIR)

    def start_anew(self) -> None:
        """Mark any models in the folder as an earlier run's, by creating a marker file."""
        if self.save_to_disk and (self.has_checkpoint() or any(self._folder.glob("model_*.pth"))):
            (self._folder / STARTED_ANEW).touch()

    def continue_run(self) -> None:
        """Mark the models in the folder as this run's, by deleting the marker file."""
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
        self._write(path, data=self._data, **states, **more)
        with atomic_write(self._folder / LAST) as file:
            file.write(path.name.encode())

    def save_best(self, mean_ap: float, **more: Any) -> None:
        logger.info("Saving %s, with mAP %.2f", self._folder / BEST, mean_ap)
        self._write(self._folder / BEST, mAP=mean_ap, **more)

    def _write(self, path: Path, **more: Any) -> None:
        # `_move_earlier_models` leaves most numbered checkpoints in place. `publish` renames such a
        # file instead of overwriting it, unless this package wrote it and it is unchanged.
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
        """Rename the earlier run's best and last models, and the one that this run began from."""
        last = Path(self.get_checkpoint_file()).name
        start = Path(self.cfg.MODEL.WEIGHTS).resolve()
        files = [
            file
            for file in sorted(self._folder.glob("model_*.pth"))
            if file.name in (BEST, FINAL, last) or file.resolve() == start
        ]
        prefixes = (f"earlier_{n}_" if n > 1 else "earlier_" for n in count(1))
        prefix = next(p for p in prefixes if not any(self._folder.glob(f"{p}model_*.pth")))
        (self._folder / LAST).unlink(missing_ok=True)
        for file in files:
            kept = file.rename(file.with_name(prefix + file.name))
            logger.info("An earlier run's %s is now %s", file.name, kept)
        self.continue_run()
