"""Building the optimiser and the learning-rate schedule."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import (
    LRMultiplier,
    WarmupParamScheduler,
    build_lr_scheduler,
    get_default_optimizer_params,
)
from detectron2.solver.build import maybe_add_gradient_clipping, reduce_param_groups
from fvcore.common.param_scheduler import ParamScheduler
from torch import nn
from torch.optim import Optimizer

from ..errors import DenseCapError, choose
from ..modeling import CaptioningRCNN
from ..modeling.precision import has_bfloat16
from ..settings.choices import check_choices


def needs_loss_scaling(cfg: CfgNode, device: torch.device) -> bool:
    """Tell whether mixed precision is float16, as on older GPUs. bfloat16 needs no scaling."""
    return cfg.SOLVER.AMP.ENABLED and device.type == "cuda" and not has_bfloat16(device)


def build_optimizer(cfg: CfgNode, model: CaptioningRCNN) -> Optimizer:
    """Build SGD or AdamW, with the learning rates that the keys SOLVER.*_LR_FACTOR give each part.

    Gradients are clipped as SOLVER.CLIP_GRADIENTS says, where the type "full_model" clips the norm
    of all gradients together.
    """
    check_choices(cfg, "SOLVER.CLIP_GRADIENTS.")
    solver = cfg.SOLVER
    decoder = nn.ModuleList(model.decoding_modules)
    factors = {p: solver.TRUNK_LR_FACTOR for p in model.trunk.parameters() if p.requires_grad}
    factors |= dict.fromkeys(decoder.parameters(), solver.DECODER_LR_FACTOR)
    objectness = (p for name, p in model.named_parameters() if ".objectness_logits." in name)
    factors |= dict.fromkeys(objectness, solver.OBJECTNESS_LR_FACTOR)
    groups = []
    for group in get_default_optimizer_params(
        _in_stored_order(model),
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    ):
        groups += [
            {**group, "params": [p], "lr": group["lr"] * factors.get(p, 1)} for p in group["params"]
        ]

    optimizers: dict[str, Callable[[list, float], Optimizer]] = {
        "SGD": lambda groups, rate: torch.optim.SGD(
            groups, rate, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV
        ),
        # The fused kernel is much faster on a CPU. With loss scaling it would take over the
        # unscaling of gradients, which clipping needs done first.
        "AdamW": partial(torch.optim.AdamW, fused=not needs_loss_scaling(cfg, model.device)),
    }
    optimizer = choose("SOLVER.OPTIMIZER", solver.OPTIMIZER, optimizers)(
        reduce_param_groups(groups), solver.BASE_LR
    )
    clipping = solver.CLIP_GRADIENTS
    if not clipping.ENABLED:
        return optimizer
    limit = clipping.CLIP_VALUE
    norm = torch.inf if clipping.CLIP_TYPE == "value" else clipping.NORM_TYPE
    if clipping.CLIP_TYPE != "full_model":
        return maybe_add_gradient_clipping(cfg, optimizer)

    def clip(optimizer: Optimizer, *_: object) -> None:
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        torch.nn.utils.clip_grad_norm_(parameters, limit, norm)

    optimizer.register_step_pre_hook(clip)
    return optimizer


def _in_stored_order(model: CaptioningRCNN) -> nn.Module:
    """Return the model's modules in the order in which checkpoints list the optimiser's state."""
    encoding = [model.backbone, model.proposal_generator, model.encoder, model.scorer]
    return nn.ModuleList([*encoding, *model.decoding_modules, model])


class _Stages(ParamScheduler):
    """The rate falls by GAMMA at each of STEPS, and returns to its start at each of RESTARTS."""

    def __init__(self, solver: CfgNode) -> None:
        self.length, self.restarts = solver.MAX_ITER, solver.RESTARTS
        self.steps, self.gamma = solver.STEPS, solver.GAMMA

    def __call__(self, where: float) -> float:
        now = round(where * self.length)
        start = max((step for step in self.restarts if step <= now), default=-1)
        return self.gamma ** sum(start < step <= now for step in self.steps)


def build_schedule(cfg: CfgNode, optimizer: Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
    check_choices(cfg, "SOLVER.LR_SCHEDULER_NAME", "SOLVER.WARMUP_")
    solver = cfg.SOLVER
    if solver.LR_SCHEDULER_NAME != "WarmupMultiStepLR":
        if solver.RESTARTS:
            raise DenseCapError("SOLVER.RESTARTS needs SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR.")
        return build_lr_scheduler(cfg, optimizer)
    rate: ParamScheduler = _Stages(solver)
    if solver.WARMUP_ITERS:
        length = min(solver.WARMUP_ITERS / solver.MAX_ITER, 1.0)
        rate = WarmupParamScheduler(rate, solver.WARMUP_FACTOR, length, solver.WARMUP_METHOD)
    return LRMultiplier(optimizer, rate, solver.MAX_ITER)


def change_solver(
    state: dict[str, Any], earlier: Optimizer, optimizer: Optimizer, scheduler: Any
) -> None:
    """Edit a checkpoint's trainer `state` in place, to use this optimiser's and schedule's rates.

    Each parameter's own state, such as its momentum, is kept. It is read through `earlier`, an
    optimiser built from the checkpoint's config, since the parameter groups may differ.
    """
    earlier.load_state_dict(state["_trainer"]["optimizer"])
    optimizer.state.update(earlier.state)
    old, new = (each.param_groups[0].get("momentum", 0) for each in (earlier, optimizer))
    for kept in optimizer.state.values():
        # SGD's buffer holds the mean gradient over 1 - momentum.
        if kept.get("momentum_buffer") is not None and new < 1:
            kept["momentum_buffer"] = kept["momentum_buffer"] * ((1 - old) / (1 - new))
    scheduler.last_epoch = state["iteration"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns that the optimiser has not stepped yet.
        scheduler.step()
    state["_trainer"]["optimizer"] = optimizer.state_dict()
    state.setdefault("hooks", {})["LRScheduler"] = scheduler.state_dict()
