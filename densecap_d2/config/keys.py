"""Declaring a config key together with its kind, from which all checks on a config follow."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Flag, auto
from typing import Any


class Kind(Flag):
    """What a key affects, and when it is read. A key may be of several kinds."""

    # The key is part of a model's design. Under MODEL, it must have the value that the weights were
    # trained with, since they could otherwise load without an error and give nonsense.
    DESIGN = 0
    # The weights work with any value.
    FREE = auto()
    # Only training uses it.
    TRAINING = auto()
    # Only prediction uses it, so a resumed run may change it even if no step is left.
    PREDICTING = auto()
    # It only decides a run's first weights, so it has no effect on a resumed run.
    AT_START = auto()
    # It cannot change within a run, since the optimiser's saved state would not fit.
    FIXED = auto()
    # It does not affect what is learned, so a resumed run does not compare it with its checkpoint.
    HOUSEKEEPING = auto()
    # Evaluating or resuming takes it from the model's file, unless the user sets it.
    RECALLED = auto()
    # It counts training steps, and so is scaled with the number of processes.
    STEPS = auto()
    # It does not change what `index` stores of a photo, so all of its values share one store.
    NOT_STORED = auto()
    # Keys of the next three kinds are not read while the model is built, and yet are not unused.
    READ_LATE = auto()  # Training reads it just before its first step.
    READ_BY_COMMAND = auto()  # The command reads it, before or after it trains or evaluates.
    READ_EACH_CALL = auto()  # It is read for each picture, or when the weights are checked.


@dataclass(frozen=True)
class Key:
    """A config key's default value, and the rules that apply to it."""

    default: Any = None  # None for one of Detectron2's own keys.
    kind: Kind | None = None  # None for the kind of the key's section.
    choices: tuple = ()  # If any are given, the value must be one of them.
    registry: str = ""  # The registry of `detectron2.modeling` in which the value must be.
    # For a key of a model's design, these two allow exceptions. The first takes all of the config's
    # values by key, and tells whether that model reads the key at all. The second takes the trained
    # and the new value, and tells whether the weights still work after that change.
    matters: Callable[[dict[str, Any]], bool] = lambda values: True
    harmless: Callable[[Any, Any], bool] = lambda trained, now: False


# Every declaration, by the key's full name. For Detectron2's own keys, that may be a glob pattern.
KEYS: dict[str, Key] = {}


class Section:
    """Declares the keys under one name. Assign a default value, or a `Key`, to an attribute."""

    def __init__(self, name: str, kind: Kind = Kind.DESIGN, **rules: Any) -> None:
        """`kind` and `rules`, which are fields of `Key`, apply to each key that has none itself."""
        vars(self).update(_name=name, _kind=kind, _rules=rules)

    def __setattr__(self, name: str, value: Any) -> None:
        key, own = value if isinstance(value, Key) else Key(value), vars(self)
        kind = own["_kind"] if key.kind is None else key.kind
        KEYS[f"{own['_name']}.{name}"] = replace(key, kind=kind, **own["_rules"])


def keys_of(kinds: Kind) -> str:
    """Return the keys that are of any of these kinds, as glob patterns separated by spaces."""
    return " ".join(name for name, key in KEYS.items() if key.kind and key.kind & kinds)
