"""Commands as they are typed into a shell."""

from __future__ import annotations

import sys

if sys.platform == "win32":
    from subprocess import list2cmdline

_PLAIN = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%")


def posix_quote(word: str) -> str:
    return word if word and _PLAIN.issuperset(word) else "'" + word.replace("'", "'\"'\"'") + "'"


def shell_line(argv: list[str]) -> str:
    if sys.platform == "win32":
        return list2cmdline(argv)
    return " ".join(map(posix_quote, argv))
