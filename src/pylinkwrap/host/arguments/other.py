"""The lines of linkers whose output cannot offload, such as wasm-ld and llvm-bitcode-linker. They pass unread."""

from __future__ import annotations

from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments.line import OTHER, Additions, Dialect, LinkCommand
from pylinkwrap.system.process import Children


def takes_value(word: str) -> bool:
    return word == "-o"


def read(linker: str, words: list[str], children: Children) -> LinkCommand:
    return LinkCommand(words, [], [], only_asks=True)


def surround(host: LinkCommand, additions: Additions) -> tuple[list[str], list[str]]:
    return [], []


DIALECT = Dialect(OTHER, GNU, takes_value, read, surround)
