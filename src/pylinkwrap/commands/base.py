"""Runs a subcommand, whose arguments plumbum parses."""

from __future__ import annotations

import difflib
import importlib
import io
import sys
from itertools import takewhile

from plumbum import cli

from pylinkwrap import __version__
from pylinkwrap.errors import UsageError
from pylinkwrap.formats.binary import ENCODING


class Command(cli.Application):
    """The base class of the subcommands that plumbum parses."""

    VERSION = __version__

    @staticmethod
    def prepared(arguments: list[str]) -> list[str]:
        """Return the arguments as plumbum should see them."""
        return arguments


# Leave out two switches of plumbum's. bash rejects its completion script, and our commands have no subcommands.
Command.unbind_switches("--completions", "--help-all")


def run_command(name: str, arguments: list[str]) -> int:
    """Run the subcommand of this name, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 everywhere. Other output gives names in the bytes that they came in.
        sys.stdout.reconfigure(encoding="utf-8" if "--json" in arguments else ENCODING, errors="surrogateescape")
    command: type[Command] = importlib.import_module(f"pylinkwrap.commands.{name}").COMMAND
    command.PROGNAME = f"pylinkwrap {name}"
    _refuse_unknown_options(command, arguments)
    _, status = command.run([command.PROGNAME, *command.prepared(arguments)], exit=False)
    return int(status or 0)


def _refuse_unknown_options(command: type[Command], arguments: list[str]) -> None:
    """Raise UsageError for a long option that the command does not have, and suggest the closest one."""
    known = [f"--{name}" for name in command(str(command.PROGNAME))._switches_by_name if len(name) > 1]
    for word in takewhile("--".__ne__, arguments):
        name = word.partition("=")[0]
        if name.startswith("--") and name not in known:
            similar = difflib.get_close_matches(name, known, n=1)
            advice = f"Did you mean {similar[0]}?" if similar else f"`{command.PROGNAME} --help` lists its options"
            raise UsageError(f"`{command.PROGNAME}` has no option {name}. {advice}", 2)
