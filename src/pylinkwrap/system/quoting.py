"""Writes commands as they are typed into a shell. `shlex` is not used, because it imports `re`."""

from __future__ import annotations

import sys

if sys.platform == "win32":
    from subprocess import list2cmdline

_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%")


def posix_quote(word: str) -> str:
    """Quote a word for a POSIX shell, unless it needs no quotes."""
    if word and _PLAIN.issuperset(word):
        return word
    return "'" + word.replace("'", "'\"'\"'") + "'"


def shell_line(argv: list[str]) -> str:
    """Return a command as one line for this system's shell."""
    if sys.platform == "win32":
        return list2cmdline(argv)
    return " ".join(map(posix_quote, argv))
