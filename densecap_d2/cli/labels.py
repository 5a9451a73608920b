"""The options for what a dataset's files do not tell."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..data.source import Source


def add_label_hints(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", metavar="DIR", help="the pictures' folder, where the labels do not tell")
    add("--caption-field", metavar="NAME", help="the key, column or attribute with the captions")


def source_of(args: Namespace) -> "Source":
    from ..data.source import find_source

    return find_source(args.dataset, args.images, args.vg_version, args.caption_field)
