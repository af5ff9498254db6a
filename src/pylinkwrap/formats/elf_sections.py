"""This module reads the header and the sections of a 64-bit little-endian ELF file.

    header   16 B ident, u16 type, u16 machine, u32 version, u64 entry, u64 phoff, u64 shoff, u32 flags,
             u16 ehsize, phentsize, phnum, shentsize, shnum, shstrndx
    section  u32 name, u32 type, u64 flags, addr, offset, size, u32 link, info, u64 align, entsize
    segment  u32 type, flags, u64 offset, address, physical address, size in the file, size in memory, align

From 65,280 sections on, section 0 holds shnum and shstrndx.
"""

from __future__ import annotations

from itertools import compress, count
from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import cut, encode, table_string, unpack
from pylinkwrap.formats.object_file import Embedded, ObjectFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

HEADER = Struct("<16sHHIQQQIHHHHHH")
SECTION = Struct("<IIQQQQIIQQ")
SHN_XINDEX = 0xFFFF

ET_REL = 1
ET_EXEC = 2

SHT_PROGBITS = 1
SHT_SYMTAB = 2
SHT_STRTAB = 3
SHT_NOTE = 7
SHT_NOBITS = 8
SHT_DYNSYM = 11
SHT_SYMTAB_SHNDX = 18

SHF_WRITE = 1
SHF_ALLOC = 2
SHF_EXECINSTR = 4
SHF_GROUP = 0x200
SHF_GNU_RETAIN = 0x200000

# The indices of sh_name, sh_type and sh_info among the 32-bit words of a section header.
NAME_COLUMN = 0
TYPE_COLUMN = 1
INFO_COLUMN = 11

_SEGMENT = Struct("<8xQQ8xQ16x")
_OFFSET_AND_SIZE = Struct("<24xQQ")  # in a section's header


def column_of(rows: memoryview, layout: Struct, column: int) -> list[int]:
    """Return the 32-bit word with this index from each row of a table."""
    return rows.cast("I")[column :: layout.size // 4].tolist() if rows else []


class ElfHeader(Record):
    """The fields of `HEADER`, under the names that the ELF specification gives them."""

    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class ElfSection(Record):
    """One row of the section table."""

    number: int
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


class ElfSections(ObjectFile):
    """A reader of an ELF file's sections, which unpacks their headers on demand."""

    def __init__(self, view: memoryview) -> None:
        ident, type_number, _, _, _, _, table, flags, _, _, _, _, total, names = unpack(
            HEADER, view, 0, "the ELF header"
        )
        if not ident.startswith(b"\x7fELF\2\1"):
            raise FormatError("only 64-bit little-endian ELF is supported")
        self.view = view
        self.type: int = type_number
        self.flags: int = flags
        self.table_offset: int = table
        self._sections: list[ElfSection] | None = None
        self._unpacked: dict[int, ElfSection] = {}
        self._mentioning: dict[bytes, list[ElfSection]] = {}
        self._columns: dict[int, list[int]] = {}
        self._headers = view[:0]
        self._names = b"\0"
        if self.table_offset:
            if total == 0 or names == SHN_XINDEX:
                *_, size, link, _, _, _ = unpack(SECTION, view, self.table_offset, "the section table")
                total = total or size
                if names == SHN_XINDEX:
                    names = link
            self._headers = cut(view, self.table_offset, total * SECTION.size, "the section table")
            offset, size = unpack(_OFFSET_AND_SIZE, self._headers, names * SECTION.size, "the section table")
            self._names = bytes(cut(view, offset, size, "the table of section names"))

    @property
    def sections(self) -> list[ElfSection]:
        """Return all sections, by number."""
        if self._sections is None:
            self._sections = list(map(self._unpack_section, range(len(self._headers) // SECTION.size)))
        return self._sections

    @property
    def segments(self) -> list[tuple[int, int, int]]:
        """Return the address, the offset and the size in the file of each segment."""
        _, _, _, _, _, table, _, _, _, _, total, *_ = unpack(HEADER, self.view, 0, "the ELF header")
        rows = _SEGMENT.iter_unpack(cut(self.view, table, total * _SEGMENT.size, "the segment table"))
        return [(address, offset, size) for offset, address, size in rows]

    @property
    def stated_size(self) -> int:
        """Return where the file ends according to its headers, for a file that other data follows."""
        _, _, _, _, _, segment_table, *_ = unpack(HEADER, self.view, 0, "the ELF header")
        ends = [section.offset + section.size for section in self.sections if section.type != SHT_NOBITS]
        ends += [offset + size for _, offset, size in self.segments]
        ends += [self.table_offset + len(self._headers), segment_table + len(self.segments) * _SEGMENT.size]
        return max(HEADER.size, *ends)

    def section_at(self, number: int) -> ElfSection:
        """Return the section with this number. Raise FormatError if there is none."""
        if number not in self._unpacked:
            if not 0 < number < len(self._headers) // SECTION.size:
                raise FormatError(f"there is no section {number}")
            self._unpacked[number] = self._unpack_section(number)
        return self._unpacked[number]

    def _unpack_section(self, number: int) -> ElfSection:
        row = SECTION.unpack_from(self._headers, number * SECTION.size)
        name, type_number, flags, address, offset, size, link, info, _, _ = row
        return ElfSection._make(
            (number, table_string(self._names, name), type_number, flags, address, offset, size, link, info)
        )

    def _column(self, column: int) -> list[int]:
        """Return one 32-bit field of every section header. The result is cached."""
        if column not in self._columns:
            self._columns[column] = column_of(self._headers, SECTION, column)
        return self._columns[column]

    def _sections_where(self, column: int, values: Container[int]) -> list[ElfSection]:
        """Return the sections whose header has one of these values in a column.

        A C++ object has thousands of sections, so only those that are asked for are unpacked.
        """
        numbers = compress(count(), map(values.__contains__, self._column(column)))
        return list(map(self.section_at, filter(None, numbers)))

    def sections_mentioning(self, text: bytes) -> list[ElfSection]:
        """Return the sections whose name contains `text`.

        One name may be stored as the end of another, so a section's name can start anywhere before the text.
        """
        if text not in self._mentioning:
            starts: set[int] = set()
            at = -1
            while (at := self._names.find(text, at + 1)) >= 0:
                starts.update(range(self._names.rfind(b"\0", 0, at) + 1, at + 1))
            self._mentioning[text] = self._sections_where(NAME_COLUMN, starts) if starts else []
        return self._mentioning[text]

    def content(self, section: ElfSection) -> memoryview:
        """Return a section's bytes in the file."""
        size = 0 if section.type == SHT_NOBITS else section.size
        return cut(self.view, section.offset, size, f"section {section.name}")

    def _rows(self, section: ElfSection, layout: Struct) -> memoryview:
        """Return a section's content, cut to a whole number of rows."""
        content = self.content(section)
        return content[: len(content) - len(content) % layout.size]

    def mentions(self, text: bytes) -> bool:
        return text in self._names

    def section_names(self, containing: bytes) -> list[str]:
        return [section.name for section in self.sections_mentioning(containing)]

    def embedded(self, section: str) -> list[Embedded]:
        candidates = self.sections_mentioning(encode(section))
        return [Embedded(match.offset, self.content(match)) for match in candidates if match.name == section]
