"""Write a dataset or predictions in the layout of another model or tool."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import add_label_hints

LAYOUTS = ("coco", "florence2", "paligemma", "qwen", "label-studio")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder or file of labels, or a predictions file")
    add("--to", required=True, choices=LAYOUTS, help="the layout to write")
    add("--output", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    add_label_hints(parser)


def run(args: Namespace) -> None:
    from ..conversion.run import check_empty, convert
    from ..conversion.source import open_source

    check_empty(args.output)
    index = open_source(args.source, args.images, args.caption_field)
    print(index.summary())
    print(convert(index, args.to, args.output))
