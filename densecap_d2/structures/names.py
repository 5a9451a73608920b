"""What things are called, and which of them a phrase is about."""

from collections.abc import Iterable, Sequence


class Names:
    """A list of names, each of one word or several, in lower case."""

    def __init__(self, names: Iterable[str]) -> None:
        self.ids = {name: i for i, name in enumerate(dict.fromkeys(names))}
        self.names = list(self.ids)
        self._longest = max((len(name.split()) for name in self.ids), default=0)

    def __len__(self) -> int:
        return len(self.ids)

    def mentions(self, words: Sequence[str]) -> list[slice]:
        """Where names stand. Of several in a row, as in "an orange cat", only the last is one."""
        found: list[slice] = []
        start = 0
        while start < len(words):
            ends = range(min(start + self._longest, len(words)), start, -1)
            end = next((end for end in ends if " ".join(words[start:end]) in self.ids), None)
            if end and found and found[-1].stop == start:
                found.pop()
            if end:
                found.append(slice(start, end))
            start = end or start + 1
        return found

    def subject(self, words: Sequence[str]) -> slice:
        """The first name, or else the last word."""
        return next(iter(self.mentions(words)), slice(len(words) - 1, len(words)))
