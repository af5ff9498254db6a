"""This dialect passes a command line on unread.

It is for linkers whose output cannot offload, such as wasm-ld and llvm-bitcode-linker.
"""

from __future__ import annotations

from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments.line import OTHER, Additions, Dialect, LinkCommand
from pylinkwrap.system.process import Children


def takes_value(word: str) -> bool:
    """Tell whether this option takes the next word as its value."""
    return word == "-o"


def read(linker: str, words: list[str], children: Children) -> LinkCommand:
    """Return a command without inputs, so that the real linker runs at once."""
    return LinkCommand(words, [], [], only_asks=True)


def surround(host: LinkCommand, additions: Additions) -> tuple[list[str], list[str]]:
    """Return no words, since we add nothing to these links."""
    return [], []


DIALECT = Dialect(OTHER, GNU, takes_value, read, surround)
