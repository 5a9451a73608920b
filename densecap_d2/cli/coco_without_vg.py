"""Write COCO's training file without Visual Genome's val and test images, to train a detector."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_dataset, open_dataset


def configure(parser: ArgumentParser) -> None:
    add_dataset(parser)
    add = parser.add_argument
    add("coco", type=Path, metavar="COCO", help="COCO's file, such as instances_train2017.json")
    add("--output", type=Path, required=True, metavar="FILE", help="the file to write")


def run(args: Namespace) -> None:
    from ..data.objects.coco import held_out_ids, write_coco_without
    from ..io.files import check_not_inputs

    index = open_dataset(args)
    check_not_inputs([args.output], [args.coco, *index.inputs()])
    held_out = held_out_ids(index)
    kept, removed = write_coco_without(args.coco, held_out, args.output)
    print(
        f"Wrote {args.output}, with {kept:,} images. Of the {len(held_out):,} val and test images "
        f"that come from COCO, {removed:,} were in {args.coco.name} and are left out."
    )
