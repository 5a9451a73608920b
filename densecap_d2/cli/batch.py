"""What `predict` and `search` share: skipping bad inputs, and writing results."""

import logging
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..errors import DenseCapError
from ..inference import outputs, sources
from ..inference.result import Description

logger = logging.getLogger(__name__)

DRAWINGS_MARK = ".densecap_d2_drawings"  # In a folder that held nothing before it got drawings.


class Batch:
    """A command's input files. One that cannot be read is named and skipped, and fails the run."""

    def __init__(self, inputs: Sequence[str], drawings: Path | None = None) -> None:
        self.skipped = 0
        errors: list[DenseCapError] = []
        found = list(sources.expand(inputs, errors.append))
        if not found:
            raise errors[0]
        for error in errors:
            self.skip(error)
        # An earlier run's drawings inside an input folder are no inputs.
        if drawings and (drawings / DRAWINGS_MARK).exists():
            inner = drawings.resolve()
            if not any(Path(name).resolve().is_relative_to(inner) for name in inputs):
                found = [file for file in found if not file.resolve().is_relative_to(inner)]
        self._new_folder = drawings if drawings and not any(drawings.glob("*")) else None
        self.files: list[Path] = list({file.absolute(): file for file in found}.values())

    def skip(self, error: DenseCapError) -> None:
        self.skipped += 1
        logger.error("skipped: %s", error)

    def write(self, results: Iterable[Description], sinks: list[Any]) -> None:
        try:
            outputs.write_all(results, sinks)
        finally:
            if self._new_folder and self._new_folder.is_dir():
                (self._new_folder / DRAWINGS_MARK).touch()
        if self.skipped:
            raise DenseCapError(
                f"{self.skipped} of the inputs could not be read. The rest are done."
            )


def printer() -> Any:
    return nullcontext(lambda result: tqdm.write(str(result)))


def sinks_for(args: Namespace, title: str) -> list[Any]:
    sinks = [outputs.json_sink(args.json)] if args.json else []
    sinks += [outputs.html_sink(args.html, title)] if args.html else []
    return sinks if str(args.json) == "-" else [*sinks, printer()]
