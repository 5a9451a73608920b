"""Deciding which of an annotation's fields holds its caption, in the same way for all formats.

Empty fields are skipped, and a text that describes the whole picture is not used for a region. If
several fields could be the caption, the message lists them with an example each.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import lru_cache
from typing import Any, NamedTuple

from ...errors import DenseCapError
from ..records import Box

# The usual names of caption fields, best first, and of class fields, all normalised by `plain`.
CAPTION_NAMES = (
    *("caption", "captions", "phrase", "phrases", "description", "descriptions"),
    *("objectdescriptions", "sentence", "sentences", "text", "transcription"),
)
_CLASS_NAME = re.compile(r"(label|class|category)(name|s|es)?|categories|name")
_NOT_TEXT = re.compile(r"segmentation|mask|.*[_ ]id|id|uuid|(shape|bbox)_type", re.IGNORECASE)
_SEVERAL_WORDS = re.compile(r"\S\s+\S|[\u3040-\u9fff]{4}")  # Chinese and Japanese have no spaces.
_SAMPLE = 1000  # How many regions, or values of one field, are sampled to judge the fields.
_FIX = "Name the one to read with --caption-field NAME."

Texts = Mapping[str, list[str]]  # The texts in each field, by its name.


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a key or column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


class Choice(NamedTuple):
    """Where captions are looked for. By default, that is in the fields with the usual names."""

    field: str | None = None  # The field that the user named. If it is set, no other is read.
    fallback: str | None = None  # The field to read where the usual ones are empty.
    of_pictures: frozenset[str] = frozenset()  # Fields that describe whole pictures.


class Captions:
    """Finds each region's captions by a `Choice`, and collects statistics to check that choice."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self.used = Counter[str]()  # For each field, how many boxes got their captions from it.
        # Set once a single field has given all of over `_SAMPLE` captions, and no field beside it
        # could outrank it. Boxes with the same fields, nested ones too, then need no search.
        self.settled: str | None = None
        self._settled_fields = set[str]()
        if choice.field:
            self._names = [plain(choice.field), plain(choice.field.split(".")[-1])]
        else:
            self._names = [*CAPTION_NAMES, *map(plain, filter(None, [choice.fallback]))]
        # The picture, box and texts of the first `_SAMPLE` regions that have a caption.
        self._sample: list[tuple[str, Box, Texts]] = []
        # For the regions without a caption: sample texts of each field, and its count of regions.
        self._uncaptioned: dict[str, list[str]] = defaultdict(list)
        self._uncaptioned_counts = Counter[str]()
        # The class-label fields that were used because a region had no caption.
        self._labels = set[str]()
        # The fields that are not attached to any box, keyed by what they seem to describe:
        # "regions", "picture" or "either".
        self._unattached: dict[str, set[str]] = defaultdict(set)

    def find(
        self, picture: str, box: Box, fields: Mapping[str, Any], label: str | None = None
    ) -> list[str]:
        """Return the captions among a box's `fields`, and update the statistics.

        `label` is the name of the box's class field, if it has one. That field is used when no
        caption field is filled, unless the user named a field with --caption-field.
        """
        if text := self.settled_text(fields):
            return [text]
        texts = self._filled(fields)
        if name := self._best(texts):
            if len(self._sample) < _SAMPLE:
                self._sample.append((picture, box, texts))
            elif self.used.keys() == {name} and name == self._best(dict(_flatten(fields))):
                self.settled, self._settled_fields = name, set(_names_in(fields))
        else:
            for key, words in _in_words(texts).items():
                self._uncaptioned[key] += words[: _SAMPLE - len(self._uncaptioned[key])]
                self._uncaptioned_counts[key] += 1
            # A label without a letter is a class number, unless the box has no other field.
            usable = texts if len(fields) == 1 else _in_words(texts)
            if self.choice.field or label is None or label not in usable:
                return []
            self._labels.add(name := label)
        self.used[name] += 1
        return texts[name]

    def settled_text(self, fields: Mapping[str, Any]) -> str | None:
        """Return and count a box's caption if it needs no search, or else return None.

        This fast path matters with millions of regions.
        """
        if self.settled and _names_in(fields) == self._settled_fields:
            text = fields.get(self.settled)
            if isinstance(text, str) and is_filled(text):
                self.used[self.settled] += 1
                return text
        return None

    def are_among(self, fields: Mapping[str, Any]) -> bool:
        """Tell whether any of these fields would give a caption."""
        return bool(self._best(self._filled(fields)))

    def note_unattached_field(self, name: str, texts: int, boxes: int) -> None:
        """Record whether a field that is not attached to a box describes regions or the picture.

        Args:
            name: The field's name.
            texts: The number of texts that the field has for one picture.
            boxes: The number of boxes in that picture.
        """
        self._unattached["regions" if texts > 1 else "picture" if boxes > 1 else "either"].add(name)

    def saw_of_picture(self, name: str) -> None:
        """Note a field that is known to describe a whole picture."""
        self._unattached["picture"].add(name)

    def better_choice(self, file: object) -> Choice | None:
        """Return a better `Choice` to read the files again with, or None if this one was right.

        Call it after all files are read. If the caption field is missing or ambiguous, it raises a
        DenseCapError that names `file`.
        """
        choice = self.choice
        if choice.field:
            if not self.used:
                raise self._refusal(file, f"no region has text in the field {choice.field!r}")
            return None
        of_pictures = self._unattached["picture"] - self._unattached["regions"]
        if self._repeated() and self._something_tells_boxes_apart():
            of_pictures |= self._repeated()
        if of_pictures - choice.of_pictures:
            return Choice(of_pictures=choice.of_pictures | of_pictures)
        if not choice.fallback:
            fallback = self._fallback_field(file) if self._sample else self._likeliest(file)
            if fallback:
                return choice._replace(fallback=fallback)
        if self._maybe_of_pictures() and len(rivals := self._rivals(with_classes=True)) > 1:
            raise self._refusal(file, "several fields could be the captions", rivals)
        return None

    def notes(self) -> Iterator[str]:
        """Yield notes for the user about fields that were ignored or may be the wrong ones."""
        if self.choice.field:
            return
        for name in sorted(self.choice.of_pictures):
            yield f"{name!r} has one text for all boxes of a picture, so it is not their caption."
        if len(rivals := self._rivals(with_classes=False)) > 1:
            yield (
                f"Any of {', '.join(map(repr, rivals))} could be the captions. The regions have "
                f"{_examples(rivals)}. --caption-field NAME chooses."
            )
        for name in sorted(self._maybe_of_pictures() | self._repeated(min_pictures=3)):
            yield f"{name!r} may describe whole pictures, and not regions. Check with --preview."

    def _filled(self, fields: Mapping[str, Any]) -> dict[str, list[str]]:
        chosen = [(name, value) for name, value in fields.items() if name == self.choice.field]
        pairs = ((name, _texts(value)) for name, value in [*_flatten(fields), *chosen])
        return {name: t for name, t in pairs if t and name not in self.choice.of_pictures}

    def _best(self, texts: Texts) -> str | None:
        named = {plain(name): name for name in texts}
        return next((named[key] for key in self._names if key in named), None)

    def _sampled(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for _, _, texts in self._sample:
            for name, words in _in_words(texts).items():
                found[name] += words
        return found

    def _rivals(self, with_classes: bool) -> Texts:
        """Return sample texts of the caption fields, and of other fields with varied phrases.

        Class fields such as "label" count among the others only if `with_classes` is set.
        """
        sampled = self._sampled()
        fields = self._uncaptioned | sampled
        likely = {n for n in _wordy(fields) & _varied(fields) if with_classes or not _is_class(n)}
        usual = {name for name in sampled if plain(name) in self._names}
        return {name: texts for name, texts in fields.items() if name in likely | usual}

    def _maybe_of_pictures(self) -> set[str]:
        """Return the used caption fields that could describe either a region or its picture.

        Such a field is not attached to a box, and was seen in pictures with only one box.
        """
        return (self._unattached["either"] - self._unattached["regions"]) & set(self.used)

    def _by_picture(self, name: str) -> list[set[tuple[str, ...]]]:
        """Return the different texts of a field in each picture where several boxes have it."""
        boxes, found = defaultdict(set), defaultdict(set)
        for picture, box, texts in self._sample:
            if name in texts:
                boxes[picture].add(box)
                found[picture].add(tuple(texts[name]))
        return [found[picture] for picture in found if len(boxes[picture]) > 1]

    def _repeated(self, min_pictures: int = 1) -> set[str]:
        """Return the used multi-word fields that vary between pictures, but never within one."""
        repeated = set()
        for name in _wordy(self._sampled()) & set(self.used):
            pictures = self._by_picture(name)
            constant = all(len(texts) == 1 for texts in pictures)
            different = len(set[tuple[str, ...]]().union(*pictures))
            if constant and different >= min_pictures and 2 * different > len(pictures):
                repeated.add(name)
        return repeated

    def _something_tells_boxes_apart(self) -> bool:
        """Tell whether a possible caption field or a class field varies within a picture.

        A class field that is not itself a possible caption must vary in at least two pictures. One
        is too little evidence, since two objects of different classes may share a real caption.
        """
        rivals = self._rivals(with_classes=True)
        return any(
            sum(len(texts) > 1 for texts in self._by_picture(name)) >= (1 if name in rivals else 2)
            for name in self._sampled()
            if name in rivals or _is_class(name)
        )

    def _fallback_field(self, file: object) -> str | None:
        """Return the field that holds the captions where the usual ones are empty, if one does."""
        captioned = sum(count for name, count in self.used.items() if name not in self._labels)
        likely = (_wordy(self._uncaptioned) & _varied(self._uncaptioned)) - self._labels
        # Text on only a few regions is more likely a remark, such as why they have no caption.
        common = [name for name in likely if 3 * self._uncaptioned_counts[name] >= captioned]
        instead = [name for name in common if name not in self._sampled() and not _is_class(name)]
        if len(instead) == 1:
            return instead[0]
        if any(self._uncaptioned_counts[name] > captioned for name in common):
            problem = "several fields could be the captions"
            raise self._refusal(file, problem, self._rivals(with_classes=True))
        return None

    def _likeliest(self, file: object) -> str | None:
        """Guess the caption field when no field has a usual name, or raise if it is ambiguous.

        A field with varied texts of several words is preferred. Return None if the class labels
        that `find` fell back on are the best captions.
        """
        fields = self._uncaptioned
        wordy, varied = _wordy(fields), _varied(fields)
        # The class labels stay the captions unless another field is better. If they vary or have
        # several words, a better field must do both. Otherwise, any field that varies is better.
        rivals = wordy & varied if self._labels & (varied | wordy) else varied
        if self._labels and rivals <= self._labels:
            return None
        likely = wordy & varied or varied or wordy
        # A field on few regions may hold remarks, if a varied field covers over twice as many.
        most = max((len(fields[name]) for name in varied), default=0)
        if all(2 * len(fields[name]) < most for name in likely):
            likely = varied
        if len(likely) != 1:
            problem = f"{'several fields' if likely else 'no field'} could be the captions"
            raise self._refusal(file, problem)
        return likely.pop()

    def _refusal(self, file: object, problem: str, fields: Texts | None = None) -> DenseCapError:
        if fields := fields or self._uncaptioned:
            advice = f". The regions have {_examples(fields)}. {_FIX}"
        else:
            advice = (
                ", as the regions have no text at all. Export the labels with a caption for each "
                "box, or name a field of numbers with --caption-field NAME."
            )
        ignored = (f" {name!r} describes whole pictures." for name in self.choice.of_pictures)
        return DenseCapError(f"{file}: {problem}{advice}{''.join(sorted(ignored))}")


def _examples(fields: Texts) -> str:
    examples = [f"{name!r:.40} (such as {texts[0]!r:.40})" for name, texts in fields.items()]
    return ", ".join(examples[:10])


def _is_class(name: str) -> bool:
    return bool(_CLASS_NAME.fullmatch(plain(name)))


def _wordy(fields: Texts) -> set[str]:
    """Return the fields in which at least half of the texts have several words."""
    return {
        name
        for name, texts in fields.items()
        if 2 * sum(bool(_SEVERAL_WORDS.search(text)) for text in texts) >= len(texts)
    }


def _varied(fields: Texts) -> set[str]:
    """Return the fields with more than one distinct text, unlike a constant such as "Region".

    A field with fewer than three texts is too small to judge, and counts unless it is a class
    field.
    """
    return {
        name
        for name, texts in fields.items()
        if len(set(texts)) > 1 or (len(texts) < 3 and not _is_class(name))
    }


def _names_in(fields: Mapping[str, Any]) -> Set[str]:
    """Return the names of the fields, and of those nested in them."""
    if "attributes" not in fields and dict not in map(type, fields.values()):
        return fields.keys()
    return fields.keys() | (name for name, _ in _flatten(fields))


def _flatten(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (name, value) for each field that may hold text, including nested fields.

    Nested fields, as in `attributes`, come first, so that outer fields override them in a dict.
    """
    own = {name: value for name, value in fields.items() if _may_be_own_text(name, value)}
    for name, value in own.items():
        if isinstance(value, dict):
            yield from _flatten(value)
        elif name == "attributes" and isinstance(value, list):
            pairs = (item for item in value if isinstance(item, dict) and "name" in item)
            yield from ((str(pair["name"]), pair.get("value")) for pair in pairs)
    yield from own.items()


def _may_be_own_text(name: str, value: Any) -> bool:
    """Tell whether a field is neither an id, nor geometry, nor a copy of the picture's entry."""
    of_picture = isinstance(value, dict) and plain(name) in ("image", "imageinfo", "picture")
    return not of_picture and not _NOT_TEXT.fullmatch(name)


def _texts(value: Any) -> list[str]:
    """Return the non-empty texts in a field's value.

    The value may be a list, and each text may be wrapped in a dict, as in RefCOCO's {raw, sent}.
    """
    items: Iterable[Any] = value if isinstance(value, list) else [value]
    keys = ("raw", "sent", "caption", "text")
    items = [next(filter(None, map(i.get, keys)), None) if type(i) is dict else i for i in items]
    texts = (str(item) for item in items if type(item) in (str, int, float))
    return [text for text in texts if is_filled(text)]


def is_filled(text: str) -> bool:
    """Tell whether a text is neither blank nor "NaN", which scripts write for a missing value."""
    return text.strip() not in ("", "nan", "NaN")


def _in_words(fields: Texts) -> dict[str, list[str]]:
    """Return the fields with only those texts that contain a letter and are not true or false."""
    words = {name: list(filter(_is_words, texts)) for name, texts in fields.items()}
    return {name: texts for name, texts in words.items() if texts}


def _is_words(text: str) -> bool:
    return bool(re.search(r"[^\W\d_]", text)) and text.lower() not in ("true", "false")
