"""What the readers of one dataset share: the report, and the choice of the captions' field."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ...errors import DenseCapError
from ..records import Box, Region
from ..report import Report

# Names that can only mean a region's text, best first, and names of its class. All are `plain`.
CAPTION_NAMES = (
    *("caption", "captions", "phrase", "phrases", "description", "descriptions"),
    *("objectdescriptions", "sentence", "sentences", "text", "transcription"),
)
_CLASS_NAME = re.compile(r"(label|class|category)(name|s|es)?|categories|name")
_NOT_TEXT = re.compile(r"segmentation|mask|.*[_ ]id|id|uuid", re.IGNORECASE)
_SAMPLE = 1000  # Values of a field that are enough to judge it.


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A key or column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


class Reading:
    """One pass over a dataset's label files.

    Captions come from `field`, or else from a field with a usual name. If the whole pass finds
    none, `choose_field` says which field to read the files again with.
    """

    def __init__(self, field: str | None = None) -> None:
        self.field = field
        self.report = Report()
        self.notes: list[str] = []
        self.used = Counter[str]()  # The fields that gave captions.
        self._names = (plain(field), plain(field.split(".")[-1])) if field else CAPTION_NAMES
        self._unused: dict[str, list[str]] = defaultdict(list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def regions(self, box: Box, fields: Mapping[str, Any], region_id: Any = None) -> list[Region]:
        """A region for each caption among a box's `fields`, or one with an empty phrase."""
        first, *others = self.captions(fields) or [""]
        return [(region_id, *box, first), *((None, *box, caption) for caption in others)]

    def captions(self, fields: Mapping[str, Any]) -> list[str]:
        if not self.field and isinstance(text := fields.get("caption"), str) and text.strip():
            self.used["caption"] += 1  # The usual case, at the speed that millions of regions need.
            return [text]
        named = {plain(name): (name, value) for name, value in _flatten(fields)}
        if key := next((key for key in self._names if key in named), None):
            name, value = named[key]
            if texts := _texts(value):
                self.used[name] += 1
                return texts
        for name, value in named.values():
            if words := [text for text in _texts(value) if _is_words(text)]:
                self._unused[name] += words[: _SAMPLE - len(self._unused[name])]
        return []

    def leave_out(self, shape: object, image: str) -> None:
        self.report.add("shapes that give no box: dropped", f"{image}: {shape!s:.40}")

    def choose_field(self, file: object) -> str:
        """The one field that reads most like captions: it varies, and has several words."""
        fields = self._unused
        classes = {name for name in fields if _CLASS_NAME.fullmatch(plain(name))}
        wordy = {
            name
            for name, texts in fields.items()
            if 2 * sum(len(text.split()) > 1 for text in texts) >= len(texts)
        }
        # The same text for every box, such as the class "Region", says little.
        varied = {
            name
            for name, texts in fields.items()
            if len(set(texts)) > 1 or (len(texts) < 3 and name not in classes)
        }
        likely = wordy & varied or varied or wordy
        # Text on a few regions may be remarks, if another field tells most of them apart.
        most = max((len(fields[name]) for name in varied), default=0)
        if all(2 * len(fields[name]) < most for name in likely):
            likely = varied
        if len(likely) == 1 and not self.field:
            return likely.pop()

        if self.field:
            problem = f"no region has text in the field {self.field!r}"
        else:
            problem = f"{'several fields' if likely else 'no field'} could be the captions"
        if not fields:
            raise DenseCapError(
                f"{file}: {problem}, as the regions have no text at all. Export the labels with a "
                "caption for each box, or name a field of numbers with --caption-field NAME."
            )
        examples = (f"{name!r:.40} (such as {texts[0]!r:.40})" for name, texts in fields.items())
        raise DenseCapError(
            f"{file}: {problem}. The regions have {', '.join(list(examples)[:10])}. "
            "Name the one to read with --caption-field NAME."
        )


def _flatten(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Every field, with those of `attributes` and the like first, so that outer ones prevail."""
    own = {name: value for name, value in fields.items() if not _NOT_TEXT.fullmatch(name)}
    for name, value in own.items():
        if isinstance(value, dict):
            yield from _flatten(value)
        elif name == "attributes" and isinstance(value, list):
            pairs = (item for item in value if isinstance(item, dict) and "name" in item)
            yield from ((str(pair["name"]), pair.get("value")) for pair in pairs)
    yield from own.items()


def _texts(value: Any) -> list[str]:
    """The texts in a field, which may hold several, each perhaps as RefCOCO's {raw, sent}."""
    items = value if isinstance(value, list) else [value]
    keys = ("raw", "sent", "caption", "text")
    items = [next(filter(None, map(i.get, keys)), None) if type(i) is dict else i for i in items]
    return [str(item) for item in items if type(item) in (str, int, float) and str(item).strip()]


def _is_words(text: str) -> bool:
    return bool(re.search(r"[^\W\d_]", text)) and text.lower() not in ("true", "false")
