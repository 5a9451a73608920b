"""Finding the files that make up a dataset, and their format."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...errors import DenseCapError
from ...io.files import cache_folder
from ...io.jsonio import key_paths
from ..formats import TABLE_SUFFIXES, VISUAL_GENOME, Format, recognise, refcoco
from ..formats.parquet import is_parquet
from ..formats.visual_genome import IMAGES, REGIONS, download_name, find_file, images_file_of
from .discovery import LABEL_DEPTH, SHARD, find_labels, find_splits_file, split_of, walk
from .splits import split_named

PICTURE_FOLDERS = ("images", "VG_100K", "VG_100K_2", "", "images/VG_100K", "images/VG_100K_2")


@dataclass(frozen=True)
class Source:
    """The files that make up a dataset, and their format."""

    root: Path
    format: Format
    labels: tuple[Path, ...]  # The files that hold regions.
    image_root: Path
    caption_field: str | None = None
    passed_over: tuple[Path, ...] = ()  # Files beside them that might have held labels too.
    # Whether `labels` may be versions of the same labels rather than parts of one dataset. That can
    # only be checked by reading them.
    maybe_versions: bool = False

    @cached_property
    def files(self) -> tuple[Path, ...]:
        """The label files, and the others that their reader opens."""
        companions = (other for file in self.labels for other in self.format.companions(file))
        return tuple(dict.fromkeys([*self.labels, *companions]))

    @cached_property
    def unpacked(self) -> Path:
        """The folder to which pictures embedded in the label files are extracted."""
        return cache_folder(self.root) / "pictures"

    @property
    def splits_file(self) -> Path | None:
        return find_splits_file(self.root)

    @property
    def picture_folders(self) -> list[Path]:
        """The existing standard folders that a picture's file name may be relative to."""
        return [f for name in PICTURE_FOLDERS if (f := self.image_root / name).is_dir()]

    def split_of(self, file: Path) -> str | None:
        """Return the split that a label file's name or folder gives to its images, if any."""
        # These files may be named after pictures, so only their folders count.
        if self.format.per_picture or self.maybe_versions:
            return split_of(file.parent.relative_to(self.root))
        if len(self.labels) > 1:
            return split_of(file.relative_to(self.root))
        # A lone test.csv or my_test_labels.json is more likely a whole dataset than a test split.
        if file.suffix.lower() in TABLE_SUFFIXES:
            return None
        return split_named(SHARD.sub("", file.stem))


def find_source(
    path: str | os.PathLike,
    image_root: str | os.PathLike | None = None,
    version: str | None = None,
    caption_field: str | None = None,
    file_format: Format | None = None,
) -> Source:
    """Find a dataset's label files and detect their format.

    Args:
        path: The dataset's folder, or one label file.
        image_root: The pictures' folder. By default it is inferred from `path`.
        version: The version of Visual Genome to read. By default 1.2 is preferred to 1.0.
        caption_field: The key, column or attribute that holds the captions, or None to detect it.
        file_format: The format of `path` if that is a file, or None to detect it.

    Returns:
        The `Source` to pass to `open_index`.
    """
    path = Path(path).expanduser().resolve()
    if not path.exists():
        raise DenseCapError(f"{path}: no such folder or file. Give the path of a dataset.")
    root = path if path.is_dir() else path.parent
    if image_root:
        pictures = Path(image_root).expanduser().resolve()
        if not pictures.is_dir():
            raise DenseCapError(f"{pictures}: no such folder. Give --images the pictures' folder.")
    else:
        pictures = root.parent if root.name.lower() in ("annotations", "labels") else root

    if path.name == refcoco.INSTANCES:  # RefCOCO's phrases are in the refs file beside it.
        path = refcoco.refs_in(root) or path
    if not image_root and refcoco.refs_in(root) and (root.parent / "images").is_dir():
        pictures = root.parent  # RefCOCO, RefCOCO+ and RefCOCOg share their pictures.

    if not path.is_dir():
        return Source(root, file_format or recognise(path), (path,), pictures, caption_field)
    for candidate in [version] if version else ["1.2", "1.0"]:
        if file := _visual_genome_regions(root, candidate):
            return Source(root, VISUAL_GENOME, (file,), pictures, caption_field)
        if any(root.glob(f"{REGIONS}*/")) and (shards := visual_genome_parquet(root, candidate)):
            return Source(root, VISUAL_GENOME, shards, pictures, caption_field)
    if version and any(find_file(root, REGIONS, other) for other in ("1.0", "1.2")):
        raise DenseCapError(
            f"{root} has another version of Visual Genome. Version {version} needs "
            f"{download_name(REGIONS, version)} and {download_name(IMAGES, version)}."
        )
    found, labels, passed_over, maybe_versions = find_labels(root)
    return Source(root, found, labels, pictures, caption_field, passed_over, maybe_versions)


def visual_genome_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser() / "visual_genome"


def visual_genome_source(version: str) -> Source:
    """Find Visual Genome and its splits file in $DETECTRON2_DATASETS/visual_genome, or raise."""
    root = visual_genome_root().resolve()
    if (file := _visual_genome_regions(root, version)) and images_file_of(file):
        source = Source(root, VISUAL_GENOME, (file,), root)
        if source.splits_file and any(any(f.glob("*.jpg")) for f in source.picture_folders):
            return source
    if (shards := visual_genome_parquet(root, version)) and find_splits_file(root):
        return Source(root, VISUAL_GENOME, shards, root)
    raise DenseCapError(
        f"Visual Genome {version} is not complete in {root}. That folder needs:\n"
        f"  {download_name(REGIONS, version):<34}from the Visual Genome site, zipped or not\n"
        f"  {download_name(IMAGES, version):<34}likewise\n"
        f"  {'VG_100K/, VG_100K_2/':<34}images.zip and images2.zip, unzipped (or all in images/)\n"
        f"  {'densecap_splits.json':<34}from info/ in https://github.com/jcjohnson/densecap\n"
        "Hugging Face's Parquet files of the region descriptions can replace the first three.\n"
        f"To fetch what is missing: densecap-d2 prepare --download --vg-version {version} {root}\n"
        "If it is elsewhere, set DETECTRON2_DATASETS to the folder above visual_genome. "
        "For other data, pass --data DIR."
    )


def visual_genome_parquet(root: Path, version: str) -> tuple[Path, ...]:
    """Return a version's Parquet files of regions. A path without "v1.0" counts as version 1.2."""
    files = [folder / name for folder, names in walk(root, LABEL_DEPTH) for name in names]
    paths = {file: str(file.relative_to(root)) for file in filter(is_parquet, files)}
    # A copy of Hugging Face's repository also has folders of objects, attributes and so on.
    regions = [file for file in paths if REGIONS in paths[file]] or paths
    own = [f for f in regions if bool(re.search(r"v1[._]0", paths[f])) == (version == "1.0")]
    return tuple(file for file in own if recognise(file) == VISUAL_GENOME)


def _visual_genome_regions(root: Path, version: str) -> Path | None:
    if file := find_file(root, REGIONS, version):
        return file
    # Unzipped, version 1.0's files lack the _v1. Recognise them by the regions' key "image".
    if version == "1.0" and (file := find_file(root, REGIONS, "1.2")):
        return file if "item.regions.item.image" in key_paths(file) else None
    return None
