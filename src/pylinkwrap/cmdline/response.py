"""Response files: `@FILE` stands for the arguments in FILE.

GNU syntax      whitespace separates, ' and " quote, a backslash escapes any character
Windows syntax  whitespace separates, " quotes, backslashes are literal except before a "

A file may be UTF-16 or UTF-8, with or without a byte order mark.
"""

from __future__ import annotations

import os
import stat

from pylinkwrap.errors import LinkError
from pylinkwrap.record import Record

GNU, WINDOWS = "gnu", "windows"
MAX_COMMAND = 30_000 if os.name == "nt" else 120_000  # what every system takes without a response file
MAX_DEPTH = 64
MAX_FILES = 10_000
MAX_BYTES = 128 << 20

_SPACE_TO_NUL = bytes.maketrans(b" \t\r\n\f\v", bytes(6))
_GNU_WORD = rb"""(?s)(?:[^\s'"\\]++|\\.?|'(?:[^'\\]++|\\.?)*+'?|"(?:[^"\\]++|\\.?)*+"?)++"""
_GNU_PIECE = rb"""(?s)\\(.?)|'((?:[^'\\]++|\\.?)*+)'?|"((?:[^"\\]++|\\.?)*+)"?"""
_WINDOWS_PIECE = rb'(\\*+)"|\s++|[^\s"\\]++|\\++'


class Argument(Record):
    """One argument as it was given, and what it stands for."""

    given: str
    words: list[str]
    reusable: bool = True  # false if it names a pipe, which the real linker could not read again


def command_size(words: list[str]) -> int:
    """With a pointer and a NUL for each word."""
    return len(os.fsencode("".join(words))) + 9 * len(words)


def split_gnu(data: bytes) -> list[bytes]:
    if not any(special in data for special in (b"'", b"\\", b'""', b"\0")) and data.count(b'"') % 2 == 0:
        # As drivers and build tools write it. This spares importing `re`.
        parts = data.split(b'"')
        parts[::2] = [part.translate(_SPACE_TO_NUL) for part in parts[::2]]
        return list(filter(None, b"".join(parts).split(b"\0")))
    import re

    def unquote(piece: re.Match[bytes]) -> bytes:
        if piece[1] is not None:
            return piece[1]
        quoted = piece[2] or piece[3] or b""
        return re.sub(rb"(?s)\\(.?)", rb"\1", quoted) if b"\\" in quoted else quoted

    pieces = re.compile(_GNU_PIECE)
    return [pieces.sub(unquote, word) for word in re.findall(_GNU_WORD, data)]


def split_windows(data: bytes) -> list[bytes]:
    if b'"' not in data:
        return data.split()
    import re

    words: list[bytes] = []
    word: list[bytes] = []
    quoted, closed_at = False, -1
    for piece in re.finditer(_WINDOWS_PIECE, data):
        if piece[1] is not None:
            pairs, escaped = divmod(len(piece[1]), 2)
            doubled = piece.start() == closed_at and not piece[1]  # "" inside quotes is a quote
            word.append(b"\\" * pairs + b'"' * (escaped or doubled))
            if not escaped:
                quoted = not quoted
                closed_at = -1 if quoted else piece.end()
        elif quoted or not piece[0].isspace():
            word.append(piece[0])
        elif word:
            words.append(b"".join(word))
            word = []
    return [*words, b"".join(word)] if word else words


def split(data: bytes, syntax: str) -> list[str]:
    words = (split_gnu if syntax == GNU else split_windows)(data)
    try:
        return [os.fsdecode(word) for word in words]
    except UnicodeDecodeError:  # only on Windows, where such a file is in the ANSI code page
        return [word.decode("mbcs", "replace") for word in words]


def render(words: list[str], syntax: str) -> bytes:
    if syntax == GNU:
        quoted = ['"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"\n' for word in words]
        return os.fsencode("".join(quoted))
    text = "".join(_quote_windows(word) + "\n" for word in words)
    try:
        return b"\xff\xfe" + text.encode("utf-16-le")  # the only Unicode that link.exe reads
    except UnicodeEncodeError:
        return os.fsencode(text)


def _quote_windows(word: str) -> str:
    pieces = [piece + piece[len(piece.rstrip("\\")) :] for piece in word.split('"')]
    return '"' + '\\"'.join(pieces) + '"'


def is_utf16(data: bytes) -> bool:
    return data[:2] in (b"\xff\xfe", b"\xfe\xff") or data[1:2] == b"\0"


class ResponseFiles:
    """Reads each file once, because a line may be expanded again in another syntax."""

    def __init__(self) -> None:
        self._read: dict[str, tuple[bytes, bool] | None] = {}
        self._real_paths: dict[str, str] = {}

    def expand(self, arguments: list[str], syntax: str) -> list[Argument]:
        self._files_left, self._bytes_left = MAX_FILES, MAX_BYTES
        return [self._expand(argument, syntax, ()) for argument in arguments]

    def _expand(self, given: str, syntax: str, parents: tuple[str, ...]) -> Argument:
        path = given[1:]
        content = self._content(path) if given.startswith("@") else None
        if content is None:
            return Argument(given, [given], True)  # as in GNU tools, an unreadable @FILE is a plain argument
        data, reusable = content
        if self._real_paths[path] in map(self._real_paths.get, parents):
            raise LinkError(f"{path}: the response file includes itself ({' -> '.join((*parents, path))})")
        self._files_left, self._bytes_left = self._files_left - 1, self._bytes_left - len(data)
        if len(parents) >= MAX_DEPTH or self._files_left < 0 or self._bytes_left < 0:
            limits = f"{MAX_DEPTH} levels of nesting, {MAX_FILES} files and {MAX_BYTES >> 20} MiB"
            raise LinkError(f"{path}: response files are limited to {limits}")
        if b"\0" in data:
            raise LinkError(f"{path}: a response file must be text, and this one holds a NUL byte")
        words = []
        for word in split(data, syntax):
            if word.startswith("@"):
                inner = self._expand(word, syntax, (*parents, path))
                words += inner.words
                reusable = reusable and inner.reusable
            else:
                words.append(word)
        return Argument(given, words, reusable)

    def _content(self, path: str) -> tuple[bytes, bool] | None:
        if path not in self._read:
            try:
                with open(path, "rb") as file:
                    status = os.fstat(file.fileno())
                    regular = stat.S_ISREG(status.st_mode)
                    data = file.read(min(status.st_size, MAX_BYTES) + 1 if regular else MAX_BYTES + 1)
            except OSError:
                self._read[path] = None
            else:
                plain, self._real_paths[path] = self._to_bytes(path, data), os.path.realpath(path)
                # GNU ld would take a byte order mark for part of the first argument.
                self._read[path] = plain, regular and plain == data
        return self._read[path]

    def _to_bytes(self, path: str, data: bytes) -> bytes:
        if len(data) > MAX_BYTES or not is_utf16(data):
            return data.removeprefix(b"\xef\xbb\xbf")
        try:
            return os.fsencode(data.decode("utf-16"))
        except UnicodeError as error:
            raise LinkError(f"{path}: the response file is not valid UTF-16: {error}") from None
