"""GNU linker scripts, as far as they name files.

    INPUT(FILE...)  GROUP(FILE...)    files and -lNAME, with AS_NEEDED(...) allowed inside
    STARTUP(FILE)   INCLUDE FILE      SEARCH_DIR(DIR)     OUTPUT(FILE)

Words may be quoted. Comments are /* ... */, or # to the end of the line. The rest is the linker's.
"""

from __future__ import annotations

from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

INPUT, INCLUDE, SEARCH_DIR, OUTPUT = "INPUT", "INCLUDE", "SEARCH_DIR", "OUTPUT"
_LISTS = {"INPUT": INPUT, "GROUP": INPUT, "STARTUP": INPUT, "SEARCH_DIR": SEARCH_DIR, "OUTPUT": OUTPUT}
_PUNCTUATION = "(){};"
_SPACE = " \t\r\n\f\v"


class Command(Record):
    action: str
    name: str


def read_script(text: str) -> list[Command]:
    commands = []
    action, depth, previous = "", 0, ""
    for word, quoted in _words(text.removeprefix("\ufeff")):
        if not quoted and word == "(":
            action = action or _LISTS.get(previous, "")
            depth += bool(action)
        elif not quoted and word == ")":
            depth -= bool(action)
            action = action if depth else ""
        elif action and (quoted or word not in ("AS_NEEDED", ",")):
            commands.append(Command(action, word if quoted else word.strip(",")))
        elif previous == INCLUDE:
            commands.append(Command(INCLUDE, word))
        previous = "" if quoted else word
    return commands


def _words(text: str) -> Iterator[tuple[str, bool]]:
    def after(closing: str, start: int) -> int:
        found = text.find(closing, start)
        return len(text) + len(closing) if found < 0 else found + len(closing)

    at = 0
    while at < len(text):
        start, character = at, text[at]
        at += 1
        if character == '"':
            at = after('"', at)
            yield text[start + 1 : at - 1], True
        elif character == "#":
            at = after("\n", at)
        elif text.startswith("/*", start):
            at = after("*/", start + 2)
        elif character in _PUNCTUATION:
            yield character, False
        elif character not in _SPACE:
            while at < len(text) and text[at] not in _SPACE + _PUNCTUATION + '"' and text[at : at + 2] != "/*":
                at += 1
            yield text[start:at], False
