"""Writing the output folder of `convert`, whole or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..data.prepare.discovery import CONVERTED
from ..data.prepare.index import Index
from ..errors import DenseCapError
from ..io.files import write_json
from .examples import Examples
from .layouts import LAYOUTS

_DRAFT = ".converting"  # In the output folder, until all is written.


def convert(index: Index, layout: str, output: Path) -> str:
    """Write a dataset's pictures, labels and splits into the new or empty folder `output`.

    Args:
        index: The dataset. Images without a picture or a split are left out.
        layout: A key of `LAYOUTS`.

    Returns:
        A summary for the user, with what the layout could not hold.
    """
    _check_source(index)
    with _drafting_folder(output) as draft:
        examples = Examples(index, draft)
        notes = LAYOUTS[layout](examples, draft)
        if not examples.tally.kept_regions:
            raise DenseCapError(
                f"{index.source.labels[0]} has nothing to write: {examples.tally} can be used. "
                "Check that it is the right file."
            )
        write_json(draft / "splits.json", examples.names)
        if any(map(output.resolve().is_relative_to, (index.source.root, index.source.image_root))):
            (draft / CONVERTED).touch()
    sizes = ", ".join(f"{split} {len(names):,}" for split, names in examples.names.items())
    lines = [f"Wrote {output} as {layout}: {examples.tally}.", f"Pictures: {sizes}."]
    if examples.redrawn:
        lines.append(f"{examples.redrawn:,} of them are saved anew, as plain upright JPEG or PNG.")
    return "\n".join([*lines, *notes])


def check_empty(output: Path) -> None:
    """Raise unless `output` is missing, or is a folder with nothing in it but hidden files."""
    if output.exists() and not output.is_dir():
        raise DenseCapError(f"{output} is a file. Give --output a new or empty folder.")
    if any(output.glob("[!.]*")):
        raise DenseCapError(f"{output} is not empty. Give --output a new or empty folder.")


def _check_source(index: Index) -> None:
    if index.refusal:
        raise DenseCapError(index.refusal)
    if not any(image.split for image in index.images):
        raise DenseCapError(
            f"{index.source.splits_file} lists none of the images. Correct it, or remove it."
        )
    if not index.with_pictures():
        raise DenseCapError(
            f"{index.source.labels[0]}: no image has a readable picture. "
            f"{index.picture_advice(index.images[0])}"
        )


@contextmanager
def _drafting_folder(output: Path) -> Iterator[Path]:
    """Yield a hidden folder in `output`, whose contents move up if the `with` block succeeds.

    The draft of a run that was killed is deleted first.
    """
    is_new, draft, lock_file = not output.exists(), output / _DRAFT, output / f"{_DRAFT}.lock"
    output.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(timeout=0)
    except Timeout as error:
        raise DenseCapError(f"Another run is writing {output}. Wait for it, or stop it.") from error
    with lock:
        try:
            check_empty(output)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            yield draft
            for path in sorted(draft.iterdir()):
                path.rename(output / path.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            lock_file.unlink(missing_ok=True)
            if is_new:
                with suppress(OSError):  # It stays if anything is in it.
                    output.rmdir()
