"""Runs a subcommand, whose arguments plumbum parses."""

from __future__ import annotations

import importlib
import io
import sys

from plumbum import cli

from pylinkwrap import __version__
from pylinkwrap.formats.binary import ENCODING


class Command(cli.Application):
    """The base class of the subcommands that plumbum parses."""

    VERSION = __version__


# Leave out two switches of plumbum's. bash rejects its completion script, and our commands have no subcommands.
Command.unbind_switches("--completions", "--help-all")


def run_command(name: str, arguments: list[str]) -> int:
    """Run the subcommand of this name, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 everywhere. Other output gives names in the bytes that they came in.
        sys.stdout.reconfigure(encoding="utf-8" if "--json" in arguments else ENCODING, errors="surrogateescape")
    command: type[Command] = importlib.import_module(f"pylinkwrap.commands.{name}").COMMAND
    command.PROGNAME = f"pylinkwrap {name}"
    _, status = command.run([command.PROGNAME, *arguments], exit=False)
    return int(status or 0)
