"""Upgrading the configs and weights that releases up to 0.2.0 stored, which have format 1.

In those, `cocg` and `general` were a `DenseCapRCNN` with all its parts under `roi_heads`. The
papers' models and `starter` need no change.
"""

import math
from functools import reduce
from typing import Any, TypeVar

from ..config import KEYS
from ..config.former import FORMER_DEFAULTS, RETIRED_KEYS

T = TypeVar("T")

_EVERYDAY_DECODERS = ("NamingDecoder", "GroundedDecoder", "LanguageModelDecoder")
# Maps each module of format 1 to its place in an `EverydayRCNN`. The first match applies.
_MOVED = {
    "roi_heads.encoder.early_norm": "finder.pooler.early_norm",
    "roi_heads.encoder": "finder.encoder",
    "roi_heads.scorer": "finder.scorer",
    "roi_heads.context": "describer.context",
    "roi_heads.decoder.namer": "finder.namer",
    "roi_heads.decoder.briefing": "describer.name_input",
    "roi_heads.decoder.chooser": "describer.mentions.chooser",
    "roi_heads.decoder.mention_briefing": "describer.mentions.input",
    "roi_heads.decoder.hint_gate": "describer.mentions.hint_gate",
    "roi_heads.decoder": "describer.lstm",
}
# The modules of format 1 whose parts are now in several places.
_SPLIT = {
    "roi_heads": "finder describer",
    "roi_heads.encoder": "finder.encoder finder.pooler",
    "roi_heads.decoder": "finder.namer describer.lstm describer.name_input describer.mentions",
}


def architecture_name(cfg: Any) -> str:
    """Return the MODEL.META_ARCHITECTURE that a config of any release means. It may be a dict.

    Between this package's two, the decoder's name decides. So a config that builds on a shipped
    one can name any decoder.
    """
    name = cfg["MODEL"]["META_ARCHITECTURE"]
    if name not in ("DenseCapRCNN", "EverydayRCNN"):
        return name
    decoder = cfg["MODEL"].get("DENSECAP", {}).get("DECODER", {}).get("NAME")
    return "EverydayRCNN" if decoder in _EVERYDAY_DECODERS else "DenseCapRCNN"


def upgrade_config(cfg: Any) -> None:
    """Upgrade a whole config, or its plain dict, in place. A current one stays as it is."""
    model, solver = cfg["MODEL"], cfg["SOLVER"]
    if model["ROI_HEADS"]["NAME"] == "GroundedROIHeads":
        model["ROI_HEADS"]["NAME"] = "DenseCapROIHeads"
    model["META_ARCHITECTURE"] = architecture_name(cfg)
    if model["META_ARCHITECTURE"] != "EverydayRCNN":
        return
    for key in ("FROZEN_MODULES", "FRESH_MODULES"):
        moved = (_SPLIT.get(name, to_everyday_key(name)) for name in solver[key])
        solver[key] = " ".join(moved).split()


def upgrade_search_threshold(cfg: Any) -> None:
    """Put TEST.SHOWN.SEARCH_THRESH of a `cocg` or `general` of format 1 on today's scale, in place.

    A search's score was ln(p / SEARCH.LEAST_CHANCE), and is now p. Only such a config names
    `DenseCapRCNN` for these models, so call this before `upgrade_config`. It may be a dict.
    """
    model, shown = cfg["MODEL"], cfg["TEST"].get("SHOWN", {})
    if model["META_ARCHITECTURE"] == "DenseCapRCNN" != architecture_name(cfg):
        model["META_ARCHITECTURE"] = "EverydayRCNN"
        least = model["DENSECAP"].get("SEARCH", {}).get("LEAST_CHANCE", 0.15)
        old = shown.get("SEARCH_THRESH", -math.inf)
        shown["SEARCH_THRESH"] = least * math.exp(min(old, -math.log(least)))


def drop_former_values(cfg: Any) -> None:
    """Remove a stored config's retired keys, and renew its former defaults. It may be a dict."""
    for key in [*RETIRED_KEYS, *FORMER_DEFAULTS]:
        *sections, name = key.split(".")
        node = reduce(lambda parent, section: parent.get(section, {}), sections, cfg)
        if key in RETIRED_KEYS:
            node.pop(name, None)
        elif node.get(name) == FORMER_DEFAULTS[key]:
            node[name] = KEYS[key].default


def upgrade_state(state: dict[str, T]) -> dict[str, T]:
    """Return a state dict of any release under today's keys."""
    if "roi_heads.decoder.namer.vectors" not in state:
        return state
    return {to_everyday_key(key): value for key, value in state.items()}


def to_everyday_key(key: str) -> str:
    """Return the key in an `EverydayRCNN` of a module or tensor under `roi_heads`."""
    return _renamed(key, _MOVED)


def to_papers_key(key: str) -> str:
    """Do the reverse of `to_everyday_key`, so that a papers' model can start from a shipped one."""
    return _renamed(key, {new: old for old, new in _MOVED.items()})


def _renamed(key: str, moved: dict[str, str]) -> str:
    old = next((old for old in moved if f"{key}.".startswith(f"{old}.")), None)
    return key if old is None else moved[old] + key.removeprefix(old)
