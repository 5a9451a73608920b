"""Which files make up a dataset, and in which layout."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import DenseCapError
from .coco import read_coco
from .records import SPLITS, Record
from .report import Report
from .table import read_table
from .visual_genome import read_visual_genome

PICTURE_FOLDERS = ("images", "VG_100K", "VG_100K_2", "", "images/VG_100K", "images/VG_100K_2")
TABLES = (".csv", ".tsv")


@dataclass(frozen=True)
class Source:
    root: Path
    read: Callable[[tuple[Path, ...], Report], Iterator[Record]]
    files: tuple[Path, ...]
    image_root: Path
    caption_field: str | None = None

    @property
    def splits_file(self) -> Path | None:
        return _first(self.root, "splits.json", "densecap_splits.json")

    @property
    def picture_folders(self) -> list[Path]:
        """Where a picture's file name may start."""
        return [f for name in PICTURE_FOLDERS if (f := self.image_root / name).is_dir()]


def find_source(
    path: str | os.PathLike,
    image_root: str | os.PathLike | None = None,
    version: str | None = None,
    caption_field: str | None = None,
) -> Source:
    """The dataset in a folder, or in one CSV or COCO-style JSON file.

    `version` picks among the files of Visual Genome's versions.
    """
    path = Path(path).expanduser().resolve()
    root = path if path.is_dir() else path.parent
    pictures = Path(image_root).expanduser().resolve() if image_root else root
    if not path.exists():
        raise DenseCapError(f"{path}: no such folder or file. Give the path of a dataset.")
    if path.is_file():
        reader = read_table if path.suffix.lower() in (*TABLES, ".txt") else read_coco
        return Source(root, reader, (path,), pictures, caption_field)
    for candidate in [version] if version else ["1.2", "1.0"]:
        if files := _visual_genome_files(root, candidate):
            return Source(root, read_visual_genome, files, pictures, caption_field)
    if coco := tuple(file for split in SPLITS if (file := _first(root, f"{split}.json"))):
        return Source(root, read_coco, coco, pictures, caption_field)
    single = [
        f for f in root.iterdir() if f.suffix.lower() in TABLES or f.name == "annotations.json"
    ]
    if len(single) == 1:
        return find_source(single[0], image_root, caption_field=caption_field)
    names = visual_genome_names(version or "1.2")
    raise DenseCapError(
        f"{root} holds no dataset that is recognised. It needs {' and '.join(names)} "
        "(Visual Genome's layout), or train.json or annotations.json (COCO-style), "
        "or exactly one .csv file. You can also give the path of a .json or .csv file itself."
    )


def visual_genome_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser() / "visual_genome"


def visual_genome_source(version: str) -> Source:
    """Visual Genome itself, with the published splits. Version 1.4 has the regions of 1.2."""
    root = visual_genome_root().resolve()
    source = Source(root, read_visual_genome, _visual_genome_files(root, version), root)
    if (
        source.files
        and source.splits_file
        and any(any(f.glob("*.jpg")) for f in source.picture_folders)
    ):
        return source
    regions, images = visual_genome_names(version)
    raise DenseCapError(
        f"Visual Genome {version} is not complete in {root}. That folder needs:\n"
        f"  {regions:<30}from the Visual Genome site; it may stay zipped\n"
        f"  {images:<30}likewise\n"
        f"  {'VG_100K/, VG_100K_2/':<30}images.zip and images2.zip, unzipped (or all in images/)\n"
        f"  {'densecap_splits.json':<30}from info/ in https://github.com/jcjohnson/densecap\n"
        f"To fetch what is missing: densecap-d2 prepare --download --vg-version {version} {root}\n"
        "If it is elsewhere, set DETECTRON2_DATASETS to the folder above visual_genome. "
        "For other data, pass --data DIR."
    )


def visual_genome_names(version: str) -> tuple[str, str]:
    suffix = "_v1" if version == "1.0" else ""
    return f"region_descriptions{suffix}.json", f"image_data{suffix}.json"


def _visual_genome_files(root: Path, version: str) -> tuple[Path, ...]:
    found = [_first(root, name, f"{name}.zip") for name in visual_genome_names(version)]
    return tuple(filter(None, found)) if all(found) else ()


def _first(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)
