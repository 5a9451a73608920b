"""Reading config files and overrides, with a clear message for each mistake in them."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from ..config import add_densecap_config
from ..config.former import skip_retired_keys
from ..errors import DenseCapError, first_line
from .migration import drop_former_values, upgrade_config, upgrade_search_threshold

# iopath's telemetry fails with a harmless traceback at the first file access.
PathManager.set_logging(False)
g_pathmgr.set_logging(False)  # Downloads also use this one.


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_densecap_config(cfg)
    return cfg


def find_config(name: str) -> Path:
    """Return the config file at the path `name`, or else the shipped config of that name."""
    path = Path(name)
    if path.is_file():
        return path
    shipped = shipped_configs() / f"{path.stem}.yaml"
    if shipped.is_file() and str(path.parent) in (".", "configs") and path.suffix != ".py":
        return shipped
    names = sorted(file.stem for file in shipped_configs().glob("[a-z]*.yaml"))
    raise DenseCapError(f"{name}: no such config file. Give a path, or one of {', '.join(names)}.")


def shipped_configs() -> Path:
    """Return the shipped configs' folder: inside the package if installed, beside it in a clone."""
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


class _WithShippedBases(CfgNode):
    """A config that resolves a bare file name in `_BASE_` to the shipped config of that name.

    A file of that name beside the config takes priority, unless it is the config itself.
    """

    @classmethod
    def _open_cfg(cls, filename: str) -> IO[str]:
        def full_path(base: re.Match) -> str:
            own, shipped = Path(filename).with_name(base[1]), shipped_configs() / base[1]
            shipped = shipped.with_suffix(".yaml").resolve()
            is_own = own.is_file() and not own.samefile(filename)
            return (
                base[0]
                if is_own or not shipped.is_file()
                else f"_BASE_: {json.dumps(str(shipped))}"
            )

        with super()._open_cfg(filename) as file:
            bare_base = r"""^_BASE_: *["']?([\w.-]+)["']?(?=\s|$)"""
            return io.StringIO(re.sub(bare_base, full_path, file.read(), flags=re.MULTILINE))


def load_config(name: str, overrides: Sequence[str] = ()) -> CfgNode:
    """Read a config, by its path or a shipped one's name, and apply KEY VALUE overrides."""
    cfg = default_config()
    path = find_config(name)
    if path.suffix == ".py":
        raise DenseCapError(
            f"{path}: configs in Python, as for Detectron2's LazyConfig, are not read. Give a YAML "
            "file, which may start with a line such as `_BASE_: cocg_vgg16.yaml`."
        )
    try:
        merged = _WithShippedBases(cfg)
        merged.MODEL.DENSECAP.DECODER.OPTIONS.set_new_allowed(True)
        skip_retired_keys(merged)
        merged.merge_from_file(str(path))
        cfg.merge_from_other_cfg(CfgNode(merged))
    except FileNotFoundError as error:
        raise DenseCapError(
            f"{path}: its _BASE_, {error.filename}, is neither a file nor a shipped config. "
            "Give a path from that config's folder, or a name such as cocg_vgg16.yaml."
        ) from error
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError, yaml.YAMLError) as e:
        cause = " ".join(str(e).split())
        raise DenseCapError(f"{path}: not a valid config ({cause}). Mend that entry.") from e
    upgrade_search_threshold(cfg)
    drop_former_values(cfg)
    override(cfg, overrides)
    upgrade_config(cfg)
    return cfg


def override(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    """Apply alternating keys and values, as from a command line, to `cfg` in place."""
    pairs, values = list(overrides), dict(flatten(cfg))
    for place, key in enumerate(pairs[:-1:2]):
        section, _, name = key.rpartition(".")
        if section == "MODEL.DENSECAP.DECODER.OPTIONS":
            cfg.MODEL.DENSECAP.DECODER.OPTIONS.setdefault(name, None)  # It then takes any type.
        value = pairs[2 * place + 1]
        if isinstance(values.get(key), float) and re.fullmatch(r"-?\d+", str(value)):
            pairs[2 * place + 1] = float(value)  # Detectron2 would refuse 0 for 0.0.
    try:
        cfg.merge_from_list(pairs)
    except (AssertionError, KeyError, ValueError) as error:
        raise DenseCapError(
            f"Cannot apply the config overrides ({first_line(error)}). "
            "Give KEY VALUE pairs, such as SOLVER.MAX_ITER 100."
        ) from error


def flatten(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of a config with its value.

    Tuples become lists, so that the values equal those of a config that was saved as YAML.
    """
    # `node.items()` could record the keys as read. See usage.py.
    for key, value in dict.items(node):
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, _plain(value)


def _plain(value: Any) -> Any:
    """Turn tuples into lists, as a round trip through YAML does."""
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def matches(key: str, patterns: str) -> bool:
    """Tell whether the key matches one of these patterns, such as "SOLVER.* SEED"."""
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())


def check_device(cfg: CfgNode) -> None:
    try:
        torch.empty(0, device=cfg.MODEL.DEVICE)
    except (AssertionError, RuntimeError) as error:
        raise DenseCapError(
            f"The device {cfg.MODEL.DEVICE!r} cannot be used ({first_line(error)}). "
            "Leave it unset, to get CUDA where there is a GPU and the CPU otherwise."
        ) from error
