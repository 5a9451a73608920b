"""The state that format readers share while they read one dataset."""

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
    """The options and state of one pass over a dataset's label files.

    Every format's reader takes one. It selects the captions, and collects a `report` of dropped or
    repaired labels and `notes` for the user.

    Args:
        choice: The fields to read captions from. After the pass, `captions.better_choice` says
            whether to read again with other fields.
        lenient: Whether a malformed row is dropped and reported. If not, it raises an error.
        unpack_to: The folder to extract embedded pictures to. If it is None, none are extracted.
    """

    def __init__(
        self, choice: Choice | None = None, lenient: bool = False, unpack_to: Path | None = None
    ) -> None:
        self.captions = Captions(choice or Choice())
        self.lenient = lenient
        self.unpack_to = unpack_to
        self.report = Report()
        self.notes: list[str] = []
        # The records of embedded pictures, by the hash of their bytes.
        self.held_pictures: dict[str, Record] = {}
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
        """Append a region to `record` for each caption in `fields`.

        If there is no caption, one region with an empty phrase is appended.

        Args:
            box: The x, y, width and height of the regions.
            fields: The annotation's fields by name, in which the captions are looked for.
            region_id: The annotation's id in the file. Only the first region gets it.
            label: The name of a field to use as the caption if no other field gives one.
        """
        first, *others = self.captions.find(record.file_name, box, fields, label) or [""]
        record.regions += [(region_id, *box, first), *((None, *box, text) for text in others)]

    def leave_out(self, shape: object, image: str) -> None:
        self.report.add("shapes that give no box: dropped", f"{image}: {shape!s:.40}")

    @contextmanager
    def row(self, file: Path, place: str, layout: str) -> Iterator[None]:
        """Wrap the parsing of one row, and `drop` the row if a key is missing or a value is bad.

        `place` ("line 3") and `layout` ("like {id, bbox}") go into the error message.
        """
        try:
            yield
        except MALFORMED as error:
            self.drop(misfit(file, place, layout, error))

    def drop(self, error: DenseCapError) -> None:
        """Add a malformed row's error to the report, or raise it if `lenient` is off."""
        if not self.lenient:
            raise error
        self.report.add(BAD_ROWS, error)

    def once(self, load: Callable[[Path, "Reading"], T], file: Path) -> T:
        """Return `load(file, self)`, computed only once per pass for each `load` and `file`."""
        if (load, file) not in self._loaded:
            self._loaded[load, file] = load(file, self)
        return self._loaded[load, file]
