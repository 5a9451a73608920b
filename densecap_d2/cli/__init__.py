"""The `densecap-d2` command. Each subcommand's module has `configure(parser)` and `run(args)`.

They import the rest of the package inside `run`, so that `--help` answers at once.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..errors import DenseCapError, is_out_of_memory, printable, system_message
from ..logs import log_last_words, set_up_logging
from ..plugins import import_plugins
from .arguments import Parser, add_imports
from .stopping import Terminated, sigterm_as_interrupt
from .terminal import guarded_output

COMMANDS = (
    "predict",
    "search",
    "index",
    "serve",
    "finetune",
    "train",
    "prepare",
    "convert",
    "detect-objects",
    "coco-without-vg",
    "score",
    "export",
    "import-caffe",
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser(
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
    """Run a command, and report any error that the user can fix as a message and an exit status.

    This first sets up logging, and imports the modules that --import names.
    """
    set_up_logging()
    try:
        with sigterm_as_interrupt(), guarded_output():
            import_plugins(args.imports)
            run(args)
    except DenseCapError as error:
        _fail(str(error))
    except OSError as error:
        # The pipe's reader has exited, as `head` does.
        if isinstance(error, BrokenPipeError) and error.filename:
            sys.exit(141)  # The status that a shell reports for SIGPIPE.
        _fail(system_message(error))
    except ModuleNotFoundError as error:
        _fail(f"{error}. Install the package that has it.")
    except Exception as error:
        if not (isinstance(error, MemoryError | RuntimeError) and is_out_of_memory(error)):
            log_last_words("The run has failed.", with_traceback=True)
            raise
        _fail("Out of memory. Close other programs, or use a smaller batch or smaller pictures.")
    except KeyboardInterrupt as stop:
        log_last_words("Interrupted.")
        print("Interrupted.", file=sys.stderr)
        sys.exit(143 if isinstance(stop, Terminated) else 130)  # 128 plus the signal's number.


def _fail(message: str) -> NoReturn:
    log_last_words(f"error: {message}")
    sys.exit(f"error: {printable(message)}")
