"""Describe pictures over HTTP, and in a browser."""

from argparse import ArgumentParser, Namespace


def configure(parser: ArgumentParser) -> None: ...


def run(args: Namespace) -> None:
    raise NotImplementedError
