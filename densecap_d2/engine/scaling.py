"""Fitting a config's batch, rate and schedule to the number of processes."""

import logging
import math

from detectron2.config import CfgNode

from ..config import Kind, keys_of
from ..errors import DenseCapError
from ..settings.reading import flatten, matches

logger = logging.getLogger(__name__)

# A raised rate warms up over at least this share of the run, or this many steps if that is fewer.
_WARMUP_SHARE, _WARMUP_STEPS = 0.05, 1000


def scale_to(cfg: CfgNode, processes: int) -> CfgNode:
    """Return a config that trains on as many images as `cfg` does, with this many processes.

    With SOLVER.REFERENCE_WORLD_SIZE, each process keeps the share of the batch that it has there.
    Without it, the batch grows only as far as the next multiple of `processes`.

    Returns:
        `cfg` itself if its batch stays. Otherwise a copy with the new batch, whose
        SOLVER.REFERENCE_WORLD_SIZE is `processes`.
    """
    batch = _batch_size(cfg.SOLVER, processes)
    if batch == cfg.SOLVER.IMS_PER_BATCH:
        return cfg
    scaled, factor = cfg.clone(), batch / cfg.SOLVER.IMS_PER_BATCH
    scaled.defrost()
    scaled.SOLVER.IMS_PER_BATCH, scaled.SOLVER.REFERENCE_WORLD_SIZE = batch, processes
    _scale_steps(scaled, factor)
    _scale_updates(scaled.SOLVER, factor)
    if cfg.is_frozen():
        scaled.freeze()
    return scaled


def rescale_steps(done: int, old: CfgNode, new: CfgNode) -> int:
    """Convert a run's number of finished steps from one scaling of its config to another."""
    if old.SOLVER.IMS_PER_BATCH == new.SOLVER.IMS_PER_BATCH:
        return done
    if done >= old.SOLVER.MAX_ITER:
        return new.SOLVER.MAX_ITER
    steps = round(done * old.SOLVER.IMS_PER_BATCH / new.SOLVER.IMS_PER_BATCH)
    # Rounding may neither skip the last step, which saves the final model, nor undo the first.
    return min(max(steps, 1), new.SOLVER.MAX_ITER - 1)


def warn_of_late_stages(cfg: CfgNode) -> None:
    """Name each stage of the schedule that would begin only after the last step."""
    solver = cfg.SOLVER
    stages = [("UNFREEZE_TRUNK_AT", [solver.UNFREEZE_TRUNK_AT], "the trunk never trains")]
    if solver.LR_SCHEDULER_NAME == "WarmupMultiStepLR":
        stages.append(("STEPS", solver.STEPS, "the rate does not fall there"))
        stages.append(("RESTARTS", solver.RESTARTS, "the rate does not restart there"))
    for key, steps, effect in stages:
        if late := [str(step) for step in steps if step >= solver.MAX_ITER]:
            logger.warning(
                "SOLVER.MAX_ITER is %d, so the run ends before SOLVER.%s %s, and %s.",
                *(solver.MAX_ITER, key, ", ".join(late), effect),
            )


def _batch_size(solver: CfgNode, processes: int) -> int:
    for key in ("MAX_ITER", "CHECKPOINT_PERIOD", "IMS_PER_BATCH"):
        if solver[key] < 1:
            raise DenseCapError(f"SOLVER.{key} is {solver[key]}. Make it 1 or more.")
    batch, reference = solver.IMS_PER_BATCH, solver.REFERENCE_WORLD_SIZE
    if reference < 0 or (reference and batch % reference):
        raise DenseCapError(
            f"SOLVER.REFERENCE_WORLD_SIZE is {reference}. Make it 0, or a number of processes "
            f"that divides SOLVER.IMS_PER_BATCH, which is {batch}."
        )
    return math.ceil(batch / (reference or processes)) * processes


def _scale_steps(cfg: CfgNode, factor: float) -> None:
    """Divide every key that counts steps by `factor`, in place."""

    def scaled(steps: int) -> int:
        return max(round(steps / factor), 1) if steps > 0 else steps  # 0 and -1 are switches.

    for key, steps in flatten(cfg):
        if matches(key, keys_of(Kind.STEPS)):
            cfg.merge_from_list(
                [key, [*map(scaled, steps)] if isinstance(steps, list) else scaled(steps)]
            )


def _scale_updates(solver: CfgNode, factor: float) -> None:
    """Make one step do the work of `factor` steps, in place.

    The noise in a batch's mean gradient, and with it the gradient's usual size, falls with the root
    of the batch size. So does the clipping limit. AdamW divides by that size, which supplies one
    root of `factor`, so its rate takes only the other. SGD's momentum keeps averaging over the same
    number of images. With a linear rule alone, the papers' momentum of 0.98 learns more slowly.
    """
    root = math.sqrt(factor)
    solver.CLIP_GRADIENTS.CLIP_VALUE /= root
    if solver.OPTIMIZER == "AdamW":
        speed = root
        # A step's decay is the rate times these, and must grow by the whole factor.
        for key in ("WEIGHT_DECAY", "WEIGHT_DECAY_NORM", "WEIGHT_DECAY_BIAS"):
            solver[key] = solver[key] and solver[key] * root
    else:
        speed = factor
        if 0 < (momentum := solver.MOMENTUM) < 1:  # SGD moves by its rate over 1 - momentum.
            solver.MOMENTUM = momentum**factor
            solver.BASE_LR *= (1 - solver.MOMENTUM) / (1 - momentum)
    solver.BASE_LR *= speed
    if factor > 1:
        if not solver.WARMUP_ITERS:  # The config's own speed needs none, so it starts from that.
            solver.WARMUP_FACTOR = 1 / speed
        least = min(round(_WARMUP_SHARE * solver.MAX_ITER), _WARMUP_STEPS)
        solver.WARMUP_ITERS = max(solver.WARMUP_ITERS, least)
