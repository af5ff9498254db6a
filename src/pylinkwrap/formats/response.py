"""This module splits and writes the text of response files.

GNU syntax      whitespace separates, ' and " quote, a backslash escapes any character
Windows syntax  whitespace separates, " quotes, backslashes are literal except before a "
"""

from __future__ import annotations

import os
from itertools import islice

from pylinkwrap.formats.binary import pattern

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from re import Match

GNU = "gnu"
WINDOWS = "windows"
NATIVE = WINDOWS if os.name == "nt" else GNU
MAX_COMMAND = 30_000 if os.name == "nt" else 120_000  # what every system takes without a response file

_SPLIT_AT_ONCE = 1 << 20  # a longer text is read word by word, since it may hold too many
_SPACE_TO_NUL = bytes.maketrans(b" \t\r\n\f\v", bytes(6))
_GNU_WORD = rb"""(?s)(?:[^\s'"\\]++|\\.?|'(?:[^'\\]++|\\.?)*+'?|"(?:[^"\\]++|\\.?)*+"?)++"""
_GNU_PIECE = rb"""(?s)\\(.?)|'((?:[^'\\]++|\\.?)*+)'?|"((?:[^"\\]++|\\.?)*+)"?"""
_WINDOWS_PIECE = rb'(\\*+)"|\s++|[^\s"\\]++|\\++'


def command_size(words: list[str]) -> int:
    """Return the bytes that a command takes, counting a pointer and a NUL for each word."""
    return len(os.fsencode("".join(words))) + 9 * len(words)


def split_gnu(data: bytes) -> Iterable[bytes]:
    """Return the words of a text in GNU syntax."""
    is_simple = not any(special in data for special in (b"'", b"\\", b'""', b"\0")) and data.count(b'"') % 2 == 0
    if is_simple and len(data) <= _SPLIT_AT_ONCE:
        # Drivers and build tools write such text. This path avoids importing `re`.
        parts = data.split(b'"')
        parts[::2] = [part.translate(_SPACE_TO_NUL) for part in parts[::2]]
        return list(filter(None, b"".join(parts).split(b"\0")))

    def unquote(piece: Match[bytes]) -> bytes:
        if piece[1] is not None:
            return piece[1]
        quoted = piece[2] or piece[3] or b""
        return pattern(rb"(?s)\\(.?)").sub(rb"\1", quoted) if b"\\" in quoted else quoted

    pieces = pattern(_GNU_PIECE)
    return (pieces.sub(unquote, word[0]) for word in pattern(_GNU_WORD).finditer(data))


def split_windows(data: bytes) -> Iterable[bytes]:
    """Return the words of a text in Windows syntax."""
    return data.split() if b'"' not in data and len(data) <= _SPLIT_AT_ONCE else _windows_words(data)


def _windows_words(data: bytes) -> Iterator[bytes]:
    """Split a response file into arguments, by Windows' rules for quotes and backslashes."""
    word: list[bytes] = []
    quoted = False
    closed_at = -1  # where the last closing quote ended
    for piece in pattern(_WINDOWS_PIECE).finditer(data):
        if piece[1] is not None:
            pairs, escaped = divmod(len(piece[1]), 2)
            doubled = piece.start() == closed_at and not piece[1]  # "" inside quotes is a quote
            word.append(b"\\" * pairs + (b'"' if escaped or doubled else b""))
            if not escaped:
                quoted = not quoted
                closed_at = -1 if quoted else piece.end()
        elif quoted or not piece[0].isspace():
            word.append(piece[0])
        elif word:
            yield b"".join(word)
            word = []
    if word:
        yield b"".join(word)


def split(data: bytes, syntax: str, most: int | None = None) -> list[str]:
    """Return the words of a response file. With `most`, any words after that many are not read."""
    split_words = split_gnu if syntax == GNU else split_windows
    words = list(islice(split_words(data), most))
    try:
        return [os.fsdecode(word) for word in words]
    except UnicodeDecodeError:  # only on Windows, where such a file is in the ANSI code page
        return [word.decode("mbcs", "replace") for word in words]


def render(words: list[str], syntax: str) -> bytes:
    """Return the content of a response file that holds these words."""
    if syntax == GNU:
        quoted = ['"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in words]
        return os.fsencode("".join(quoted))
    text = "".join(quote_windows(word) + "\n" for word in words)
    try:
        return b"\xff\xfe" + text.encode("utf-16-le")  # the only Unicode that link.exe reads
    except UnicodeEncodeError:
        return os.fsencode(text)


def quote_windows(word: str) -> str:
    """Return a word in quotes, in Windows syntax. The backslashes before each quote are doubled."""
    pieces = [piece + piece[len(piece.rstrip("\\")) :] for piece in word.split('"')]
    return '"' + '\\"'.join(pieces) + '"'
