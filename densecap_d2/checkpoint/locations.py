"""Finding a model's file by its name.

Importing this module registers the scheme `densecap://NAME` with Detectron2's `PathManager`.
"""

import logging
import os
from functools import cache
from pathlib import Path
from typing import Any

from detectron2.utils.file_io import PathHandler, PathManager

from ..errors import DenseCapError, choose, first_line
from .causes import raise_if_local

logger = logging.getLogger(__name__)

SCHEME = "densecap://"
# Maps the name of each model that ships with the package to the name of its config.
SHIPPED = {
    "cocg": "cocg_siglip",
    "detailed": "detailed",
    "general": "general_siglip",
    "starter": "starter_dinov2",
}
# Maps each shipped model that has no weights of its own to the model whose weights it uses.
BORROWED = {"detailed": "cocg"}
DEFAULT_MODEL = SCHEME + "cocg"

# File names in training's output folder: the model with the best validation mAP, the model after
# the last step, and a text file with the latest checkpoint's name.
BEST = "model_best.pth"
FINAL = "model_final.pth"
LAST = "last_checkpoint"
# An empty marker file. It exists while a new run has saved nothing, and so the folder's models are
# still an earlier run's.
STARTED_ANEW = ".started_anew"


class _ShippedModels(PathHandler):
    def _get_supported_prefixes(self) -> list[str]:
        return [SCHEME]

    def _get_local_path(self, path: str, **_: Any) -> str:
        name = path.removeprefix(SCHEME)
        choose("The shipped model", name, SHIPPED)
        return str(Path(__file__).parents[1] / f"{BORROWED.get(name, name)}.pth")

    def _open(self, path: str, mode: str = "r", **_: Any) -> Any:
        return Path(self._get_local_path(path)).open(mode)

    def _isfile(self, path: str, **_: Any) -> bool:
        return path.removeprefix(SCHEME) in SHIPPED

    _exists = _isfile


PathManager.register_handler(_ShippedModels())


def local_path(name: str) -> Path:
    """Return the path of a file or a shipped model. A URL is downloaded first."""
    if name in SHIPPED and not Path(name).exists():
        name = SCHEME + name
    try:
        return Path(PathManager.get_local_path(name))
    except OSError as error:
        raise_if_local(error, name)
        raise DenseCapError(
            f"Cannot download {name} ({first_line(error)}). "
            "Check the network, or fetch the file elsewhere and give its path."
        ) from error


def find_model(name: str | os.PathLike) -> Path:
    """Return the model file for a shipped model's name, a path, a URL or an output folder.

    In a folder, this picks the best model, or else the latest checkpoint, or else the final model.
    It warns once if that file is from an unfinished or an earlier run.
    """
    path = local_path(os.fspath(name))
    if not path.is_dir():
        return path
    last = (path / LAST).read_text().strip() if (path / LAST).exists() else FINAL
    for file in (path / BEST, path / last, path / FINAL):
        if file.is_file():
            if (path / STARTED_ANEW).exists():
                _warn_once_of_earlier_run(file)
            elif _is_unfinished(path, last):
                _warn_once_of_unfinished_run(file)
            return file
    if name in SHIPPED:  # Some other folder happens to have its name.
        return local_path(f"{SCHEME}{name}")
    raise DenseCapError(f"{path} holds no model. Give a model file, or training's OUTPUT_DIR.")


def borrowing_config(name: str | os.PathLike) -> str | None:
    """Return the config's name if `name` is a shipped model in `BORROWED`, and otherwise None."""
    short = os.fspath(name).removeprefix(SCHEME)
    is_shipped = short in BORROWED and find_model(name) == local_path(SCHEME + short)
    return SHIPPED[short] if is_shipped else None


def _is_unfinished(folder: Path, last: str) -> bool:
    """Tell whether a run was started in the folder, and has not saved its final model."""
    if (folder / LAST).exists():
        return last != FINAL
    return (folder / "log.txt").exists() and not (folder / FINAL).exists()


@cache
def _warn_once_of_unfinished_run(file: Path) -> None:
    logger.warning(
        "%s is of an unfinished run. To finish it, repeat `finetune`, or `train` with --resume.",
        file,
    )


@cache
def _warn_once_of_earlier_run(file: Path) -> None:
    logger.warning("%s is of an earlier run. The latest run there has saved no model yet.", file)
