"""What the commands share: their command line, and tables."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from plumbum import cli, colors

from pylinkwrap import __version__
from pylinkwrap.formats.binary import ENCODING


class Command(cli.Application):
    VERSION = __version__


def run_command(name: str, arguments: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 everywhere. Other output gives names in the bytes that they came in.
        sys.stdout.reconfigure(encoding="utf-8" if "--json" in arguments else ENCODING, errors="surrogateescape")
    command: type[Command] = importlib.import_module(f"pylinkwrap.commands.{name}").COMMAND
    command.PROGNAME = f"pylinkwrap {name}"
    _, status = command.run([command.PROGNAME, *arguments], exit=False)
    return int(status or 0)


def paint(text: str, style: str) -> str:
    """`style` is one of plumbum's, such as `bold` or `red`. Only a terminal gets it."""
    if not style or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    chosen = getattr(colors, style)
    return f"{chosen.ansi_sequence}{text}{(~chosen).ansi_sequence}"


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """Columns that are empty in every row are left out."""
    cells = [["" if value is None else printable(str(value)) for value in row] for row in rows]
    widths = {at: max(len(heading), *(len(row[at]) for row in cells))
              for at, heading in enumerate(headings) if any(row[at] for row in cells)}  # fmt: skip

    def line(row: Sequence[str]) -> str:
        return "  ".join(row[at].ljust(width) for at, width in widths.items()).rstrip()

    if cells:
        print(indent + paint(line(headings), "bold"))
    for row in cells:
        print(indent + line(row))
