"""This module reads just the section names of an ELF object, as cheaply as possible, for sifting many objects.

`elf_sections.py` has the full reader.

header   at 40 u64 offset of the sections, at 60 u16 their count, u16 the one with the names
section  at 0 u32 name, at 4 u32 type, at 8 u64 flags, at 24 u64 offset, u64 size
"""

from __future__ import annotations

from struct import Struct, error

_HEADER = Struct("<6s34xQ12xHH")
_OFFSET_AND_SIZE = Struct("<24xQQ")
_SECTION_SIZE = 64
_SHN_XINDEX = 0xFFFF
_LONG_TABLE = 1 << 15
_BEGINNING = 64  # this much of a name tells what a section is; the rest of a long name is a symbol's

_RELA = 4
_GROUP = 17
_EXECUTABLE = 4

# These are tables for `bytes.translate`, which map one byte of a section's header to 1 or 0.
_IS_ZERO = bytes([1]).ljust(256, b"\0")
_IS_SKIPPED_TYPE = bytes([section_type in (_RELA, _GROUP) for section_type in range(256)])
_IS_CODE = bytes([bool(flags & _EXECUTABLE) for flags in range(256)])


def peek_section_names(view: memoryview) -> bytes | None:
    """Return text that holds the name of each data section, or at least the start of that name.

    Return None if the file is not plain 64-bit ELF, or is damaged; the caller then has to use the full reader.
    """
    try:
        magic, table, count, names = _HEADER.unpack_from(view)
        offset, size = _OFFSET_AND_SIZE.unpack_from(view, table + names * _SECTION_SIZE)
    except (error, OverflowError):
        return None
    if magic != b"\x7fELF\2\1" or names == _SHN_XINDEX:
        return None
    text = view[offset : offset + size]
    if size < _LONG_TABLE or not count or table + count * _SECTION_SIZE > len(view):
        return bytes(text)
    return _names_of_data(bytes(view[table : table + count * _SECTION_SIZE]), text)


def _names_of_data(headers: bytes, text: memoryview) -> bytes:
    """Return the starts of the data sections' names, separated by NULs.

    C++ has thousands of sections of code, relocations and groups, so each test here is made on all rows at once.
    """

    def rows_where(offset: int, test: bytes) -> int:
        return int.from_bytes(headers[offset::_SECTION_SIZE].translate(test), "little")

    is_standard = rows_where(7, _IS_ZERO)
    skipped = (rows_where(4, _IS_SKIPPED_TYPE) & is_standard | rows_where(8, _IS_CODE)).to_bytes(
        len(headers) // _SECTION_SIZE, "little"
    )
    starts = memoryview(headers).cast("I")
    names = []
    row = -1
    while (row := skipped.find(0, row + 1)) >= 0:
        start = starts[row * _SECTION_SIZE // 4]
        names.append(text[start : start + _BEGINNING])
    return b"\0".join(names)
