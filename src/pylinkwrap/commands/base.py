"""What the subcommands have in common: parsing their arguments with plumbum, and printing tables."""

from __future__ import annotations

import importlib
import io
import os
import shutil
import sys
from collections.abc import Sequence

from plumbum import cli, colors

from pylinkwrap import __version__
from pylinkwrap.formats.binary import ENCODING

_NARROWEST = 8
_GAP = 2


class Command(cli.Application):
    """The base class of the subcommands that plumbum parses."""

    VERSION = __version__


def run_command(name: str, arguments: list[str]) -> int:
    """Run the subcommand of this name, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 everywhere. Other output gives names in the bytes that they came in.
        sys.stdout.reconfigure(encoding="utf-8" if "--json" in arguments else ENCODING, errors="surrogateescape")
    command: type[Command] = importlib.import_module(f"pylinkwrap.commands.{name}").COMMAND
    command.PROGNAME = f"pylinkwrap {name}"
    _, status = command.run([command.PROGNAME, *arguments], exit=False)
    return int(status or 0)


def paint(text: str, style: str) -> str:
    """Return the text in one of plumbum's styles, such as `bold` or `red`, if the output is a terminal."""
    if not style or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return text
    chosen = getattr(colors, style)
    return f"{chosen.ansi_sequence}{text}{(~chosen).ansi_sequence}"


def printable(text: str) -> str:
    """Escape the control characters in a text. Names come from files, and must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "", spare: Sequence[str] = ()
) -> None:
    """Print a table, without the columns that are empty in every row.

    If the terminal is too narrow, the `spare` columns are left out too, and then the widest names are cut short.
    Figures never are. A pipe gets whole names, unless COLUMNS is set.
    """
    from rich.console import Console  # `verify` and others print no table
    from rich.table import Table
    from rich.text import Text

    cells = [["" if value is None else printable(str(value)) for value in row] for row in rows]
    widths = {at: max(len(heading), *(Text(row[at]).cell_len for row in cells))
              for at, heading in enumerate(headings) if any(row[at] for row in cells)}  # fmt: skip
    is_limited = sys.stdout.isatty() or bool(os.environ.get("COLUMNS"))
    room = (shutil.get_terminal_size().columns if is_limited else sys.maxsize) - len(indent) + _GAP
    if sum(widths.values()) + _GAP * len(widths) > room:
        widths = {at: width for at, width in widths.items() if headings[at] not in spare}
    figures = {at for at in widths if all(isinstance(row[at], int | None) for row in rows)}

    def fitted(limit: int) -> dict[int, int]:
        return {at: width if at in figures else min(width, limit) for at, width in widths.items()}

    limit = max(widths.values(), default=0)
    while limit > _NARROWEST and sum(fitted(limit).values()) + _GAP * len(widths) > room:
        limit -= 1
    widths = fitted(limit)

    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="")
    for at, width in widths.items():
        table.add_column(Text(headings[at]), width=width, no_wrap=True, justify="right" if at in figures else "left")
    for row in cells:
        table.add_row(*(Text(row[at]) for at in widths))
    console = Console(file=io.StringIO(), width=sum(widths.values()) + _GAP * len(widths) + 1)
    for number, line in enumerate(console.render_lines(table, pad=False) if widths else ()):
        text = "".join(segment.text for segment in line).rstrip()
        print(indent + (text if number else paint(text, "bold")))
