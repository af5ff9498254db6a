"""This module reads the commands of GNU linker scripts that name files.

    INPUT(FILE...)  GROUP(FILE...)    files and -lNAME, with AS_NEEDED(...) allowed inside
    STARTUP(FILE)   INCLUDE FILE      SEARCH_DIR(DIR)     OUTPUT(FILE)

Words may be quoted. Comments are /* ... */, or # to the end of the line. The rest is the linker's.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, encode, pattern
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from re import Match


INPUT = "INPUT"
INCLUDE = "INCLUDE"
SEARCH_DIR = "SEARCH_DIR"
OUTPUT = "OUTPUT"

_LISTS = {"INPUT": INPUT, "GROUP": INPUT, "STARTUP": INPUT, "SEARCH_DIR": SEARCH_DIR, "OUTPUT": OUTPUT}
_PUNCTUATION = "(){};"
_SPACE = " \t\r\n\f\v"
_SHORT = 1 << 16
_COMMENT = rb"/\*.*?(?:\*/|\Z)"
_WORD_START = rb"""(?:(?<=\*/)|(?<![^\s(){};"]))"""
_WORD_END = rb"""(?=[\s(){};"]|/\*|\Z)"""
_TOKEN = rb"""(?s)%s|#[^\n]*|"(?P<quoted>[^"]*)"?|(?P<word>[(){};]|[^\s(){};"]+?%s)""" % (_COMMENT, _WORD_END)
_KEYWORD = rb"(?P<keyword>INPUT|GROUP|STARTUP|SEARCH_DIR|OUTPUT|INCLUDE)" + _WORD_END
_LANDMARK = rb"""(?s)(?=[/"#IGSO])(?:%s|"[^"]*"?|%s(?:#[^\n]*|%s))""" % (_COMMENT, _WORD_START, _KEYWORD)


class ScriptCommand(Record):
    """One file or folder that a script names, and what to do with it: INPUT, INCLUDE, SEARCH_DIR or OUTPUT."""

    action: str
    name: str


def read_script(text: bytes) -> Iterator[ScriptCommand]:
    """Yield a command for each file or folder that the script names, in order."""
    action = ""  # what the enclosing list does with its names; empty outside a list
    depth = 0
    previous = ""
    text = text.removeprefix(b"\xef\xbb\xbf")
    words = _words(decode(text)) if len(text) <= _SHORT else _words_that_matter(text)
    for word, quoted in words:
        if not quoted and word == "(":
            action = action or _LISTS.get(previous, "")
            depth += bool(action)
        elif not quoted and word == ")":
            depth -= bool(action)
            action = action if depth else ""
        elif action and (quoted or word not in ("AS_NEEDED", ",")):
            yield ScriptCommand(action, word if quoted else word.strip(","))
        elif previous == INCLUDE:
            yield ScriptCommand(INCLUDE, word)
        previous = "" if quoted else word


def with_names_replaced(text: bytes, names: dict[str, str]) -> bytes:
    """Return the script with a quoted path in the place of each word that is one of these names."""

    def replaced(token: Match[bytes]) -> bytes:
        word = decode(token[token.lastgroup]) if token.lastgroup else ""
        name = word.strip(",") if token.lastgroup == "word" else word
        if name not in names:
            return token[0]
        return encode(f' "{names[name]}" ')

    return pattern(_TOKEN).sub(replaced, text)


def _words_that_matter(text: bytes) -> Iterator[tuple[str, bool]]:
    """Yield what `_words` does, but skip all that lies between commands.

    Only a long script is worth importing `re` for.
    """
    landmarks = pattern(_LANDMARK)
    tokens = pattern(_TOKEN)
    at = 0
    while landmark := landmarks.search(text, at):
        at = landmark.end()
        if not landmark["keyword"]:  # a comment or a quoted string
            continue
        depth = 0
        for token in tokens.finditer(text, landmark.start()):
            at = token.end()
            if token.lastgroup:
                word = decode(token[token.lastgroup])
                yield word, token.lastgroup == "quoted"
                depth += (token[0] == b"(") - (token[0] == b")")
                if depth <= 0 and word not in (*_LISTS, INCLUDE):
                    break


def _words(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each word and each punctuation mark of a script, with whether it was quoted."""

    def after(closing: str, start: int) -> int:
        position = text.find(closing, start)
        return len(text) + len(closing) if position < 0 else position + len(closing)

    at = 0
    while at < len(text):
        start = at
        character = text[at]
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
