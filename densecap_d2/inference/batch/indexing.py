"""The work of `index`, in a form that can be sent to another process."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...errors import DenseCapError
from ..captioner import DenseCaptioner
from ..library.library import Library
from ..search import Candidates
from .startup import long_lived


@dataclass
class IndexingJob:
    model: str | None  # As `DenseCaptioner.load` takes it. It is loaded on first use.
    device: str | None
    overrides: list[str]
    batch_size = 2  # This only decides how many photos a process is sent at a time.

    def __reduce__(self) -> tuple:
        return IndexingJob, (self.model, self.device, self.overrides)  # A copy loads its own model.

    def run(
        self, files: Iterable[Path], wanted: None = None
    ) -> Iterator[Candidates | DenseCapError]:
        """Yield each photo's candidates in turn, or why it cannot be read."""
        return self.library.encode(files)

    @cached_property
    def library(self) -> Library:
        with long_lived():
            return DenseCaptioner.load(self.model, self.device, self.overrides).library
