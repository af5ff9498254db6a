"""This module gives bounds-checked access to the bytes of files, without reading more than is needed."""

from __future__ import annotations

import mmap
import os
import sys

from pylinkwrap.errors import FormatError
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from re import Pattern
    from struct import Struct
    from typing import Any, AnyStr

CHUNK = 1 << 20
SMALL = 1 << 16  # up to this size, copying beats mapping
_BUFFER = 1 << 13  # with an explicit buffer size, `open` does not ask whether the file is a terminal
ENCODING = sys.getfilesystemencoding()  # so that a name in a file or a message equals that name as an argument


class Expanded(mmap.mmap):
    """Memory that holds decompressed bytes."""


def read_file(path: str) -> memoryview:
    """Return a file's bytes.

    A large file is mapped, which holds a descriptor, so keep a `ByteRange` rather than this view.
    """
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size <= SMALL:
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def forget_pages(view: memoryview) -> None:
    """Release the mapped pages that have been touched so far. They are read again on demand."""
    if isinstance(view.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        view.obj.madvise(mmap.MADV_DONTNEED)


def cut(view: memoryview, offset: int, size: int, what: str) -> memoryview:
    """Return `size` bytes at `offset`. Raise FormatError, naming `what`, if they are out of bounds."""
    if offset < 0 or size < 0 or offset + size > len(view):
        raise FormatError(f"{what} ({size} bytes at offset {offset}) does not fit in {len(view)} bytes")
    return view[offset : offset + size]


def unpack(layout: Struct, view: memoryview, offset: int, what: str) -> tuple[Any, ...]:
    """Return the fields of a structure at `offset`. Raise FormatError, naming `what`, if it is out of bounds."""
    if offset < 0 or offset + layout.size > len(view):
        raise FormatError(f"{what} is cut short")
    return layout.unpack_from(view, offset)


def decode(raw: bytes | memoryview) -> str:
    """Return a name as text. Bytes that are not in the encoding survive the round trip through `encode`."""
    return str(raw, ENCODING, "surrogateescape")


def encode(text: str) -> bytes:
    """Return the bytes of a name, as `decode` was given them."""
    return text.encode(ENCODING, "surrogateescape")


def table_string(table: bytes, offset: int) -> str:
    """Return the NUL-ended string at `offset` of a string table."""
    end = table.find(b"\0", offset) if 0 <= offset < len(table) else -1
    if end < 0:
        raise FormatError(f"a name at offset {offset} lies outside its string table")
    return table[offset:end].decode(ENCODING, "surrogateescape")


def c_string(view: memoryview, offset: int) -> str:
    """Return the NUL-ended string at `offset` of a view that may be too large to copy."""
    window = 256
    while offset >= 0:
        text, ended, _ = bytes(view[offset : offset + window]).partition(b"\0")
        if ended:
            return decode(text)
        if offset + window >= len(view):
            break
        window *= 8
    raise FormatError(f"the string at offset {offset} has no end")


def contains(view: memoryview, *texts: bytes) -> bool:
    """Tell whether any of the texts is in a view that may be too large to copy."""
    overlap = max(map(len, texts))
    for start in range(0, len(view), CHUNK):
        window = bytes(view[start : start + CHUNK + overlap])
        if any(text in window for text in texts):
            return True
    return False


def pattern(expression: AnyStr) -> Pattern[AnyStr]:
    """Return a compiled regular expression. `re` is imported only now, since it would add a tenth to a small link."""
    import re

    return re.compile(expression)


def align(offset: int, alignment: int) -> int:
    """Round an offset up to a multiple of `alignment`."""
    return -(-offset // alignment) * alignment


class ByteRange(Record):
    """A run of bytes: held in `data` when small or computed, else left in the file at `path`.

    `data` may also be a function that computes the bytes each time they are needed.
    """

    path: str
    offset: int
    size: int
    data: bytes | memoryview | Callable[[], memoryview] | None = None

    @staticmethod
    def of_bytes(data: bytes) -> ByteRange:
        """Return a range that holds these bytes."""
        return ByteRange("", 0, len(data), data)

    @staticmethod
    def of_view(view: memoryview) -> ByteRange:
        """Return a range with a copy of the view, since the view may hold a file open.

        Large decompressed data is not copied: it holds no file open, and may be too large to exist twice.
        """
        is_in_memory = isinstance(view.obj, Expanded) and len(view) > SMALL
        return ByteRange("", 0, len(view), view if is_in_memory else bytes(view))

    @staticmethod
    def of_file(path: str) -> ByteRange:
        """Return the range of a whole file, without reading it."""
        return ByteRange(path, 0, os.path.getsize(path), None)

    def part(self, offset: int, content: memoryview) -> ByteRange:
        """Return the range of `content`, which lies at `offset` in this range."""
        if len(content) <= SMALL or self.data is not None:
            return ByteRange.of_view(content)
        return ByteRange(self.path, self.offset + offset, len(content), None)

    def view(self) -> memoryview:
        """Return the bytes, from the file if they are not in memory."""
        if self.data is not None:
            return self.data() if callable(self.data) else memoryview(self.data)
        return cut(read_file(self.path), self.offset, self.size, self.path)

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes in pieces of at most `CHUNK`."""
        if self.data is not None:
            view = self.view()
            yield from (bytes(view[at : at + CHUNK]) for at in range(0, self.size, CHUNK))
            return
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.offset)
            remaining = self.size
            while remaining:
                chunk = file.read(min(remaining, CHUNK))
                if not chunk:
                    raise FormatError(f"{self.path}: the file shrank during the link")
                remaining -= len(chunk)
                yield chunk


def padding(offset: int, alignment: int) -> ByteRange:
    """Return the zeros that lead from `offset` to the next multiple of `alignment`."""
    return ByteRange.of_bytes(bytes(-offset % alignment))


def total_size(parts: Iterable[ByteRange]) -> int:
    """Return the number of bytes in all the ranges."""
    return sum(part.size for part in parts)


def write_ranges(path: str, parts: Iterable[ByteRange]) -> None:
    """Write the ranges to a file, one after another. An OSError always names a file."""
    try:
        with open(path, "wb", buffering=_BUFFER) as file:
            for part in parts:
                file.writelines(part.chunks())
    except OSError as error:
        error.filename = error.filename or path
        raise


class ObjectId(Record):
    """Where an object is, which is also its identity. `path` is the file that holds its bytes."""

    path: str
    offset: int
    size: int
    archive: str = ""  # the archive that lists the object; it differs from `path` if that archive is thin
    member: str = ""  # the object's name in that archive
    shown_as: str = ""  # the user's name for a file that we made from theirs

    @property
    def label(self) -> str:
        """Return the object's name for messages. It is no identity: two members of an archive may have one name."""
        return self.shown_as or (f"{self.archive}({self.member})" if self.archive else self.path)

    @staticmethod
    def named(name: str) -> ObjectId:
        """Return an id for a whole file whose size does not matter, or for something that is in no file."""
        return ObjectId(name, 0, 0)

    @property
    def byte_range(self) -> ByteRange:
        """Return the range of the object's bytes in its file."""
        return ByteRange(self.path, self.offset, self.size, None)
