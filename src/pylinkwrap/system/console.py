"""Everything we print goes to standard error, as bytes, so that any path prints as it is."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import encode

_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%")


def write(text: str) -> None:
    data = encode(text)
    try:
        while data:
            data = data[os.write(2, data) :]
    except OSError:
        pass  # a closed standard error must not fail a link


def tell(message: str) -> None:
    write(f"pylinkwrap: {message}\n")


def warn(message: str) -> None:
    tell(f"warning: {message}")


def posix_quote(word: str) -> str:
    return word if word and _PLAIN.issuperset(word) else "'" + word.replace("'", "'\"'\"'") + "'"


def shell_line(argv: list[str]) -> str:
    """A command as it is typed into this system's shell."""
    if os.name == "nt":
        from subprocess import list2cmdline

        return list2cmdline(argv)
    return " ".join(map(posix_quote, argv))
