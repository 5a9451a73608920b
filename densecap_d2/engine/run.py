"""A training or evaluation run, in one process or many, from the arguments of `train`."""

import logging
import multiprocessing
import os
from argparse import Namespace
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from detectron2.config import CfgNode
from detectron2.engine import launch
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.collect_env import collect_env_info
from detectron2.utils.env import seed_all_rng

from ..architectures import load_for_inference
from ..checkpoint import Checkpointer, ModelFile, find_model
from ..config import NO_DATA, Kind, keys_of
from ..data.catalog import load_dataset, register_densecap_dataset
from ..errors import DenseCapError
from ..everyday.assembly import refuse_untrainable
from ..io.files import atomic_write
from ..io.overwriting import prepare_to_append, publish, superseding
from ..logs import log_to_file, set_up_logging
from ..plugins import import_plugins
from ..settings.choices import check_choices
from ..settings.origin import users_keys
from ..settings.reading import find_config, load_config
from ..settings.usage import Usage
from .datasets import check_datasets, report_scored
from .device import describe_device, log_device
from .evaluating import evaluation_folder
from .resuming import recall_objects
from .trainer import DenseCapTrainer

logger = logging.getLogger(__name__)

# The other ranks wait while the first one scores, which takes minutes on Visual Genome.
_TIMEOUT = timedelta(hours=2)


def run(args: Namespace) -> None:
    """Start the processes, or join those that `torchrun` started."""
    if int(os.getenv("WORLD_SIZE", "1")) > 1:
        _run_under_torchrun(args)
        return
    several = args.num_gpus * args.num_machines > 1
    if several:
        _check_launch(args)
    machines = {"num_machines": args.num_machines, "machine_rank": args.machine_rank}
    try:
        launch(
            _main_of_many if several else _main,
            args.num_gpus,
            **machines,
            dist_url=args.dist_url,
            args=(args,),
            timeout=_TIMEOUT,
        )
    except KeyboardInterrupt:
        if several:
            _stop_processes()
        raise
    except torch.multiprocessing.ProcessRaisedException as error:  # It carries a traceback as text.
        folder = Path(load_config(args.config_file, args.opts).OUTPUT_DIR)
        if args.machine_rank == 0 and (folder / "log.txt").exists():
            start_logs(folder)  # Open log.txt in this parent process, which logs the error.
        if f"{DenseCapError.__name__}: " in str(error):
            raise DenseCapError(str(error)) from error
        raise


def _stop_processes() -> None:
    """Send SIGTERM to the training processes, and wait while they save a checkpoint."""
    processes = multiprocessing.active_children()
    for process in processes:
        process.terminate()
    for process in processes:
        process.join()


def _check_launch(args: Namespace) -> None:
    if args.num_machines > 1 and not args.dist_url.startswith(("tcp://", "file://", "env://")):
        raise DenseCapError(
            f"--num-machines is {args.num_machines}, so the machines need a place to meet. Pass "
            "--dist-url tcp://HOST:PORT, with machine 0's address, and --machine-rank on each."
        )
    if not 0 <= args.machine_rank < args.num_machines:
        raise DenseCapError(
            f"--machine-rank is {args.machine_rank}. Use one from 0 to {args.num_machines - 1}."
        )
    if args.num_gpus > torch.cuda.device_count():
        raise DenseCapError(
            f"--num-gpus is {args.num_gpus}, but there are {torch.cuda.device_count()} GPUs. "
            "For several CPU processes, use `torchrun --nproc-per-node N tools/train_net.py`."
        )


def _run_under_torchrun(args: Namespace) -> None:
    cuda = load_config(args.config_file, args.opts).MODEL.DEVICE.startswith("cuda")
    if cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if cuda else "gloo", timeout=_TIMEOUT)
    _main_of_many(args)


def _main_of_many(args: Namespace) -> None:
    _main(args)
    comm.synchronize()
    # Detectron2 caches its gloo group. If the group is still alive when Python exits, its threads
    # abort the process.
    comm._get_global_gloo_group.cache_clear()
    dist.destroy_process_group()


def _main(args: Namespace) -> Any:
    set_up_logging(logging.INFO if comm.is_main_process() else logging.ERROR, training=True)
    import_plugins(args.imports)  # Again, for the processes that --num-gpus starts.
    set_keys = users_keys(load_config(args.config_file)) | set(args.opts[::2])
    cfg = _configure(args, set_keys)
    log_device(cfg)
    for name in cfg.DATASETS.TEST if args.eval_only else cfg.DATASETS.TRAIN:
        load_dataset(name)  # Missing data should stop us before anything is written.
    if comm.is_main_process():
        start_logs(Path(cfg.OUTPUT_DIR))
        logger.debug(describe_device(cfg))
        logger.debug("%s\n%s\n%s", args, collect_env_info(), cfg.dump())
    seed_all_rng(None if cfg.SEED < 0 else cfg.SEED + comm.get_rank())

    if args.eval_only:
        return _evaluate(cfg, set_keys)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    trainer = DenseCapTrainer(cfg, set_keys)
    trainer.resume_or_load(args.resume)
    if comm.is_main_process():
        write_config(cfg, find_config(args.config_file))
    return trainer.train()


