"""Extracting turns and pictures from the chat formats that vision-language models train on."""

from collections.abc import Mapping
from typing import Any

from ...io.jsonio import to_text
from ..records import Record
from .entry_picture import record_of
from .reading import Reading

_MODEL = ("assistant", "gpt")
_ONE_TURN = {"query": False, "prefix": False, "response": True, "suffix": True}


def turns(entry: Mapping[str, Any]) -> list[tuple[bool, str]]:
    """Return (is_answer, text) for each turn, where is_answer marks the model's turns."""
    found = [(answers, to_text(entry[key])) for key, answers in _ONE_TURN.items() if key in entry]
    for turn in _messages(entry):
        text = " ".join(to_text(part.get("text")) for part in _parts(turn))
        found.append(((turn.get("role") or turn.get("from")) in _MODEL, text))
    return found


def pictures(entry: Mapping[str, Any], reading: Reading) -> list[Record]:
    """Return a record, without regions yet, for each picture of a conversation."""
    in_turns = [p["image"] for turn in _messages(entry) for p in _parts(turn) if p.get("image")]
    given = entry.get("images") or entry.get("image") or in_turns
    if not given:
        return [record_of(entry, reading)]
    return [record_of({"image": i}, reading) for i in (given if type(given) is list else [given])]


def _messages(entry: Mapping[str, Any]) -> list[Any]:
    return entry.get("messages") or entry.get("conversations") or []


def _parts(turn: Mapping[str, Any]) -> list[Any]:
    content = turn.get("content") or turn.get("value")
    return content if isinstance(content, list) else [{"text": content}]
