"""This module reads the sections and the imports of finished Windows programs and DLLs (PE32+).

    "MZ", at 60 the u32 offset of: "PE" 0 0, a COFF header, the optional header, the section table
    optional header  at 24 u64 image base, at 120 u32 address of the imports
    import           u32 address of its names, 16 B; the last is zeros
    names            u64 each: the address of u16 hint and a string, or an ordinal with the top bit set; then 0

Addresses count from the image base. `coff.py` has the other layouts. A long section name is cut to 8
characters, unless the file has a string table.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import coff
from pylinkwrap.formats.binary import c_string, cut, decode, unpack
from pylinkwrap.record import Record

_START = Struct("<60xI")
_OPTIONAL = Struct("<H22xQ88xI")
_IMPORT = Struct("<I16x")
_NAME = Struct("<Q")
_PE32_PLUS = 0x20B


class PeSection(Record):
    """One section. Its address counts from the image base."""

    name: str
    address: int
    content: memoryview


class PeFile:
    """A reader of one program or DLL."""

    def __init__(self, view: memoryview) -> None:
        (start,) = unpack(_START, view, 0, "the PE header")
        if bytes(view[start : start + 4]) != b"PE\0\0":
            raise FormatError("it is damaged: it has no PE header")
        _, count, _, symbols, symbol_count, optional_size, _ = unpack(coff.HEADER, view, start + 4, "the PE header")
        optional = start + 4 + coff.HEADER.size
        magic, self.base, imports = unpack(_OPTIONAL, view, optional, "the PE header")
        self._imports = imports if magic == _PE32_PLUS else 0
        strings = view[symbols + symbol_count * coff.SYMBOL.size :] if symbols else view[:0]
        table = cut(view, optional + optional_size, count * coff.SECTION.size, "the section table")
        self.sections = [
            PeSection(_name(name, strings), self.base + address, view[offset : offset + min(size, stored)])
            for name, size, address, stored, offset, *_ in coff.SECTION.iter_unpack(table)
        ]

    def imports(self) -> set[str]:
        """Return the symbols that the file imports by name."""
        imported = set()
        at = self._imports
        while at and (names := self._number(_IMPORT, at)):
            while name := self._number(_NAME, names):
                if not name >> 63:
                    imported.add(c_string(self._from(name), 2))
                names += _NAME.size
            at += _IMPORT.size
        return imported

    def _number(self, layout: Struct, address: int) -> int:
        """Return the number at an address in the import table."""
        (number,) = unpack(layout, self._from(address), 0, "the import table")
        return int(number)

    def _from(self, address: int) -> memoryview:
        """Return the bytes from an address, which counts from the image base, to the end of its section."""
        for section in self.sections:
            if 0 <= self.base + address - section.address < len(section.content):
                return section.content[self.base + address - section.address :]
        raise FormatError("the import table lies in no section")


def _name(stored: bytes, strings: memoryview) -> str:
    """Return a section's name, from the string table if it is stored as `/OFFSET`."""
    name = stored.rstrip(b"\0")
    if name.startswith(b"/") and name[1:].isdigit() and strings:
        return c_string(strings, int(name[1:]))
    return decode(name)
