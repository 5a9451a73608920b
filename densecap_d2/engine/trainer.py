"""Detectron2's trainer, set up for dense captioning."""

import copy
import logging
import warnings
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
from detectron2.engine import AMPTrainer, DefaultTrainer, HookBase, SimpleTrainer, TrainerBase
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..checkpoint import Checkpointer, ModelFile
from ..checkpoint.design import design_difference
from ..checkpoint.model_file import WORDS_KEY
from ..checkpoint.warm_start import initialise, submodules
from ..data.mapper import DenseCapMapper
from ..errors import DenseCapError, first_line, registered, system_message
from ..evaluation.evaluator import DenseCapEvaluator
from ..io.files import digest
from ..modeling import DenseCapRCNN
from ..modeling.backbones.feature_cache import with_fingerprint
from ..settings.choices import check_choices
from ..settings.origin import users_keys
from ..settings.reading import check_device
from ..settings.usage import Usage, note_idle
from .datasets import build_vocabulary, report_scored, training_images, with_objects
from .hooks import KeepBest, KeepStatistics, Stages
from .pictures import ShowPictures
from .resuming import AT_THE_START, DataRecord, check_changes, describe_data, is_same_run
from .solver import build_optimizer, build_schedule, needs_loss_scaling

logger = logging.getLogger(__name__)

# The keys under MODEL, SOLVER and TEST that are not read until the data loader is built, and so
# must not be reported as unused before then.
_READ_LATE = """
    MODEL.WEIGHTS  MODEL.BACKBONE.*WEIGHTS  SOLVER.FRESH_MODULES  SOLVER.FEATURE_CACHE
    TEST.EVAL_PERIOD  TEST.PRECISE_BN.*  TEST.PROTOCOL  TEST.TRUE_BOXES
"""
# The keys that are read before the trainer is built, or after it has trained.
_READ_OUTSIDE = "SEED  CUDNN_BENCHMARK  SOLVER.REFERENCE_WORLD_SIZE  TEST.EXPECTED_RESULTS"


