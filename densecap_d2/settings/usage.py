"""Warning about config keys that a user set but that have no effect.

A run builds its parts from a config that records which keys are read. A key that the user set and
nothing read then gets a warning. A new part need not register its keys, but it should read a key
only in the branch that uses it, since every read counts as an effect.
"""

import copy
import logging
from collections.abc import Iterable, Iterator
from typing import Any

from detectron2.config import CfgNode
from torch import nn

from ..config import Kind, keys_of
from .reading import flatten, matches

logger = logging.getLogger(__name__)


class Usage:
    """Records which keys of a config are read.

    Build the model from the attribute `cfg`, a copy of the given config. Only reads from that copy
    and from its clones are recorded.
    """

    def __init__(self, cfg: CfgNode, set_keys: Iterable[str]) -> None:
        """`set_keys` are the keys that the user set. Only those are ever warned of."""
        self.read: set[str] = set()
        self.idle: dict[str, str] = {}  # Maps key patterns to why those keys have no effect.
        self.cfg = _copy(cfg, _Watched, self)
        self._not_yet_warned = set(set_keys)

    def warn_of_unused(self, model: nn.Module, among: str = "*", but: str = "") -> None:
        """Warn, once for each, about the keys that the user set and that have had no effect.

        Args:
            model: the built model. Config sections that it stores count as used.
            among: glob patterns, separated by spaces. Only keys that match one are reported.
            but: patterns of the same form, for keys that this call does not report.
        """
        kept = [pattern for module in model.modules() for pattern in _kept_by(module)]
        maybe_later = " ".join([keys_of(Kind.READ_EACH_CALL), *kept])
        reasons = _capped_sizes(dict(flatten(self.cfg))) | self.idle
        for key in sorted(self._not_yet_warned):
            reason = next((text for keys, text in reasons.items() if matches(key, keys)), None)
            if not (reason or key in self.read or matches(key, maybe_later)):
                reason = "with this model and these settings"
            if reason and matches(key, among) and not matches(key, but):
                self._not_yet_warned.remove(key)
                warn_of_no_effect(key, reason)


def warn_of_no_effect(setting: str, reason: str) -> None:
    """Log that a key, flag or argument has no effect. `reason` is a phrase such as "on a CPU"."""
    logger.warning("%s has no effect %s.", setting, reason)


def note_idle(cfg: CfgNode, keys: str, reason: str) -> None:
    """Mark config keys as having no effect, even if some part of the model reads them.

    Args:
        cfg: the `cfg` of a `Usage`. With any other config, this does nothing.
        keys: glob patterns, separated by spaces.
        reason: the end of the warning "KEY has no effect ...", such as "without a GPU".
    """
    if isinstance(cfg, _Watched) and cfg.usage:
        cfg.usage.idle[keys] = reason


def _capped_sizes(values: dict[str, Any]) -> dict[str, str]:
    """Return the MIN_SIZE keys that have no effect, since their MAX_SIZE is lower, with reasons."""
    reasons = {}
    for key, value in values.items():
        limit = key.replace(".MIN_SIZE", ".MAX_SIZE")
        if limit != key and limit in values and value:
            least = min(value) if isinstance(value, list) else value
            if least > values[limit]:
                reasons[key] = f"beyond {values[limit]}, where {limit} caps it. Raise that too"
    return reasons


def _kept_by(part: Any, depth: int = 3) -> Iterator[str]:
    """Yield a glob pattern for each config section that a module stores and so may read later.

    The section may be up to `depth` attributes away from the module.
    """
    for value in getattr(part, "__dict__", {}).values():
        if isinstance(value, _Watched):
            yield f"{value.prefix}*"
        elif depth > 1:
            yield from _kept_by(value, depth - 1)


class _Watched(CfgNode):
    """A config that records which keys are read. Copying, dumping and `flatten` do not count."""

    usage: Usage | None = None
    prefix = ""

    def __getitem__(self, key: str) -> Any:
        if self.usage:
            self.usage.read.add(self.prefix + key)
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # Without this, `**options` would go around `__getitem__`.

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> Any:
        return {key: self[key] for key in self}.items()

    def dump(self, **options: Any) -> str:
        return _copy(self, CfgNode).dump(**options)

    def __deepcopy__(self, _: dict) -> CfgNode:
        return _copy(self, _Watched, self.usage, self.prefix)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (_copy(self, CfgNode),)  # Another process gets a plain config.


def _copy(node: CfgNode, kind: type, usage: Usage | None = None, prefix: str = "") -> CfgNode:
    new = kind()
    for key, value in dict.items(node):
        is_node = isinstance(value, CfgNode)
        new[key] = _copy(value, kind, usage, f"{prefix}{key}.") if is_node else copy.deepcopy(value)
    # Copy the node's flags, such as whether it is frozen.
    vars(new).update({name: copy.copy(vars(node)[name]) for name in vars(new)})
    if usage:
        vars(new).update(usage=usage, prefix=prefix)
    return new
