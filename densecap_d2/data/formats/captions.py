"""The one rule, for all readers, that says which of a region's fields holds its caption.

An empty field never hides a filled one, and a whole picture's text is never a region's. Where
several fields could be the caption, the message lists them with an example each.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from ...errors import DenseCapError
from ..records import Box

# The field names of a caption, by priority, and of a class. All are normalised by `plain`.
CAPTION_NAMES = (
    *("caption", "captions", "phrase", "phrases", "description", "descriptions"),
    *("objectdescriptions", "sentence", "sentences", "text", "transcription"),
)
_CLASS_NAME = re.compile(r"(label|class|category)(name|s|es)?|categories|name")
_NOT_TEXT = re.compile(r"segmentation|mask|.*[_ ]id|id|uuid|(shape|bbox)_type", re.IGNORECASE)
_SEVERAL_WORDS = re.compile(r"\S\s+\S|[\u3040-\u9fff]{4}")  # Chinese and Japanese have no spaces.
_SAMPLE = 1000  # Regions, or values of a field, that are enough to judge it.
_FIX = "Name the one to read with --caption-field NAME."

Texts = Mapping[str, list[str]]  # The texts in each field, by its name.


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a key or column's name without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


class Choice(NamedTuple):
    """Where captions are looked for. By default, that is in the fields with the usual names."""

    field: str | None = None  # The user's choice, which is then the only one.
    fallback: str | None = None  # The field to read where the usual ones are empty.
    of_pictures: frozenset[str] = frozenset()  # Fields that describe whole pictures.


class Captions:
    """Finds each region's captions by a `Choice`, and gathers what shows whether it was right."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        self.used = Counter[str]()  # The fields that gave captions.
        self.settled: str | None = None  # The field that gave all of many captions, if one did.
        if choice.field:
            self._names = [plain(choice.field), plain(choice.field.split(".")[-1])]
        else:
            self._names = [*CAPTION_NAMES, *map(plain, filter(None, [choice.fallback]))]
        # The first regions that have a caption.
        self._sample: list[tuple[str, Box, Texts]] = []
        # By field: the texts of the regions that have no caption, and how many have that field.
        self._uncaptioned: dict[str, list[str]] = defaultdict(list)
        self._uncaptioned_counts = Counter[str]()
        # The fields that were used as a last resort.
        self._labels = set[str]()
        # The fields that are stored outside the boxes, by what they seem to describe.
        self._unattached: dict[str, set[str]] = defaultdict(set)

    def find(
        self, picture: str, box: Box, fields: Mapping[str, Any], label: str | None = None
    ) -> list[str]:
        """Return the captions among a box's `fields`. The field `label` is the last resort."""
        if self.settled and isinstance(text := fields.get(self.settled), str) and is_filled(text):
            self.used[self.settled] += 1  # The usual case, at the speed that millions need.
            return [text]
        texts = self._filled(fields)
        if name := self._best(texts):
            if len(self._sample) < _SAMPLE:
                self._sample.append((picture, box, texts))
            elif self.used.keys() == {name}:
                self.settled = name
        else:
            for key, words in _in_words(texts).items():
                self._uncaptioned[key] += words[: _SAMPLE - len(self._uncaptioned[key])]
                self._uncaptioned_counts[key] += 1
            if self.choice.field or label is None or label not in _in_words(texts):
                return []
            self._labels.add(name := label)
        self.used[name] += 1
        return texts[name]

    def are_among(self, fields: Mapping[str, Any]) -> bool:
        """Tell whether any of these fields would give a caption."""
        return bool(self._best(self._filled(fields)))

    def note_unattached_field(self, name: str, texts: int, boxes: int) -> None:
        """Record whether a field stored outside the boxes describes regions or the picture.

        It has so many `texts` in a picture with so many `boxes`.
        """
        self._unattached["regions" if texts > 1 else "picture" if boxes > 1 else "either"].add(name)

    def saw_of_picture(self, name: str) -> None:
        """Note a field that is known to describe a whole picture."""
        self._unattached["picture"].add(name)

    def better_choice(self, file: object) -> Choice | None:
        """Return the choice to read the files again with, or None if this one was right."""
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
        """Say what a user should know about the choice."""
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
        pairs = ((name, _texts(value)) for name, value in _flatten(fields))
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
        """Return the fields that gave captions, and all others that read like captions."""
        sampled = self._sampled()
        fields = self._uncaptioned | sampled
        likely = {n for n in _wordy(fields) & _varied(fields) if with_classes or not _is_class(n)}
        usual = {name for name in sampled if plain(name) in self._names}
        return {name: texts for name, texts in fields.items() if name in likely | usual}

    def _maybe_of_pictures(self) -> set[str]:
        """Return used fields that may describe pictures, since each of those has only one box."""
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
        """Return the used fields whose text changes from picture to picture, but never in one."""
        repeated = set()
        for name in _wordy(self._sampled()) & set(self.used):
            pictures = self._by_picture(name)
            constant = all(len(texts) == 1 for texts in pictures)
            different = len(set[tuple[str, ...]]().union(*pictures))
            if constant and different >= min_pictures and 2 * different > len(pictures):
                repeated.add(name)
        return repeated

    def _something_tells_boxes_apart(self) -> bool:
        """Tell whether some other field differs between the boxes of a picture.

        A class name must do so in two pictures, since two things may well share a caption.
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
        """Return the one field that varies and has several words, or None if the labels will do."""
        fields = self._uncaptioned
        wordy, varied = _wordy(fields), _varied(fields)
        # Varied fields of several words beat labels. Any varied field beats one constant word.
        rivals = wordy & varied if self._labels & (varied | wordy) else varied
        if self._labels and rivals <= self._labels:
            return None
        likely = wordy & varied or varied or wordy
        # Text on a few regions may be remarks, if another field tells most of them apart.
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
    """Return the fields that vary. One text for every box, such as "Region", says little."""
    return {
        name
        for name, texts in fields.items()
        if len(set(texts)) > 1 or (len(texts) < 3 and not _is_class(name))
    }


def _flatten(fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield every field, those of `attributes` and the like first, so that outer ones prevail."""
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
    """Return the texts in a field, which may hold several, each perhaps as {raw, sent}."""
    items: Iterable[Any] = value if isinstance(value, list) else [value]
    keys = ("raw", "sent", "caption", "text")
    items = [next(filter(None, map(i.get, keys)), None) if type(i) is dict else i for i in items]
    texts = (str(item) for item in items if type(item) in (str, int, float))
    return [text for text in texts if is_filled(text)]


def is_filled(text: str) -> bool:
    """Tell whether a text says anything. Scripts write NaN for a missing one."""
    return text.strip() not in ("", "nan", "NaN")


def _in_words(fields: Texts) -> dict[str, list[str]]:
    """Return the fields without their numbers and truth values."""
    words = {name: list(filter(_is_words, texts)) for name, texts in fields.items()}
    return {name: texts for name, texts in words.items() if texts}


def _is_words(text: str) -> bool:
    return bool(re.search(r"[^\W\d_]", text)) and text.lower() not in ("true", "false")