class DenseCapTrainer(DefaultTrainer):
    """A `DefaultTrainer` for dense captioning: build it, call `resume_or_load`, then `train`."""

    def __init__(self, cfg: CfgNode, set_keys: Iterable[str] | None = None) -> None:
        """Build the vocabulary, the model, the optimiser and the data loader.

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
        set_keys = users_keys(cfg) if set_keys is None else set_keys
        cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        self._usage = Usage(cfg, set_keys if comm.is_main_process() else ())
        self.cfg = cfg = self._usage.cfg
        self.max_iter = cfg.SOLVER.MAX_ITER
        for key in ("MAX_ITER", "CHECKPOINT_PERIOD", "IMS_PER_BATCH"):
            if cfg.SOLVER[key] < 1:
                raise DenseCapError(f"SOLVER.{key} is {cfg.SOLVER[key]}. Make it 1 or more.")
        if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
            raise DenseCapError(
                f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}. "
                f"Make it a multiple of the number of processes, {comm.get_world_size()}."
            )
        self.bare_model = model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        for name in cfg.DATASETS.TEST:  # Fail now, not after training, if evaluation cannot run.
            self.build_evaluator(cfg, name)
            with_objects(cfg, name)
            report_scored(cfg, name)
        # Warn before building the loader, which may first spend hours detecting objects.
        self._usage.warn_of_unused(
            model, "MODEL.* SOLVER.* TEST.*", f"{_READ_LATE} {_READ_OUTSIDE}"
        )
        loop = AMPTrainer if needs_loss_scaling(cfg, model.device) else SimpleTrainer
        self._trainer = loop(_distributed(model), self.build_train_loader(cfg), optimizer)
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
        read_before = AT_THE_START if file else ()
        self._usage.warn_of_unused(self.bare_model, but=" ".join([_READ_OUTSIDE, *read_before]))

    def run_step(self) -> None:
        try:
            super().run_step()
        except FloatingPointError as error:
            raise DenseCapError(
                f"Training diverged at step {self.iter}: the loss is no longer finite. Lower "
                "SOLVER.BASE_LR or tighten SOLVER.CLIP_GRADIENTS, and start again. Earlier "
                f"checkpoints in {self.cfg.OUTPUT_DIR} are untouched."
            ) from error

    def after_step(self) -> None:
        try:
            super().after_step()
        except OSError as error:  # Detectron2's loop would print its traceback.
            raise DenseCapError(system_message(error)) from error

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
            *super().build_hooks(),
        ]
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
    def build_model(cls, cfg: CfgNode) -> DenseCapRCNN:
        check_device(cfg)
        architecture = registered(
            "MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY
        )
        model = architecture(cfg, vocabulary=cls.build_vocabulary(cfg)).to(cfg.MODEL.DEVICE)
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
    def build_optimizer(cls, cfg: CfgNode, model: DenseCapRCNN) -> torch.optim.Optimizer:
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
        settings = {
            "proposals": cfg.MODEL.RPN.POST_NMS_TOPK_TEST,
            "proposal NMS": cfg.MODEL.RPN.NMS_THRESH,
            "final NMS": cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
        }
        true_boxes = cfg.TEST.TRUE_BOXES
        return _PatientEvaluator(
            dataset_name,
            cfg.TEST.PROTOCOL,
            evaluation_folder(cfg, dataset_name),
            settings={} if true_boxes else settings,
            true_boxes=true_boxes,
        )

    @classmethod
    def test(cls, cfg: CfgNode, model: nn.Module, evaluators: Any = None) -> dict:
        if isinstance(model, DistributedDataParallel):
            # Unwrap DDP: the ranks have different numbers of images, so they must not synchronise.
            model = model.module
            for buffer in model.buffers():  # Evaluate with rank 0's buffers, which get saved.
                torch.distributed.broadcast(buffer, 0)
        return super().test(cfg, _OnTrueBoxes(model) if cfg.TEST.TRUE_BOXES else model, evaluators)

    def describe_data(self) -> DataRecord:
        """Return hashes of the training data, to compare with a checkpoint's on resuming."""
        return describe_data(self.cfg.DATASETS.TRAIN)

    def _checkpoint_to_resume(self) -> ModelFile | None:
        if not self.checkpointer.has_checkpoint():
            return None
        file = ModelFile.read(Path(self.checkpointer.get_checkpoint_file()))
        if self.checkpointer.started_anew() and not is_same_run(self.cfg, self._data, file):
            logger.warning("%s is of an earlier run, so this one starts at step 0.", file.path)
            return None
        return file

    def _resume(self, file: ModelFile) -> None:
        try:
            if "trainer" not in file.contents:
                raise ValueError("it is no checkpoint")
            if difference := design_difference(self.cfg, file):
                raise ValueError(difference)
            if not file.state[WORDS_KEY].equal(self.bare_model.get_buffer(WORDS_KEY).cpu()):
                raise ValueError("it has another vocabulary than these data give")
            changed = check_changes(self.cfg, self._data, file)
            self.bare_model.load_state_dict(file.state)
            state = copy.deepcopy(file.contents["trainer"])
            if any(key.startswith("SOLVER.") for key in changed):
                self._apply_solver(state, file.config())
            self.load_state_dict(state)
        except (KeyError, RuntimeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise DenseCapError(
                f"Cannot resume from {file.path}: {cause}. Use the config and data of that run, "
                "or start from it with MODEL.WEIGHTS and a new OUTPUT_DIR."
            ) from error
        self.start_iter = self.iter + 1
        self.checkpointer.continue_run()
        logger.info("Resuming from %s", file.path)
        if changed:
            logger.warning(
                "These changes apply from step %d on: %s.",
                self.start_iter,
                "; ".join(changed.values()),
            )

    def _apply_solver(self, state: dict[str, Any], earlier_cfg: CfgNode) -> None:
        """Edit a checkpoint's trainer `state` in place, to use the current SOLVER settings.

        The optimiser's per-parameter state, such as momentum, is kept. `earlier_cfg` is the config
        that the checkpoint was saved with.
        """
        # Rebuild the earlier optimiser to load the state, since its parameter groups may differ.
        earlier = self.build_optimizer(earlier_cfg, self.bare_model)
        earlier.load_state_dict(state["_trainer"]["optimizer"])
        self.optimizer.state.update(earlier.state)
        self.scheduler.last_epoch = state["iteration"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch warns that the optimiser has not stepped yet.
            self.scheduler.step()
        state["_trainer"]["optimizer"] = self.optimizer.state_dict()
        state.setdefault("hooks", {})["LRScheduler"] = self.scheduler.state_dict()


def evaluation_folder(cfg: CfgNode, dataset_name: str) -> Path:
    return Path(cfg.OUTPUT_DIR, dataset_name + "_true_boxes" * cfg.TEST.TRUE_BOXES)


class _PatientEvaluator(DenseCapEvaluator):
    """Synchronises the ranks in the main process group, which has a long timeout, then evaluates.

    Rank 0 may still be scoring the previous dataset. Without this barrier, the other ranks would
    wait for it in the gloo group that Detectron2 gathers with, which times out after 30 minutes.
    """

    def evaluate(self) -> dict[str, dict[str, float]]:
        comm.synchronize()
        return super().evaluate()


class _OnTrueBoxes(nn.Module):
    """Makes a model caption each input's true boxes."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.training = model.training

    def forward(self, inputs: list[dict]) -> list[dict]:
        regions = [x["instances"] for x in inputs]
        given = [Instances(r.image_size, pred_boxes=r.gt_boxes) for r in regions]
        return self.model.inference(inputs, given)


def _distributed(model: DenseCapRCNN) -> nn.Module:
    if comm.get_world_size() == 1:
        return model
    return DistributedDataParallel(
        model,
        device_ids=[torch.cuda.current_device()] if model.device.type == "cuda" else None,
        broadcast_buffers=False,
        find_unused_parameters=True,  # The trunk gets no gradients while it is frozen.
    )
