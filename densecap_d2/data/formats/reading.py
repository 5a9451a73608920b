"""What the readers of one dataset share: the report, the captions' rule, and the bad rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ...errors import DenseCapError
from ...io.jsonio import MALFORMED, misfit
from ..prepare.report import Report
from ..records import Box, Record
from .captions import Captions, Choice

T = TypeVar("T")

BAD_ROWS = "rows that cannot be read: dropped"


class Reading:
    """One pass over a dataset's label files.

    Args:
        choice: Where the captions are. Afterwards, `captions.better_choice` tells if it was right.
        lenient: Whether a bad row is dropped and reported. If not, it is an error.
        unpack_to: The folder for pictures that are inside the files. Without one they stay there.
    """

    def __init__(
        self, choice: Choice | None = None, lenient: bool = False, unpack_to: Path | None = None
    ) -> None:
        self.captions = Captions(choice or Choice())
        self.lenient = lenient
        self.unpack_to = unpack_to
        self.report = Report()
        self.notes: list[str] = []
        self.held_pictures: dict[str, Record] = {}  # Those inside rows, by their bytes' digest.
        self._loaded: dict[tuple[Callable, Path], Any] = {}

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(
        self,
        record: Record,
        box: Box,
        fields: Mapping[str, Any],
        region_id: Any = None,
        label: str | None = None,
    ) -> None:
        """Give a record a region for each caption among `fields`, or one with an empty phrase.

        `label` names a field that is the caption if no other is.
        """
        first, *others = self.captions.find(record.file_name, box, fields, label) or [""]
        record.regions += [(region_id, *box, first), *((None, *box, text) for text in others)]

    def leave_out(self, shape: object, image: str) -> None:
        self.report.add("shapes that give no box: dropped", f"{image}: {shape!s:.40}")

    @contextmanager
    def row(self, file: Path, place: str, layout: str) -> Iterator[None]:
        """Read one row inside. If it lacks a key or has a value of the wrong kind, drop it."""
        try:
            yield
        except MALFORMED as error:
            self.drop(misfit(file, place, layout, error))

    def drop(self, error: DenseCapError) -> None:
        """Report a row that cannot be read, or raise its error if this reading is not lenient."""
        if not self.lenient:
            raise error
        self.report.add(BAD_ROWS, error)

    def once(self, load: Callable[[Path, "Reading"], T], file: Path) -> T:
        """Return what `load` makes of a file that many label files share, and load it only once."""
        if (load, file) not in self._loaded:
            self._loaded[load, file] = load(file, self)
        return self._loaded[load, file]
