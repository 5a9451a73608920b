"""Class names such as "fire hydrant", and rules to find the one that is a phrase's subject."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

# English words of grammar, which name nothing. "can", "may", "mine" and "will" are not among them,
# since a label may well mean a tin, a pit or a person by those.
FUNCTION_WORDS = frozenset(
    """a about above across after against all almost along also although am amid among amongst an
    and another any anybody anyone anything are around as at atop be because been before behind
    being below beneath beside besides between beyond both but by cannot could despite did do does
    doing done down during each either else even ever every everybody everyone everything except few
    for from had has have having he her here hers herself him himself his how however i if in inside
    into is it its itself just least less many me might more most much must my myself near neither
    never next no nobody none nor not nothing now of off on once only onto or other others our ours
    ourselves out outside over own per perhaps quite rather same several shall she should since so
    some somebody someone something such than that the their theirs them themselves then there
    therefore these they this those though through throughout thus to too toward towards under
    underneath unless until up upon us very via was we were what whatever when whenever where
    whereas wherever whether which while whilst who whoever whom whose why with within without would
    yet you your yours yourself""".split()  # noqa: SIM905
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
