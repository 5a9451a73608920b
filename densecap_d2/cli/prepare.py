"""Check and index a dataset, and report what is dropped or mended."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DenseCapError
from .arguments import SPLITS, add_dataset, open_dataset

if TYPE_CHECKING:
    from ..data.prepare.index import Index

PREVIEWS, PREVIEW_REGIONS = 6, 12


def configure(parser: ArgumentParser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add(
        "--download",
        action="store_true",
        help="first fetch what DIR lacks of Visual Genome (15 GB)",
    )
    add("--mirror", metavar="URL", help="download from this one address")
    add(
        "--preview",
        nargs="?",
        type=Path,
        const=Path("output/preview"),
        metavar="FOLDER",
        help="draw a few labelled images (into output/preview)",
    )


def run(args: Namespace) -> None:
    from ..data.download import download_visual_genome
    from ..data.formats import VISUAL_GENOME
    from ..data.formats.parquet import is_parquet
    from ..data.prepare.splits import compare_with_published

    if args.download:
        download_visual_genome(Path(args.dataset), args.vg_version or "1.2", args.mirror)
    index = open_dataset(args)
    print(index.summary())
    _print_what_is_left(index)
    if (file := index.source.splits_file) and file.name == "densecap_splits.json":
        usable = [image for image, _ in index.with_pictures()]
        for name, images in (("vg_v1.2", usable), ("vg_coco", [i for i in usable if i.coco_id])):
            for split in ("train", "val", "test"):
                count = sum(image.split == split for image in images)
                if difference := compare_with_published(name, split, count):
                    print(difference)
    source = index.source
    if not file and source.format == VISUAL_GENOME and is_parquet(source.labels[0]):
        print(f"For Visual Genome's published splits: densecap-d2 prepare --download {source.root}")
    if args.preview:
        _preview(index, args.preview)
    if index.refusal:
        raise DenseCapError(index.refusal)
    if not any(image.split for image in index.images):
        raise DenseCapError(
            f"{index.source.splits_file} lists none of the dataset's images, whose ids are like "
            f"{index.images[0].id!r}. Correct it, or remove it."
        )
    if not index.with_pictures():
        raise DenseCapError(
            f"{index.source.root}: no image in a split has a readable picture. That is enough for "
            f"`score`, but not to train. {index.picture_advice(index.images[0])}"
        )


def _print_what_is_left(index: "Index") -> None:
    from ..data.tally import Tally
    from ..structures import RegionFilter

    keep, tallies = RegionFilter(), {split: Tally() for split in SPLITS}
    for image, _ in index.with_pictures():
        tallies[str(image.split)].add(keep, index.regions(image), image.width, image.height)
    if any(tally.images for tally in tallies.values()):
        print("Of the images with a picture, training and scoring take by default:")
    for split, tally in tallies.items():
        if tally.images:
            print(f"  {split + ':':<7}{tally}")


def _preview(index: "Index", folder: Path) -> None:
    from ..io.files import check_not_inputs
    from ..io.pictures import read_picture
    from ..visualization.drawing import draw, save

    images = index.with_pictures()
    shown = images[:: max(len(images) // PREVIEWS, 1)][:PREVIEWS]
    files = [
        folder / f"preview-{i}-{Path(path).stem:.80}.jpg" for i, (_, path) in enumerate(shown, 1)
    ]
    check_not_inputs(files, index.inputs())
    for file, (image, path) in zip(files, shown, strict=True):
        boxes, phrases = index.regions(
            image._replace(end=min(image.end, image.start + PREVIEW_REGIONS))
        )
        save(draw(read_picture(path, (image.width, image.height)), boxes, phrases), file)
        print(f"Drew {file}")
