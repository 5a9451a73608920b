"""The `densecap-d2` command. Each subcommand's module has `configure(parser)` and `run(args)`.

They import the rest of the package inside `run`, so that `--help` answers at once.
"""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from .. import __version__
from ..errors import DenseCapError
from ..logs import set_up_logging
from ..plugins import import_plugins
from .arguments import add_imports

COMMANDS = (
    "predict",
    "search",
    "serve",
    "finetune",
    "train",
    "prepare",
    "detect-objects",
    "score",
    "export",
    "import-caffe",
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="densecap-d2",
        description="Find the regions of a photo, and describe each in a phrase.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f".{name.replace('-', '_')}", __name__)
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        add_imports(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    execute(args.run, args)


def execute(run: Callable[[argparse.Namespace], None], args: argparse.Namespace) -> None:
    """Run a command, and turn what a user can mend into one message and an exit status."""
    set_up_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A caption or name may not fit the terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        import_plugins(args.imports)
        run(args)
    except DenseCapError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(
            f"error: {where}{error.strerror or error}. Check the path, permissions and free space."
        )
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
