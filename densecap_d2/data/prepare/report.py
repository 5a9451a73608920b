"""The report of the labels and pictures that were dropped or repaired in preparing a dataset."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

EXAMPLES = 3


@dataclass
class Report:
    """Counts how often each problem occurred, and keeps a few examples of each."""

    counts: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, example: object) -> None:
        self.add_many(reason, 1, [example])

    def add_many(self, reason: str, count: int, examples: Iterable[object]) -> None:
        if count:
            self.counts[reason] = self.counts.get(reason, 0) + int(count)
            shown = self.examples.setdefault(reason, [])
            shown += map(str, islice(examples, EXAMPLES - len(shown)))

    def __str__(self) -> str:
        lines = []
        for reason, count in sorted(self.counts.items()):
            lines.append(f"{count:>9,}  {reason}")
            lines += [f"{'':13}{example}" for example in self.examples[reason]]
        return "\n".join(lines)
