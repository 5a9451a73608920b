"""Importing a user's modules, so that the parts which they register can be named in a config."""

import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from .errors import DenseCapError, first_line


def import_plugins(names: Iterable[str]) -> None:
    """Import each .py file, or each module as Python finds it from the current folder."""
    for name in names:
        path = Path(name).expanduser().resolve()
        folder, module = (path.parent, path.stem) if name.endswith(".py") else (Path.cwd(), name)
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
        try:
            found = import_module(module)
        except (ImportError, SyntaxError, TypeError) as error:
            raise DenseCapError(
                f"--import {name} failed ({first_line(error)}). "
                "Give a .py file, or the name of a module that Python can import."
            ) from error
        if name.endswith(".py") and Path(found.__file__ or "").resolve() != path:
            raise DenseCapError(f"--import {name}: another module is called {module}. Rename it.")
