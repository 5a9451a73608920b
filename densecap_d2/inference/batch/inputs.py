"""The handling of input files and outputs that `predict` and `search` share."""

import logging
import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ...checkpoint import DEFAULT_MODEL, find_model
from ...errors import DenseCapError
from ...io.files import check_not_inputs, digest
from ...io.listing import MEDIA_SUFFIXES, LeftOut
from ...io.overwriting import is_untouched_output
from .. import sources
from ..result import Description
from . import outputs
from .ending import Ending

logger = logging.getLogger(__name__)

# A marker file. It is put in an output folder that was empty or new, and so holds only drawings.
DRAWINGS_MARK = ".densecap_d2_drawings"


class Batch:
    """Holds a command's input files, and keeps count of the unreadable ones.

    An unreadable file is logged and skipped. `write` raises for it once the others are done.
    """

    def __init__(self, inputs: Sequence[str], drawings: Path | None = None) -> None:
        """List the files of `inputs`, which are paths, folders or globs.

        `drawings` is the output folder for drawings. If it lies inside an input folder, the earlier
        drawings in it are not listed.
        """
        self.ending = Ending()
        errors: list[DenseCapError] = []
        left_out = LeftOut()
        found = sources.expand(inputs, errors.append, left_out)
        # Leave out an earlier run's drawings, unless the user names them or their folder as an
        # input.
        if drawings and drawings.is_dir():
            inner = drawings.resolve()
            if not any(Path(name).resolve().is_relative_to(inner) for name in inputs):
                found = (file for file in found if not _is_drawing(file, inner))
        by_place: dict[str, Path] = {}
        for file in found:  # A file that is named twice counts once.
            by_place.setdefault(os.path.abspath(file), file)  # noqa: PTH100
        self.files = list(by_place.values())
        if not (self.files or errors):
            raise DenseCapError(
                f"{inputs[0]} holds only macOS's metadata or earlier drawings. Name the pictures."
            )
        if not self.files:
            raise errors[0]
        self._remarks = [str(left_out)] if left_out else []  # The HTML page shows these.
        for error in errors:
            self.skip(error)
        self._inputs = len(self.files) + len(errors)
        self.new_folder = drawings if drawings and not any(drawings.glob("*")) else None

    def protect(self, outputs: Iterable[Path | None], others: Iterable[str | Path | None]) -> None:
        """Raise if an output would overwrite an input, one of the `others`, or another output."""
        check_not_inputs(outputs, chain(self.files, (Path(name) for name in others if name)))

    def skip(self, error: DenseCapError) -> None:
        self.ending.skipped.append(str(error))
        logger.error("skipped: %s", error)
        self._remarks.append(f"Skipped: {error}")

    def report_sinks(self, args: Namespace, title: str, settings: object) -> list[Any]:
        """Return the sinks of --json and --html, where those are given.

        `settings` stands for everything but the inputs that decides the results.
        """
        self.ending.work = digest(settings, sorted(map(os.path.abspath, self.files)))
        sinks = [outputs.json_sink(args.json, self.ending)] if args.json else []
        return sinks + (
            [outputs.html_sink(args.html, title, self.ending, self._remarks)] if args.html else []
        )

    def write(self, results: Iterable[Description], sinks: list[Any], drawings: Any = None) -> None:
        """Pass the results to `outputs.write_all`, and then raise if any input was skipped.

        If no input could be read, no output is written.
        """
        outputs.write_all(self._unless_all_fail(results), sinks, drawings, self.ending)
        if skipped := len(self.ending.skipped):
            raise DenseCapError(f"{skipped} of the inputs could not be read. The rest are done.")

    def _unless_all_fail(self, results: Iterable[Description]) -> Iterator[Description]:
        yield from self._marking(results)
        if not self.ending.finished and len(self.ending.skipped) >= self._inputs:
            raise DenseCapError(
                f"{self._inputs} of the inputs could not be read, and there are no others. "
                "Any earlier results are left as they were."
            )

    def _marking(self, results: Iterable[Description]) -> Iterator[Description]:
        """Yield the results. Before the first, put DRAWINGS_MARK in a new drawings folder."""
        for result in results:
            if self.new_folder:
                self.new_folder.mkdir(parents=True, exist_ok=True)
                (self.new_folder / DRAWINGS_MARK).touch()
                self.new_folder = None
            yield result


def _is_drawing(file: Path, folder: Path) -> bool:
    return file.resolve().is_relative_to(folder) and (
        (folder / DRAWINGS_MARK).exists() or is_untouched_output(file)
    )


def model_file(args: Namespace) -> Path:
    return find_model(args.model or DEFAULT_MODEL)


def check_not_media(reports: Iterable[Path | None]) -> None:
    """Refuse a report that is named like a picture, as `--json *.jpg` would overwrite a photo."""
    for path in reports:
        if path and path.suffix.lower() in MEDIA_SUFFIXES:
            raise DenseCapError(
                f"{path} is the name of a picture or video, and would get text. "
                "Give --json, --jsonl, --csv or --html a file of its own."
            )


def printer(is_all_there_is: bool) -> Any:
    """Return a sink that prints each result.

    `is_all_there_is` says that printing is the run's only output. If it is False, a closed pipe is
    ignored, so that the output files are still finished.
    """

    def show(result: Description) -> None:
        with nullcontext() if is_all_there_is else suppress(BrokenPipeError):
            tqdm.write(result.to_text(with_confidence=sys.stdout.isatty()))

    return nullcontext(show)
