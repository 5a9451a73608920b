"""Class names such as "fire hydrant", and rules to find the one that is a phrase's subject."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

# English words that name nothing, although a phrase that was cut short may end in one.
FUNCTION_WORDS = frozenset(
    """a about above across after against along also am among an and another any are around as at
    atop be because been before behind being below beneath beside between both but by down during
    each for from had has have he her here hers him his in inside into is it its my near next no not
    of off on onto or other our out outside over she so some than that the their them there these
    they this those through to too toward towards under underneath up upon very was we were what
    where which while who whose with within without you your""".split()  # noqa: SIM905
)


class Names:
    """An indexed list of lower-case class names, such as "dog" and "fire hydrant"."""

    def __init__(self, names: Iterable[str]) -> None:
        self.ids = {name: i for i, name in enumerate(dict.fromkeys(names))}
        self.names = list(self.ids)
        self._longest = max((len(name.split()) for name in self.ids), default=0)

    def __len__(self) -> int:
        return len(self.ids)

    def mentions(self, words: Sequence[str]) -> list[slice]:
        """Return a slice of `words` for each name that occurs in the phrase, from left to right.

        The longest match wins. Of adjacent names, as in "an orange cat", only the last counts.
        """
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
        """Return the slice of `words` that holds the first name or, without one, the last word."""
        return next(iter(self.mentions(words)), slice(len(words) - 1, len(words)))

    def guess(self, words: Sequence[str]) -> str:
        """Return the phrase's first name, or else its last word that is no function word, or ""."""
        if found := self.mentions(words):
            return " ".join(words[found[0]])
        return next((word for word in reversed(words) if word not in FUNCTION_WORDS), "")

    def find_new(self, phrases: Sequence[Sequence[str]], known: Iterable[str]) -> list[str]:
        """Return the words of these phrases that should be added to the list of names.

        A word that is no function word qualifies by either of two rules:

        1. It is not in `known`, and in at least half of its uses no name comes before it or
        directly after it. Words are tested from the most frequent down, and each accepted word
        counts as a name from then on. So a frequent "blorp" keeps the other words of "a zorby blorp
        snarfing" from becoming names.

        2. It ends a phrase that contains no name, and it is the last word in at least half of its
        uses. The second condition excludes adjectives such as "black".

        Args:
            phrases: the training phrases, each split into words.
            known: the words that are in the model's vocabulary already.
        """
        uses = defaultdict(list)
        for words in phrases:
            for place, word in enumerate(words):
                uses[word].append((words, place))

        def mostly(votes: list[bool]) -> bool:
            return 2 * sum(votes) >= len(votes)

        names, unknown = Names(self.names), uses.keys() - set(known) - FUNCTION_WORDS
        for word in sorted(unknown, key=lambda w: (-len(uses[w]), -uses[w][0][1], w)):
            trial = Names([*names.names, word])
            votes = [
                trial.subject(words) == slice(i, i + 1) and not names.mentions(words[:i])
                for words, i in uses[word]
            ]
            if mostly(votes):
                names = trial
        nameless = (words for words in phrases if words and not names.mentions(words))
        last = sorted({words[-1] for words in nameless} - FUNCTION_WORDS)
        endings = [w for w in last if mostly([i == len(words) - 1 for words, i in uses[w]])]
        return names.names[len(self) :] + endings
