"""This module reads and writes our table of kernels, in the section `.pylinkwrap` (`.plwrap` in COFF). Version 1 is:

    header  "PYLWRAP\\0", u32 version, u32 size of the table, u32 image count, u32 0
    image   u32 kind, triple, arch (strings), u32 flags, u32 offset of its rows, u32 row count
    row     u32 host name, device name, descriptor symbol (strings), u32 flags

Little-endian, 8-aligned and free of pointers. Offsets count from the header; a string is the offset of
NUL-ended UTF-8. An image's rows are sorted by the host name's bytes. A section holds one table for each
registration that was linked in.

Image flag 1: some row renames or excludes its entry. Image flag 2: the runtime is given a copy of its own entries.
Row flag 1: a kernel, else a global. Row flag 2: we do not register this entry; another object does, unless
row flag 4 says that nothing uses it.
An empty device name means that the image lacks the symbol. `runtimes/registration.h` reads this too.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import cut, encode, table_string, unpack
from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.formats.offload import skip_zeros
from pylinkwrap.record import Record

SECTION_NAMES = {ELF: ".pylinkwrap", COFF: ".plwrap"}
MAGIC = b"PYLWRAP\0"
VERSION = 1

_HEADER = Struct("<8sIIII")
_IMAGE = Struct("<IIIIII")
_ROW = Struct("<IIII")

# The bits in an image's flags.
_CHANGES_ENTRIES = 1
_HAS_OWN_ENTRIES = 2

# The bits in a row's flags.
_KERNEL = 1
_FOREIGN = 2
_UNUSED = 4


class KernelRow(Record):
    """How one host entry is bound in one image."""

    host: str  # the entry's name
    device: str  # the symbol's name in the image; empty if the image lacks it
    descriptor: str
    is_kernel: bool
    is_foreign: bool = False  # we do not register this entry
    is_unused: bool = False  # nothing uses this entry


class ImageRows(Record):
    """The rows of one image."""

    kind: str  # the image's runtime
    triple: str
    arch: str
    rows: tuple[KernelRow, ...]
    has_own_entries: bool = False  # the runtime is given a copy of its own entries

    @property
    def changes_entries(self) -> bool:
        """Tell whether some row renames or excludes its entry."""
        return any(row.is_foreign or row.device not in ("", row.host) for row in self.rows)


def write_kernel_table(images: list[ImageRows]) -> bytes:
    """Return the bytes of one table for these images."""
    rows_start = _HEADER.size + _IMAGE.size * len(images)
    strings_start = rows_start + _ROW.size * sum(len(image.rows) for image in images)
    strings = bytearray()
    offsets: dict[str, int] = {}

    def string(text: str) -> int:
        if text not in offsets:
            offsets[text] = strings_start + len(strings)
            strings.extend(encode(text) + b"\0")
        return offsets[text]

    heads = bytearray()
    rows = bytearray()
    for image in images:
        names = string(image.kind), string(image.triple), string(image.arch)
        flags = (_CHANGES_ENTRIES if image.changes_entries else 0) | (_HAS_OWN_ENTRIES if image.has_own_entries else 0)
        heads += _IMAGE.pack(*names, flags, rows_start + len(rows), len(image.rows))
        for host, device, descriptor, is_kernel, is_foreign, is_unused in sorted(
            image.rows, key=lambda row: encode(row.host)
        ):
            flags = (_KERNEL if is_kernel else 0) | (_FOREIGN if is_foreign else 0) | (_UNUSED if is_unused else 0)
            rows += _ROW.pack(string(host), string(device), string(descriptor), flags)
    body = heads + rows + strings + bytes(-len(strings) % 8)
    return _HEADER.pack(MAGIC, VERSION, _HEADER.size + len(body), len(images), 0) + body


def read_kernel_tables(section: memoryview) -> list[list[ImageRows]]:
    """Return the images of each table in a section. Raise FormatError if one is damaged or of another version."""
    tables = []
    start = skip_zeros(section, 0)
    while start < len(section):
        magic, version, size, count, _ = unpack(_HEADER, section, start, "the kernel table")
        if magic != MAGIC or size < _HEADER.size:
            raise FormatError("the kernel table is damaged")
        if version != VERSION:
            raise FormatError(f"the kernel table has version {version}; a newer pylinkwrap reads it")
        tables.append(_read_table(cut(section, start, size, "the kernel table"), count))
        start = skip_zeros(section, start + size)
    return tables


def _read_table(view: memoryview, count: int) -> list[ImageRows]:
    """Return the rows of each of the `count` images in one table."""
    table = bytes(view)
    images = []
    image_headers = cut(view, _HEADER.size, count * _IMAGE.size, "images")
    for *name_offsets, image_flags, start, row_count in _IMAGE.iter_unpack(image_headers):
        stored_rows = cut(view, start, row_count * _ROW.size, "rows")
        rows = tuple(_read_row(table, *fields) for fields in _ROW.iter_unpack(stored_rows))
        runtime, triple, arch = [table_string(table, offset) for offset in name_offsets]
        images.append(ImageRows(runtime, triple, arch, rows, bool(image_flags & _HAS_OWN_ENTRIES)))
    return images


def _read_row(table: bytes, host: int, device: int, descriptor: int, flags: int) -> KernelRow:
    """Decode one row, given the offsets of its three names and its flags."""
    return KernelRow(
        table_string(table, host),
        table_string(table, device),
        table_string(table, descriptor),
        bool(flags & _KERNEL),
        bool(flags & _FOREIGN),
        bool(flags & _UNUSED),
    )
