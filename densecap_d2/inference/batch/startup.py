"""Starting a command sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def long_lived() -> Iterator[None]:
    """Hide what is made inside from the garbage collector, for imports and loading a model.

    Those make half a million objects that live to the end, which it would search again and again.

    The garbage collector would go through them several times, and again on exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
