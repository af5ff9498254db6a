"""Prints the reports of the subcommands: colours, sizes with units, and tables that fit the terminal."""

from __future__ import annotations

import io
import os
import shutil
import sys
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from plumbum import colors
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pylinkwrap.commands.short_names import shorten_names

_WIDTH_WHEN_PIPED = 120
_NARROWEST_COLUMN = 12
_READABLE_NAME = 30
_GAP = 2
_BAR_WIDTH = 20


class Content(Enum):
    """What a table's column holds, which decides what happens to it when the table is too wide."""

    LABEL = auto()  # stays whole
    FIGURE = auto()  # stays whole, and is aligned to the right
    NAME = auto()  # is shortened
    PROSE = auto()  # is wrapped


class Column(NamedTuple):
    """One column of a table."""

    heading: str
    content: Content = Content.FIGURE
    is_optional: bool = False  # it is left out if the table is too wide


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


def percentage(part: int, whole: int) -> str | None:
    """Return `part` as a percentage of `whole`, or None if the whole is 0."""
    if not whole:
        return None
    return "<1%" if 0 < 100 * part < whole else f"{part / whole:.0%}"


def bar(part: int, whole: int) -> str:
    """Return a bar whose length shows `part` as a share of `whole`."""
    if not part:
        return ""
    block = "\N{FULL BLOCK}" if sys.stdout.encoding == "utf-8" else "#"
    return block * max(1, round(_BAR_WIDTH * part / whole))


def print_table(columns: Sequence[Column], rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """Print a table that fits the terminal, or 120 columns if the output is piped and `COLUMNS` is not set.

    A cell may be None. A column that is empty in every row is left out.
    """
    cells: dict[Column, list[str]] = {}
    for number, column in enumerate(columns):
        texts = ["" if row[number] is None else printable(str(row[number])) for row in rows]
        if any(texts):
            cells[column] = texts
    if not cells:
        return

    widths = _column_widths(cells, shutil.get_terminal_size((_WIDTH_WHEN_PIPED, 0)).columns - len(indent))
    table = Table(box=None, padding=(0, _GAP, 0, 0), pad_edge=False, header_style="")
    for column, width in widths.items():
        table.add_column(
            Text(column.heading),
            width=width,
            no_wrap=column.content is not Content.PROSE,
            overflow="fold" if column.content is Content.PROSE else "crop",
            justify="right" if column.content is Content.FIGURE else "left",
        )
        if column.content is Content.NAME and max(map(len, cells[column])) > width:
            cells[column] = _shorten_column(cells[column], width)
    for row in zip(*(cells[column] for column in widths), strict=True):
        table.add_row(*map(Text, row))

    console = Console(file=io.StringIO(), width=_total_width(widths) + 1)
    for number, line in enumerate(console.render_lines(table, pad=False)):
        text = "".join(segment.text for segment in line).rstrip()
        print(indent + (text if number else paint(text, "bold")))


def _column_widths(cells: dict[Column, list[str]], room: int) -> dict[Column, int]:
    """Choose the columns to show and their widths, so that the table takes at most `room` characters.

    A table that is too wide loses its optional columns. Then its widest text columns are narrowed. If that would
    leave too little of a name, the table loses its last columns of figures instead.
    """
    widths = {column: max(map(cell_len, [column.heading, *texts])) for column, texts in cells.items()}
    if _total_width(widths) > room:
        widths = {column: width for column, width in widths.items() if not column.is_optional}

    flexible = [column for column in widths if column.content in (Content.NAME, Content.PROSE)]
    figures = [column for column in widths if column.content is Content.FIGURE]
    while len(figures) > 1 and _total_width(_at_narrowest_readable(widths)) > room:
        del widths[figures.pop()]

    for column in flexible:
        widths[column] = min(widths[column], max(room, _NARROWEST_COLUMN))
    while flexible and _total_width(widths) > room:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] -= 1
    return widths


def _at_narrowest_readable(widths: dict[Column, int]) -> dict[Column, int]:
    """Return the widths with each name cut to the least that is still readable, and each text to its minimum."""
    limits = {Content.NAME: _READABLE_NAME, Content.PROSE: _NARROWEST_COLUMN}
    return {column: min(width, limits.get(column.content, width)) for column, width in widths.items()}


def _total_width(widths: dict[Column, int]) -> int:
    return sum(widths.values()) + _GAP * (len(widths) - 1)


def _shorten_column(texts: list[str], width: int) -> list[str]:
    """Shorten the names in a column, and keep the spaces by which some are indented."""
    names = [text.lstrip(" ") for text in texts]
    indents = [" " * (len(text) - len(name)) for text, name in zip(texts, names, strict=True)]
    short_names = shorten_names(names, width - max(map(len, indents)))
    return [indent + name for indent, name in zip(indents, short_names, strict=True)]
