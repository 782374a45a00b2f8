"""The `fastevo` command.

A subcommand is a module with `add_arguments(parser)` and `run(arguments)`, which may return an exit status. Its
docstring is its help. It imports NumPy and everything heavier inside `run`, so that `--help` answers at once.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

import fastevo
from fastevo.cli.output import INTERRUPTED

COMMANDS = ("demo", "profile", "tune", "predict", "compile")
_MISTAKES = (ValueError, OSError, ModuleNotFoundError, MemoryError)


def _one_line(message: object) -> str:
    return " ".join(str(message).split())


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {_one_line(message)} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fastevo", description=fastevo.__doc__)
    parser.add_argument("--version", action="version", version=f"fastevo {fastevo.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"fastevo.cli.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(name, help=description.partition("\n")[0], description=description)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status. Mistakes and warnings take one line of standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A column's name may be beyond the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)

    def complain(kind: str, message: object) -> None:
        print(f"fastevo {arguments.command}: {kind}: {_one_line(message)}", file=sys.stderr)

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        complain("warning", message)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            return arguments.run(arguments) or 0
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:  # The reader, such as `head`, has seen enough.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        except _MISTAKES as error:
            complain("error", str(error) or type(error).__name__)
            return 1
