"""Speeding up a command's start by pausing the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """Pause garbage collection in the `with` block, and then exempt all objects from it for good.

    Imports and model loading create half a million objects that live until exit. Without
    `gc.freeze`, the collector would scan them several times, and again on exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
