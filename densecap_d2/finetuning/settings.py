"""The config of a fine-tuning run: the model's own, with a short and gentle schedule."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint import ModelFile
from ..errors import choose
from ..settings.reading import default_config
from ..structures import TOKENIZERS

TRAIN, VAL = "finetune_train", "finetune_val"
CACHE = ".finetune_cache"  # In the output folder, until the run is over.

_RATES = {"AdamW": 3e-4, "SGD": 1e-3}
_MOMENTUM = 0.98  # The papers', for which SGD's rate above is meant.
_MOST_WORDS = 30  # The most words in a label. The "detailed" model's sentences must fit.
_SENTENCE_WORDS = 7  # Labels of this mean length are sentences. Visual Genome's have five words.
_SENTENCE_BEAM_SIZE = 4  # Greedy search begins sentences that it cannot finish.
_ROUNDS = 3  # How many checkpoints a run saves.
# These keys hold back or replace words of cocg's, which a user's labels may well teach.
_RESTRAINTS = (
    "COLOUR_THRESH",
    "HAND_HELD",
    "HUMAN_PARTS",
    "LEAST_HUE",
    "NEEDS",
    "PRESUMING",
    "ROLES",
    "SUPPORTS",
    "VERB_THRESH",
    "WITHOUT_COLOUR",
)


def starting_config(start: ModelFile, output: Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return the config for fine-tuning `start` into the folder `output`.

    The caller must still call `set_schedule`. The backbone's pretrained trunk is frozen and
    pictures are not augmented, so each picture's features are computed once and then cached.
    The rate suits the optimiser that `overrides` choose. The caller must apply them again.
    """
    cfg, plain = start.config(overrides), default_config()
    cfg.MODEL.WEIGHTS, cfg.OUTPUT_DIR = str(start.path.resolve()), str(output)
    cfg.SEED, cfg.VIS_PERIOD = 1, 0
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (TRAIN,), (VAL,)
    cfg.DATALOADER = plain.DATALOADER
    cfg.TEST.PROTOCOL, cfg.TEST.TRUE_BOXES, cfg.TEST.EXPECTED_RESULTS = "plain", False, []
    cfg.TEST.PRECISE_BN.ENABLED = False

    cfg.MODEL.DENSECAP.NAMING.TRAINING.KEEP_NAMES_WEIGHT = 1.0
    cfg.MODEL.DENSECAP.NAMING.NAME_SUBJECT = False  # It would overrule the user's own names.
    for key in _RESTRAINTS:
        cfg.MODEL.DENSECAP.DECODER[key] = plain.MODEL.DENSECAP.DECODER[key]

    pictures = cfg.INPUT
    pictures.MIN_SIZE_TRAIN = (pictures.MIN_SIZE_TEST,)
    pictures.MAX_SIZE_TRAIN = pictures.MAX_SIZE_TEST
    pictures.MIN_SIZE_TRAIN_SAMPLING, pictures.RANDOM_FLIP = "choice", "none"
    pictures.CROP.ENABLED = False
    # The defaults keep rare words, non-Latin scripts, and boxes at the picture's edge.
    pictures.DENSECAP = plain.INPUT.DENSECAP
    pictures.DENSECAP.MAX_WORDS = _MOST_WORDS

    solver = cfg.SOLVER
    solver.BASE_LR = choose("SOLVER.OPTIMIZER", solver.OPTIMIZER, _RATES)
    if solver.OPTIMIZER == "SGD" and solver.REFERENCE_WORLD_SIZE > 1:
        solver.MOMENTUM = _MOMENTUM  # Training on several processes lowered it, for a higher rate.
    solver.LR_SCHEDULER_NAME = "WarmupCosineLR"
    solver.WARMUP_ITERS, solver.REFERENCE_WORLD_SIZE = 10, 0
    solver.STEPS = solver.RESTARTS = ()
    solver.FROZEN_MODULES, solver.FRESH_MODULES = [], []
    solver.UNFREEZE_TRUNK_AT, solver.FEATURE_CACHE = -1, str(output / CACHE)
    return cfg


def suit_phrases(cfg: CfgNode, phrases: Iterable[str]) -> None:
    """Change `cfg` in place, so that the model can say phrases as long as those it trains on."""
    options, head = cfg.INPUT.DENSECAP, cfg.MODEL.DENSECAP
    lengths = (len(TOKENIZERS[options.TOKENIZER](phrase)) for phrase in phrases)
    kept = [length for length in lengths if length <= options.MAX_WORDS]
    head.MAX_TOKENS = max(head.MAX_TOKENS, max(kept) + 1)
    if fmean(kept) >= _SENTENCE_WORDS:
        head.NAMING.SENTENCES = True
        head.BEAM_SIZE = max(head.BEAM_SIZE, _SENTENCE_BEAM_SIZE)


def set_schedule(cfg: CfgNode, pictures: int) -> None:
    """Set the batch size, the number of steps and the checkpoint period in `cfg`.

    The number of steps grows with the square root of the number of training pictures. Only the
    last model is scored: mAP on a few pictures can prefer a half-trained one.
    """
    solver = cfg.SOLVER
    solver.IMS_PER_BATCH = 4 if pictures < 500 else 8
    period = max(math.ceil(8 * math.sqrt(pictures)), 40)
    solver.MAX_ITER, solver.CHECKPOINT_PERIOD = _ROUNDS * period, period
    cfg.TEST.EVAL_PERIOD = 0
