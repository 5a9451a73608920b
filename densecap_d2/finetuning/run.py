"""A fine-tuning run, from the arguments of `finetune`."""

import logging
import shutil
from argparse import Namespace
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils.env import seed_all_rng

from ..checkpoint import DEFAULT_MODEL, ModelFile, find_model, model_config
from ..data.catalog import regions_of
from ..engine.device import describe_device, log_device
from ..engine.resuming import DataRecord, describe_data
from ..engine.run import start_logs, write_config
from ..errors import DenseCapError
from ..evaluation.meteor import check_meteor
from ..everyday.assembly import refuse_language_model
from ..inference.captioner import DenseCaptioner
from ..io.files import check_not_inputs, digest, digest_of_file, write_json
from ..io.overwriting import discard, publish
from ..logs import set_up_logging
from ..settings.choices import check_choices
from ..settings.reading import override
from .pictures import Pictures, open_data, predicted_pictures, register, rehearsed, split_pictures
from .settings import CACHE, TRAIN, VAL, set_schedule, starting_config, suit_phrases
from .trainer import FineTuner
from .verdict import in_words, judge, predict_held_out, write_comparison

logger = logging.getLogger(__name__)

VERDICT, PAGE = "verdict.json", "before_after.html"
_TEACH_INSTEAD = (
    "To learn from it, write them with `predict --model detailed --csv labels.csv`, and fine-tune "
    "the default model on that table."
)


def finetune(args: Namespace) -> str:
    """Run the `finetune` command, and return a summary of the result for the user.

    Besides the model, this writes verdict.json and before_after.html into `args.output`. They
    compare the old and the new model on the held-out pictures.
    """
    output: Path = args.output
    if {"MODEL.WEIGHTS", "OUTPUT_DIR"} & set(args.opts):
        raise DenseCapError("finetune takes MODEL.WEIGHTS as --model, and OUTPUT_DIR as --output.")
    refuse_language_model(model_config(args.model, args.opts), "finetune", _TEACH_INSTEAD)
    start = ModelFile.read(find_model(args.model or DEFAULT_MODEL))
    _check_output(output, start.path.resolve())
    cfg = starting_config(start, output, args.opts)
    cfg.MODEL.DEVICE = args.device or cfg.MODEL.DEVICE
    override(cfg, args.opts)
    check_choices(cfg)
    log_device(cfg)
    check_meteor()

    index = open_data(args.data, args.images, args.caption_field)
    written = [VERDICT, PAGE, "config.yaml", "metrics.json", "log.txt"]
    check_not_inputs([output / name for name in written], index.inputs())
    pictures = split_pictures(cfg, index)
    held_out = pictures.val + pictures.test
    old_cfg = cfg.clone()  # The old model keeps its own limit on a caption's length.
    set_schedule(cfg, len(pictures.train))
    suit_phrases(cfg, (p for image in pictures.train for p in regions_of(image).phrases))
    override(cfg, args.opts)  # Again, so that they win over the schedule.
    output.mkdir(parents=True, exist_ok=True)
    logger.info(
        "Pictures: %d to learn from, and %d held out. Steps: %d.",
        len(pictures.train),
        len(held_out),
        cfg.SOLVER.MAX_ITER,
    )

    set_up_logging(logging.WARNING, training=True)
    start_logs(output)
    logger.debug("%s\n%s", describe_device(cfg), args)
    old = _sharing_the_cache(DenseCaptioner(old_cfg), cfg)
    _train(cfg, old, pictures, predicted_pictures(index), args.opts[::2])
    new = _sharing_the_cache(DenseCaptioner.load(output, cfg.MODEL.DEVICE), cfg)

    before, after = (
        predict_held_out(old, held_out, "Before"),
        predict_held_out(new, held_out, "After"),
    )
    new_words = _words(ModelFile.named_by(new.cfg)) - _words(start)
    verdict = judge(held_out, before, after, new_words)
    summary = in_words(verdict)
    write_json(output / VERDICT, verdict, publish)
    write_comparison(output / PAGE, summary, held_out, before, after)
    shutil.rmtree(output / CACHE, ignore_errors=True)
    return summary


def _sharing_the_cache(captioner: DenseCaptioner, cfg: CfgNode) -> DenseCaptioner:
    """Give the detector the run's cache, so that the old and new models share its results."""
    if cfg.SOLVER.FEATURE_CACHE:
        captioner.model.detector.use_cache(Path(cfg.SOLVER.FEATURE_CACHE))
    return captioner


def _train(
    cfg: CfgNode, old: DenseCaptioner, pictures: Pictures, predicted: set[str], set_keys: list[str]
) -> None:
    register(VAL, pictures.val)
    register(TRAIN, pictures.train)
    weights = digest_of_file(Path(cfg.MODEL.WEIGHTS))
    labels = describe_data([TRAIN])
    data = DataRecord(
        digest=digest(labels["digest"], weights), pictures=labels["pictures"], places=[]
    )
    # A rehearsed picture appears twice, with and without the old model's predictions, so that the
    # user's labels weigh more than those.
    register(TRAIN, pictures.train + rehearsed(old, pictures.train, predicted))
    if not pictures.val:
        cfg.DATASETS.TEST = ()

    seed_all_rng(None if cfg.SEED < 0 else cfg.SEED)
    trainer = FineTuner(cfg, data, set_keys)
    trainer.resume_or_start()
    if trainer.start_iter < cfg.SOLVER.MAX_ITER:
        for name in (VERDICT, PAGE):  # Remove the old reports, which describe an earlier model.
            discard(Path(cfg.OUTPUT_DIR, name))
    write_config(cfg)
    trainer.train()


def _check_output(output: Path, start: Path) -> None:
    if output.exists() and not output.is_dir():
        raise DenseCapError(f"{output} is a file. Give --output a folder.")
    if output.is_dir() and start.parent.samefile(output) and start.name.startswith("model_"):
        raise DenseCapError(
            f"{output} holds the model that this run starts from. Give --output another folder."
        )


def _words(model: ModelFile) -> set[str]:
    """Return the model's words, or an empty set if its tokens are not words."""
    vocabulary = model.vocabulary
    return set(vocabulary.get("words", ())) if isinstance(vocabulary, dict) else set()
