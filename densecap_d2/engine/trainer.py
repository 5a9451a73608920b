"""Detectron2's trainer, set up for dense captioning."""

import copy
import logging
import weakref
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import (
    MetadataCatalog,
    build_detection_test_loader,
    build_detection_train_loader,
)
from detectron2.engine import (
    AMPTrainer,
    DefaultTrainer,
    EvalHook,
    HookBase,
    SimpleTrainer,
    TrainerBase,
)
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.logger import setup_logger
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..architectures import build_model
from ..checkpoint import Checkpointer, ModelFile
from ..checkpoint.design import design_difference
from ..checkpoint.model_file import vocabulary_in
from ..checkpoint.warm_start import initialise, submodules
from ..config import Kind, keys_of
from ..data.mapper import DenseCapMapper
from ..errors import DenseCapError, first_line, system_message
from ..evaluation.evaluator import DenseCapEvaluator
from ..everyday.assembly import refuse_untrainable
from ..io.files import digest
from ..modeling import CaptioningRCNN
from ..modeling.backbones.feature_cache import with_fingerprint
from ..settings.choices import check_choices
from ..settings.migration import upgrade_config, upgrade_search_threshold
from ..settings.origin import users_keys
from ..settings.reading import check_device
from ..settings.usage import Usage, note_idle
from .batches import Batches
from .datasets import build_vocabulary, check_datasets, report_scored, training_images, with_objects
from .evaluating import as_evaluated, build_evaluator
from .hooks import KeepBest, KeepStatistics, Stages, TrainingState
from .pictures import ShowPictures
from .resuming import (
    DataRecord,
    check_changes,
    describe_data,
    differences,
    is_same_run,
    scaled_as,
)
from .scaling import rescale_steps, scale_to, warn_of_late_stages
from .solver import build_optimizer, build_schedule, change_solver, needs_loss_scaling
from .stopping import SaveBeforeStopping

logger = logging.getLogger(__name__)


