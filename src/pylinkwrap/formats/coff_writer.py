"""This module writes a data object as COFF: header, section table, each section with its relocations, symbols, strings.

`coff.py` has the layouts.
"""

from __future__ import annotations

from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import coff
from pylinkwrap.formats.binary import ByteRange, encode, padding, total_size
from pylinkwrap.formats.data_object import LOCAL, DataSection, external_symbols

# For each architecture, its machine number and the type of its 64-bit address relocation.
MACHINES = {"x86_64": (0x8664, 1), "aarch64": (0xAA64, 14)}
_READABLE_DATA = 0x40000040  # IMAGE_SCN_MEM_READ and IMAGE_SCN_CNT_INITIALIZED_DATA
_WRITABLE = 0x80000000  # IMAGE_SCN_MEM_WRITE
_ALIGNMENT_SHIFT = 20  # where a section's flags hold the logarithm of its alignment, plus one
_FILE_ALIGNMENT = 16
_SHORT_NAME_SIZE = 8
_MAX_RELOCATION_COUNT = 0xFFFF  # the most that a section header can state
_MAX_SIZE = 2**32 - 2**24


class _StringTable:
    """COFF's string table. It starts with its own size in four bytes, and offsets count from there."""

    def __init__(self) -> None:
        self._strings = bytearray()

    @property
    def size(self) -> int:
        return 4 + len(self._strings)

    def add(self, text: str) -> int:
        """Append a string, and return its offset."""
        offset = self.size
        self._strings += encode(text) + b"\0"
        return offset

    def content(self) -> bytes:
        """Return the table as it is stored."""
        return self.size.to_bytes(4, "little") + self._strings


def write_coff(machine_name: str, sections: list[DataSection]) -> list[ByteRange]:
    """Return the parts of a COFF object for this machine that holds the sections."""
    machine, pointer_relocation = MACHINES[machine_name]
    if sum(section.size for section in sections) > _MAX_SIZE:
        raise Unsupported("the device images exceed the 4 GiB that a COFF object can hold")

    strings = _StringTable()
    names = [_stored_section_name(section.name, strings) for section in sections]
    symbols, index_of = _symbol_table(sections, strings)

    headers_size = coff.HEADER.size + coff.SECTION.size * len(sections)
    parts: list[ByteRange] = []
    section_table = b""
    for name, section in zip(names, sections, strict=True):
        parts.append(padding(headers_size + total_size(parts), _FILE_ALIGNMENT))
        section_table += _section_header(name, section, headers_size + total_size(parts))
        parts += section.parts
        parts.append(_relocation_table(section, index_of, pointer_relocation))

    symbol_table_offset = headers_size + total_size(parts)
    header = coff.HEADER.pack(machine, len(sections), 0, symbol_table_offset, len(symbols), 0, 0)
    tail = b"".join(symbols) + strings.content()
    return [ByteRange.of_bytes(header + section_table), *parts, ByteRange.of_bytes(tail)]


def _stored_section_name(name: str, strings: _StringTable) -> bytes:
    """Return the name field of a section header. A long name goes into the string table."""
    if len(name) <= _SHORT_NAME_SIZE:
        return encode(name)
    return b"/%d" % strings.add(name)


def _symbol_table(sections: list[DataSection], strings: _StringTable) -> tuple[list[bytes], dict[str, int]]:
    """Return the rows of the symbol table, and the index of each name in it."""
    rows: list[bytes] = []
    index_of = {}

    def add(name: str, value: int, section_number: int, storage_class: int) -> None:
        index_of[name] = len(rows)
        stored_name = bytes(4) + strings.add(name).to_bytes(4, "little")
        rows.append(coff.SYMBOL.pack(stored_name, value, section_number, 0, storage_class, 0))

    for section_number, section in enumerate(sections, 1):
        for label in section.labels:
            storage_class = coff.STATIC if label.scope == LOCAL else coff.EXTERNAL
            add(label.name, label.offset, section_number, storage_class)
    for name in external_symbols(sections):
        add(name, value=0, section_number=0, storage_class=coff.EXTERNAL)
    return rows, index_of


def _section_header(name: bytes, section: DataSection, offset: int) -> bytes:
    """Return the header of a section whose content is at `offset`, directly followed by its relocations."""
    flags = _READABLE_DATA | section.alignment.bit_length() << _ALIGNMENT_SHIFT
    if section.writable:
        flags |= _WRITABLE

    relocation_count = min(len(section.pointers), _MAX_RELOCATION_COUNT)
    if relocation_count == _MAX_RELOCATION_COUNT:
        flags |= coff.MANY_RELOCATIONS
    relocations_offset = offset + section.size if relocation_count else 0
    return coff.SECTION.pack(name, 0, 0, section.size, offset, relocations_offset, 0, relocation_count, 0, flags)


def _relocation_table(section: DataSection, index_of: dict[str, int], relocation_type: int) -> ByteRange:
    """Return a section's relocations. If the header cannot state their number, an extra first row does."""
    rows = [coff.RELOCATION.pack(offset, index_of[symbol], relocation_type) for offset, symbol, _ in section.pointers]
    if len(rows) >= _MAX_RELOCATION_COUNT:
        rows.insert(0, coff.RELOCATION.pack(len(rows) + 1, 0, 0))
    return ByteRange.of_bytes(b"".join(rows))
