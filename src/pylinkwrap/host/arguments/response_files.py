"""This module expands response files.

`@FILE` stands for the arguments in FILE, which may be UTF-16 or UTF-8, with or without a byte order mark.
"""

from __future__ import annotations

import os
import stat

from pylinkwrap.errors import InputError
from pylinkwrap.formats.response import split
from pylinkwrap.record import Record

MAX_DEPTH = 64
MAX_FILES = 10_000
MAX_BYTES = 32 << 20
MAX_WORDS = 500_000


class Argument(Record):
    """One argument as it was given, and what it stands for."""

    given: str
    words: list[str]  # the content of the response file, or else just the argument
    reusable: bool = True  # false if the real linker needs `words` instead of `given`, as for a pipe, which we used up


def all_words(arguments: list[Argument]) -> list[str]:
    """Return the arguments with every response file expanded."""
    words = []
    for argument in arguments:
        words += argument.words
    return words


def joined(word_lists: list[list[str]]) -> list[str]:
    """Return the words of all the lists in one list."""
    words = []
    for word_list in word_lists:
        words += word_list
    return words


def as_given(arguments: list[Argument]) -> list[str]:
    """Return the arguments, expanding only the response files that another program cannot read again."""
    words = []
    for argument in arguments:
        if argument.reusable:
            words.append(argument.given)
        else:
            words += argument.words
    return words


def _is_utf16(data: bytes) -> bool:
    """Tell whether the text starts with UTF-16's byte order mark, or with an ASCII character in UTF-16LE."""
    return data[:2] in (b"\xff\xfe", b"\xfe\xff") or data[1:2] == b"\0"


class ResponseFiles:
    """Expands response files. Each is read once, since a command line may be expanded again in another syntax."""

    def __init__(self) -> None:
        self._read: dict[str, tuple[bytes, bool] | None] = {}
        self._real_paths: dict[str, str] = {}

    def expand(self, arguments: list[str], syntax: str) -> list[Argument]:
        """Return each argument with the words that it stands for. Raise InputError if a file exceeds a limit."""
        self._files_left = MAX_FILES
        self._bytes_left = MAX_BYTES
        self._words_left = MAX_WORDS
        return [self._expand(argument, syntax, ()) for argument in arguments]

    def _expand(self, given: str, syntax: str, parents: tuple[str, ...]) -> Argument:
        """Return one argument with its words, reading it recursively if it is an @FILE.

        `parents` are the response files that led here. Raise InputError for a cycle, a binary file or an exceeded
        limit.
        """
        path = given[1:]
        content = self._content(path) if given.startswith("@") else None
        if content is None:
            return Argument(given, [given], True)  # as in GNU tools, an unreadable @FILE is a plain argument
        data, reusable = content
        if self._real_paths[path] in map(self._real_paths.get, parents):
            raise InputError(f"{path}: the response file includes itself ({' -> '.join((*parents, path))})")
        self._files_left -= 1
        self._bytes_left -= len(data)
        if len(parents) >= MAX_DEPTH or self._files_left < 0 or self._bytes_left < 0:
            limits = f"{MAX_DEPTH} levels of nesting, {MAX_FILES} files and {MAX_BYTES >> 20} MiB"
            raise InputError(f"{path}: response files are limited to {limits}")
        if b"\0" in data:
            raise InputError(f"{path}: a response file must be text, and this one holds a NUL byte")

        file_words = split(data, syntax, self._words_left + 1)
        self._words_left -= len(file_words) + data.count(b",")  # a driver splits -Wl,... further
        if self._words_left < 0:
            raise InputError(f"{path}: response files are limited to {MAX_WORDS} arguments")

        words = []
        for word in file_words:
            if word.startswith("@"):
                inner = self._expand(word, syntax, (*parents, path))
                words += inner.words
                reusable = reusable and inner.reusable
            else:
                words.append(word)
        return Argument(given, words, reusable)

    def _content(self, path: str) -> tuple[bytes, bool] | None:
        """Return a file's text and whether the real linker can read it too, or None if we cannot read it."""
        if path not in self._read:
            try:
                with open(path, "rb") as file:
                    status = os.fstat(file.fileno())
                    regular = stat.S_ISREG(status.st_mode)
                    data = file.read(min(status.st_size, MAX_BYTES) + 1 if regular else MAX_BYTES + 1)
            except OSError:
                self._read[path] = None
            else:
                plain = self._to_bytes(path, data)
                self._real_paths[path] = os.path.realpath(path)
                # GNU ld would take a byte order mark for part of the first argument.
                self._read[path] = plain, regular and plain == data
        return self._read[path]

    def _to_bytes(self, path: str, data: bytes) -> bytes:
        """Return the text without a byte order mark, converting UTF-16 to the file system's encoding."""
        if len(data) > MAX_BYTES or not _is_utf16(data):
            return data.removeprefix(b"\xef\xbb\xbf")
        try:
            return os.fsencode(data.decode("utf-16"))
        except UnicodeError as error:
            raise InputError(f"{path}: the response file is not valid UTF-16: {error}") from None
