"""The fine-tuning trainer, which keeps the model's vocabulary and running statistics."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils.events import EventWriter, JSONWriter
from tqdm import tqdm

from ..checkpoint import ModelFile
from ..engine.hooks import KeepStatistics
from ..engine.pictures import ShowPictures
from ..engine.resuming import DataRecord
from ..engine.trainer import DenseCapTrainer


class FineTuner(DenseCapTrainer):
    def __init__(self, cfg: CfgNode, data: DataRecord, set_keys: Iterable[str] = ()) -> None:
        """`data` identifies the labels and the starting model, to tell if a run can resume."""
        self._given_data = data
        super().__init__(cfg, set_keys)

    def resume_or_start(self) -> None:
        """Resume from the last checkpoint if its config and data match, or else start a new run."""
        self.checkpointer.start_anew()
        self.resume_or_load(resume=True)

    def train(self) -> None:
        """Train, and then delete the numbered checkpoints, which served only for resuming."""
        super().train()
        self.checkpointer.delete_numbered()

    def check_datasets(self) -> None:
        """Do nothing, since `finetune` takes its images from a prepared dataset."""

    def describe_data(self) -> DataRecord:
        return self._given_data

    @classmethod
    def build_vocabulary(cls, cfg: CfgNode) -> Any:
        """Return the starting model's vocabulary, with the training data's new words appended.

        A vocabulary that has no word list is returned unchanged.
        """
        old = ModelFile.named_by(cfg).vocabulary_for(cfg.MODEL.DENSECAP.DECODER.NAME)
        if not isinstance(old, dict) or "words" not in old:
            return old
        new = super().build_vocabulary(cfg)
        return new | {"words": list(dict.fromkeys([*old["words"], *new["words"]]))}

    def build_hooks(self) -> list[HookBase | None]:
        usual = [hook for hook in super().build_hooks() if not isinstance(hook, ShowPictures)]
        # Freeze all running means. They would drift towards the user's few kinds of pictures, and
        # subtracting them would then remove the very features that identify those kinds.
        return [KeepStatistics(self.bare_model.children()), _Progress(), *usual]

    def build_writers(self) -> list[EventWriter]:
        return [JSONWriter(str(Path(self.cfg.OUTPUT_DIR, "metrics.json")))]


class _Progress(HookBase):
    def before_train(self) -> None:
        steps = {"initial": self.trainer.start_iter, "total": self.trainer.max_iter}
        self._bar = tqdm(desc="Learning", unit=" steps", mininterval=1, **steps)

    def after_step(self) -> None:
        loss = self.trainer.storage.history("total_loss").median(20)
        self._bar.set_postfix_str(f"loss {loss:.2f}", refresh=False)
        self._bar.update()

    def after_train(self) -> None:
        self._bar.close()
