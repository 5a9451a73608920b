"""Tokenizers that split phrases into words, and the vocabulary that maps words to token ids."""

import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ..errors import choose

END = 0  # The token that ends a caption. It also starts one.
UNKNOWN = "<unk>"  # Token 1.

_PUNCTUATION = string.punctuation.encode()


def ascii_words(phrase: str) -> list[str]:
    """Split a phrase as the papers do: in lower case, without punctuation or non-ASCII."""
    return phrase.encode("ascii", "ignore").translate(None, _PUNCTUATION).decode().lower().split()


def unicode_words(phrase: str) -> list[str]:
    """Split a phrase in any script into lower-case words of letters, marks and digits."""
    if phrase.isascii():
        return ascii_words(phrase)
    text = unicodedata.normalize("NFC", phrase.lower())
    return "".join(c for c in text if c.isspace() or unicodedata.category(c)[0] in "LMN").split()


TOKENIZERS: dict[str, Callable[[str], list[str]]] = {"ascii": ascii_words, "unicode": unicode_words}


class Corpus(NamedTuple):
    """Functions that read the training phrases on demand. The defaults give an empty corpus."""

    phrases: Callable[[], Iterable[str]] = tuple
    word_counts: Callable[[], Counter[str]] = Counter  # Cached, unlike a count over `phrases`.


class Vocabulary:
    """Maps words to token ids and back. Id 0 is the end token, 1 is <unk>, and words follow."""

    def __init__(self, words: Iterable[str] = (), tokenizer: str = "unicode") -> None:
        self.words = tuple(words)
        self.tokenizer = tokenizer
        self.tokens = ("<end>", UNKNOWN, *self.words)
        self.ids = {token: i for i, token in enumerate(self.tokens)}
        self._split = choose("The tokenizer", tokenizer, TOKENIZERS)

    @classmethod
    def from_counts(
        cls, counts: Counter[str], *, size: int, min_count: int, tokenizer: str
    ) -> "Vocabulary":
        """Keep the most frequent words, with ties in alphabetical order. `size` includes <unk>."""
        ranked = sorted(counts, key=lambda word: (-counts[word], word))
        return cls([word for word in ranked if counts[word] >= min_count][: size - 1], tokenizer)

    def __len__(self) -> int:
        return len(self.tokens)

    def encode(self, phrase: str) -> list[int]:
        """Return the phrase's tokens, without the start or end token."""
        return [self.ids.get(word, self.ids[UNKNOWN]) for word in self._split(phrase)]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the words before the first end token, as one text."""
        length = ids.index(END) if END in ids else len(ids)
        return " ".join(self.tokens[i] for i in ids[:length])

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments, in a form that JSON can hold."""
        return {"tokenizer": self.tokenizer, "words": list(self.words)}