def _evaluate(cfg: CfgNode, set_keys: set[str]) -> Any:
    with ExitStack() as stack:
        for name in cfg.DATASETS.TEST if comm.is_main_process() else ():
            stack.enter_context(superseding(evaluation_folder(cfg, name) / "score.json"))
        usage = Usage(cfg, set_keys)
        model = load_for_inference(usage.cfg)
        # Users often add --eval-only to a training command, so do not warn of training keys.
        usage.warn_of_unused(model, but=keys_of(Kind.TRAINING | Kind.READ_BY_COMMAND))
        check_datasets(cfg.DATASETS.TEST)
        for name in cfg.DATASETS.TEST:
            report_scored(cfg, name)
        results = DenseCapTrainer.test(cfg, model)
    return comm.is_main_process() and verify_results(cfg, results)


def start_logs(folder: Path) -> None:
    """Start appending the log to the folder's log.txt.

    An existing log.txt or metrics.json that does not look like a training log is renamed first.
    """
    prepare_to_append(folder / "log.txt", rb"\[\d\d/\d\d [\d:]{8}\] ")
    prepare_to_append(folder / "metrics.json", rb'\{.*"iteration": \d+.*\}\n')
    log_to_file(folder / "log.txt")


def write_config(cfg: CfgNode, source: Path | None = None) -> None:
    """Write the config to OUTPUT_DIR/config.yaml.

    If that file is `source`, the one that the config was read from, write config_used.yaml instead.
    """
    path = Path(cfg.OUTPUT_DIR, "config.yaml")
    if source and path.exists() and path.samefile(source):
        path = path.with_name("config_used.yaml")
    with atomic_write(path, publish) as file:
        file.write(cfg.dump().encode())


def _configure(args: Namespace, set_keys: set[str]) -> CfgNode:
    cfg = load_config(args.config_file, args.opts)
    check_choices(cfg)
    if not args.eval_only:
        refuse_untrainable(cfg)
    if args.data:
        register_densecap_dataset("data", args.data, args.images, caption_field=args.caption_field)
        cfg.DATASETS.TRAIN = ("data_train",)
        if "DATASETS.TEST" not in args.opts:
            cfg.DATASETS.TEST = ("data_val",)
    elif args.images or args.caption_field:
        raise DenseCapError("--images and --caption-field describe --data DIR. Pass that too.")
    elif set(cfg.DATASETS.TEST if args.eval_only else cfg.DATASETS.TRAIN) <= {NO_DATA}:
        raise DenseCapError(f"{args.config_file} names no dataset. Pass --data DIR.")
    if args.split:
        cfg.DATASETS.TEST = tuple(f"{n.rpartition('_')[0]}_{args.split}" for n in cfg.DATASETS.TEST)
    cfg.TEST.PROTOCOL = args.protocol or cfg.TEST.PROTOCOL
    cfg.TEST.TRUE_BOXES |= args.true_boxes
    if args.eval_only:
        cfg.MODEL.WEIGHTS = _weights_to_evaluate(cfg, args)
    if model := _model_to_go_on_with(cfg, args):
        recall_objects(cfg, model, set_keys)
    cfg.freeze()
    return cfg


def _model_to_go_on_with(cfg: CfgNode, args: Namespace) -> ModelFile | None:
    """Return the model file to evaluate or to resume from, or None if there is none.

    An unreadable file also gives None, since the code that later loads it reports the error.
    """
    checkpointer = Checkpointer(cfg, torch.nn.Module())
    with suppress(DenseCapError):
        if args.eval_only:
            return ModelFile.named_by(cfg)
        if args.resume and checkpointer.has_checkpoint() and not checkpointer.started_anew():
            return ModelFile.read(Path(checkpointer.get_checkpoint_file()))
    return None


def _weights_to_evaluate(cfg: CfgNode, args: Namespace) -> str:
    """Return the path of the weights that --eval-only evaluates.

    With --resume, that is OUTPUT_DIR's last checkpoint. Otherwise it is MODEL.WEIGHTS from the
    command line, or else OUTPUT_DIR's best model. If OUTPUT_DIR has no checkpoint, it is always
    MODEL.WEIGHTS, even from the config file.
    """
    checkpointer = Checkpointer(cfg, torch.nn.Module())
    if checkpointer.has_checkpoint():
        if args.resume:
            if checkpointer.started_anew():
                raise DenseCapError(
                    f"The latest run in {cfg.OUTPUT_DIR} has saved no checkpoint yet. To evaluate "
                    "the model of the run before it, leave out --resume."
                )
            return checkpointer.get_checkpoint_file()
        # In a config file, that key names the weights that training starts from.
        if "MODEL.WEIGHTS" not in args.opts:
            return str(find_model(cfg.OUTPUT_DIR))
    if not cfg.MODEL.WEIGHTS:
        raise DenseCapError(
            f"There is no model to evaluate in {cfg.OUTPUT_DIR}. Pass MODEL.WEIGHTS FILE."
        )
    return str(find_model(cfg.MODEL.WEIGHTS))
