"""What the commands log, and where: to standard error, with the details in training's log.txt."""

import logging
import os
import sys
import warnings
from pathlib import Path

from .errors import DenseCapError, printable

_NAMES = ("densecap_d2", "detectron2", "fvcore")


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


_TIMED = _Printable("[%(asctime)s] %(message)s", "%m/%d %H:%M:%S")


def set_up_logging(level: int = logging.INFO, training: bool = False) -> None:
    """Log to standard error. Outside training, libraries log only their failures."""
    console = logging.StreamHandler(sys.stderr)
    console.setLevel(level)
    console.addFilter(_is_not_a_user_error)
    console.setFormatter(_TIMED if training else _Printable())
    logging.raiseExceptions = False  # On a full disk, each line of a log would print a traceback.
    for name in _NAMES:
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [console], False
        logger.setLevel(logging.DEBUG if training or name == _NAMES[0] else logging.ERROR)
    logging.getLogger("iopath").setLevel(logging.CRITICAL + 1)  # We say why a download failed.
    logging.getLogger("libav").setLevel(logging.CRITICAL + 1)  # We say what is wrong with a video.
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    os.environ.setdefault("ANSI_COLORS_DISABLED", "1")  # Detectron2's would be spelt out too.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")


def log_to_file(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(_TIMED)
    handler.addFilter(_is_not_a_user_error)
    for name in _NAMES:
        logging.getLogger(name).addHandler(handler)


def log_last_words(message: str, with_traceback: bool = False) -> None:
    """Put what ends the run into its log.txt, if it has one. Python prints it to the terminal."""
    error = sys.exc_info() if with_traceback else None
    record = logging.makeLogRecord({"msg": message, "exc_info": error})
    for handler in logging.getLogger(_NAMES[0]).handlers:
        if isinstance(handler, logging.FileHandler):
            handler.handle(record)


def _is_not_a_user_error(record: logging.LogRecord) -> bool:
    """Filter out the traceback that Detectron2's loop logs for a `DenseCapError`."""
    return not (record.exc_info and isinstance(record.exc_info[1], DenseCapError))