class DenseCapTrainer(DefaultTrainer):
    """A `DefaultTrainer` for dense captioning: build it, call `resume_or_load`, then `train`."""

    _hooks: list[HookBase]

    def __init__(self, cfg: CfgNode, set_keys: Iterable[str] | None = None) -> None:
        """Check the data, and build the vocabulary, the model and the optimiser.

        Args:
            cfg: the config, with DATASETS.TRAIN.
            set_keys: the keys to warn of if they have no effect. The default is those that
                differ from the nearest shipped config.
        """
        # DefaultTrainer's own constructor cannot wrap a model for several CPU processes.
        TrainerBase.__init__(self)
        for name in ("detectron2", "densecap_d2"):
            if not logging.getLogger(name).isEnabledFor(logging.INFO):
                setup_logger(name=name, distributed_rank=comm.get_rank()).setLevel(logging.INFO)
        # Detectron2's `merge_from_file` upgrades nothing.
        upgrade_search_threshold(cfg := cfg.clone())
        upgrade_config(cfg)
        set_keys = users_keys(cfg) if set_keys is None else set_keys
        self._unscaled_cfg = cfg.clone()
        cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        warn_of_late_stages(self._unscaled_cfg)
        self._usage = Usage(cfg, set_keys if comm.is_main_process() else ())
        self.cfg = cfg = self._usage.cfg
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.check_datasets()
        self.bare_model = model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        for name in cfg.DATASETS.TEST:  # Fail now, not after training, if evaluation cannot run.
            self.build_evaluator(cfg, name)
            with_objects(cfg, name)
            report_scored(cfg, name)
        # Warn before building the loader, which may first spend hours detecting objects.
        self._usage.warn_of_unused(
            model,
            "MODEL.* SOLVER.* TEST.*",
            keys_of(Kind.AT_START | Kind.READ_LATE | Kind.READ_BY_COMMAND),
        )
        loop = AMPTrainer if needs_loss_scaling(cfg, model.device) else SimpleTrainer
        self._batches = Batches(partial(self.build_train_loader, cfg))
        self._stopping = SaveBeforeStopping(cfg.TEST.EVAL_PERIOD)
        self._trainer = loop(_distributed(model), self._stopping.guard(self._batches), optimizer)
        self._data = self.describe_data()
        self.checkpointer = Checkpointer(cfg, model, self._data, trainer=weakref.proxy(self))
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from OUTPUT_DIR's last checkpoint, or start from MODEL.WEIGHTS or ImageNet."""
        if file := self._checkpoint_to_resume() if resume else None:
            self._resume(file)
        else:
            initialise(self.cfg, self.bare_model)
            self.checkpointer.start_anew()
        # The cache is keyed by the trunk's weights, so it is set up after they are loaded.
        if folder := self.cfg.SOLVER.FEATURE_CACHE:
            trunk = self.bare_model.trunk
            if any(parameter.requires_grad for parameter in trunk.parameters()):
                raise DenseCapError(
                    "SOLVER.FEATURE_CACHE needs a trunk that never trains. "
                    'Set SOLVER.UNFREEZE_TRUNK_AT to -1, or the cache to "".'
                )
            self.bare_model.use_feature_cache(Path(folder))
        self._batches.open()
        read_elsewhere = Kind.READ_BY_COMMAND | Kind.AT_START if file else Kind.READ_BY_COMMAND
        self._usage.warn_of_unused(self.bare_model, but=keys_of(read_elsewhere))

    def before_train(self) -> None:
        self._batches.open()  # Now, while Ctrl-C still acts at once.
        super().before_train()

    def run_step(self) -> None:
        try:
            super().run_step()
        except FloatingPointError as error:
            raise DenseCapError(
                f"Training diverged at step {self.iter}: the loss is no longer finite. Lower "
                "SOLVER.BASE_LR or tighten SOLVER.CLIP_GRADIENTS, and start again. Earlier "
                f"checkpoints in {self.cfg.OUTPUT_DIR} are untouched."
            ) from error
        except OSError as error:  # A checkpoint is saved here if the run is told to stop.
            raise DenseCapError(system_message(error)) from error

    def after_step(self) -> None:
        try:
            super().after_step()
        except OSError as error:  # Detectron2's loop would print its traceback.
            raise DenseCapError(system_message(error)) from error

    def after_train(self) -> None:
        if self.iter < self.max_iter:  # Detectron2 would evaluate a run that its last step stopped.
            self._hooks = [hook for hook in self._hooks if not isinstance(hook, EvalHook)]
        super().after_train()

    def state_dict(self) -> dict[str, Any]:
        # Detectron2 0.6 leaves out the inner loop, and with it the optimiser.
        return {**TrainerBase.state_dict(self), "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state)
        loop = dict(state["_trainer"])
        if isinstance(self._trainer, AMPTrainer) and not loop.get("grad_scaler"):
            # The checkpoint was saved without loss scaling.
            loop["grad_scaler"] = self._trainer.grad_scaler.state_dict()
        self._trainer.load_state_dict(loop)

    def build_hooks(self) -> list[HookBase | None]:
        solver, tests = self.cfg.SOLVER, self.cfg.DATASETS.TEST
        trunk = self.bare_model.trunk
        frozen = submodules(self.bare_model, "SOLVER.FROZEN_MODULES", solver.FROZEN_MODULES)
        hooks = [
            Stages(trunk, solver.UNFREEZE_TRUNK_AT, solver.RESTARTS),
            KeepStatistics(frozen),
            TrainingState(self.bare_model),
            *super().build_hooks(),
        ]
        evaluation = next(i for i, hook in enumerate(hooks) if isinstance(hook, EvalHook))
        hooks.insert(evaluation, self._stopping)
        # A model is never picked on the test split.
        validation = [name for name in tests if MetadataCatalog.get(name).get("split") != "test"]
        if comm.is_main_process():
            hooks.insert(-1, ShowPictures(self.cfg, self.bare_model))  # Before the writers.
            prefix = f"{validation[0]}/" if len(tests) > 1 and validation else ""
            metric = f"{prefix}densecap/mAP" if validation else ""
            judged_on = digest(describe_data(validation[:1])["digest"], self.cfg.TEST.PROTOCOL)
            hooks.append(KeepBest(self.checkpointer, metric, judged_on))
        return hooks

    @classmethod
    def build_vocabulary(cls, cfg: CfgNode) -> Any:
        return build_vocabulary(cfg)

    @classmethod
    def build_model(cls, cfg: CfgNode) -> CaptioningRCNN:
        refuse_untrainable(cfg)
        check_device(cfg)
        model = build_model(cfg, cls.build_vocabulary(cfg))
        frozen = submodules(model, "SOLVER.FROZEN_MODULES", cfg.SOLVER.FROZEN_MODULES)
        if not list(model.trunk.parameters()):
            note_idle(cfg, "SOLVER.UNFREEZE_TRUNK_AT", "on this backbone, whose trunk never trains")
        elif cfg.SOLVER.UNFREEZE_TRUNK_AT < 0:
            note_idle(cfg, "MODEL.BACKBONE.FREEZE_AT", "while SOLVER.UNFREEZE_TRUNK_AT is -1")
            frozen.append(model.trunk)
        if model.device.type != "cuda":
            note_idle(cfg, "SOLVER.AMP.ENABLED", "without a GPU")
        for module in frozen:
            module.requires_grad_(False)
        logger.debug("Model:\n%s", model)
        return model

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: CaptioningRCNN) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
        return build_schedule(cfg, optimizer)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable:
        check_choices(cfg, "DATALOADER.")
        mapper: Any = DenseCapMapper(cfg, is_train=True)
        if cfg.SOLVER.FEATURE_CACHE:
            mapper = partial(with_fingerprint, mapper)
        return build_detection_train_loader(cfg, dataset=training_images(cfg), mapper=mapper)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable:
        return build_detection_test_loader(
            with_objects(cfg, dataset_name),
            mapper=DenseCapMapper(cfg, is_train=False),
            num_workers=cfg.DATALOADER.NUM_WORKERS,
        )

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DenseCapEvaluator:
        return build_evaluator(cfg, dataset_name)

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module, evaluators: Any = None) -> dict:
        with as_evaluated(cfg, model) as evaluated:
            return super().test(cfg, evaluated, evaluators)

    @staticmethod
    def auto_scale_workers(cfg: CfgNode, num_workers: int) -> CfgNode:
        """Return the config with its batch, rate and schedule fitted to this many processes."""
        scaled = scale_to(cfg, num_workers)
        if changed := differences(scaled, cfg).values():
            logger.info("Scaled to %d processes: %s.", num_workers, "; ".join(changed))
        return scaled

    def check_datasets(self) -> None:
        """Check the datasets that the user registered with Detectron2 directly."""
        check_datasets([*self.cfg.DATASETS.TRAIN, *self.cfg.DATASETS.TEST])

    def describe_data(self) -> DataRecord:
        """Return hashes of the training data, to compare with a checkpoint's on resuming."""
        return describe_data(self.cfg.DATASETS.TRAIN)

    def _checkpoint_to_resume(self) -> ModelFile | None:
        if not self.checkpointer.has_checkpoint():
            return None
        file = ModelFile.read(Path(self.checkpointer.get_checkpoint_file()))
        cfg = scaled_as(self._unscaled_cfg, file)
        if self.checkpointer.started_anew() and not is_same_run(cfg, self._data, file):
            logger.warning("%s is of an earlier run, so this one starts at step 0.", file.path)
            return None
        return file

    def _resume(self, file: ModelFile) -> None:
        cfg = scaled_as(self._unscaled_cfg, file)
        is_rescaled = cfg.SOLVER.IMS_PER_BATCH != self.cfg.SOLVER.IMS_PER_BATCH
        try:
            if "trainer" not in file.contents:
                raise ValueError("it is no checkpoint")
            if difference := design_difference(self.cfg, file):
                raise ValueError(difference)
            if file.vocabulary != vocabulary_in(self.bare_model.state_dict()):
                raise ValueError("it has another vocabulary than these data give")
            changed = check_changes(cfg, self._data, file)
            self.bare_model.load_state_dict(file.state)
            state = copy.deepcopy(file.contents["trainer"])
            state["iteration"] = rescale_steps(state["iteration"] + 1, cfg, self.cfg) - 1
            if is_rescaled or any(key.startswith("SOLVER.") for key in changed):
                earlier = self.build_optimizer(file.config(), self.bare_model)
                change_solver(state, earlier, self.optimizer, self.scheduler)
            self.load_state_dict(state)
        except (KeyError, RuntimeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise DenseCapError(
                f"Cannot resume from {file.path}: {cause}. Use the config and data of that run, "
                "or start from it with MODEL.WEIGHTS and a new OUTPUT_DIR."
            ) from error
        self.start_iter = self.iter + 1
        self.checkpointer.continue_run(file)
        if cfg.SEED >= 0:  # Otherwise every resumed run would begin with the same images.
            seed_all_rng(cfg.SEED + self.start_iter * comm.get_world_size() + comm.get_rank())
        logger.info("Resuming from %s, at step %d of %d", file.path, self.start_iter, self.max_iter)
        if changed:
            logger.warning(
                "These changes apply from step %d on: %s.",
                self.start_iter,
                "; ".join(changed.values()),
            )


def _distributed(model: CaptioningRCNN) -> nn.Module:
    if comm.get_world_size() == 1:
        return model
    return DistributedDataParallel(
        model,
        device_ids=[torch.cuda.current_device()] if model.device.type == "cuda" else None,
        broadcast_buffers=False,
        find_unused_parameters=True,  # The trunk gets no gradients while it is frozen.
    )
