"""Teach a model your own labelled pictures."""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None: ...


def run(args: Namespace) -> None:
    raise NotImplementedError
