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
        inner = drawings and drawings.resolve()
        if inner and not any(Path(name).resolve().is_relative_to(inner) for name in inputs):
            found = [file for file in found if not file.resolve().is_relative_to(inner)]
        self.files: list[Path] = list({file.absolute(): file for file in found}.values())

    def skip(self, error: DenseCapError) -> None:
        self.skipped += 1
        logger.error("skipped: %s", error)

    def write(self, results: Iterable[Description], sinks: list[Any]) -> None:
        outputs.write_all(results, sinks)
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
