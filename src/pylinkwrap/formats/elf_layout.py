"""This module changes where the sections of an ELF file are stored. `elf_sections.py` has the headers' layouts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import align, cut
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_sections import HEADER, SECTION, SHT_NOBITS, ElfHeader, ElfSection

SEGMENT = Struct("<IIQQQQQQ")
_MOST_FILE_ALIGNMENT = 64  # an object's sections need their full alignment only in memory


@dataclass
class SectionHeader:
    """All fields of one section's header."""

    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def end(self) -> int:
        """Return the file offset at which the section's content ends."""
        return self.offset + (0 if self.type == SHT_NOBITS else self.size)


@dataclass
class Segment:
    """All fields of one program header."""

    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def end(self) -> int:
        """Return the file offset at which the segment's content ends."""
        return self.offset + self.file_size

    def move(self, distance: int) -> None:
        """Move the segment's start in the file and in memory."""
        self.offset += distance
        self.address += distance
        self.physical_address += distance


class Headers:
    """The file header, the section headers and the program headers of a file, as values that can be changed."""

    def __init__(self, file: ElfFile) -> None:
        self.file = ElfHeader._make(HEADER.unpack_from(file.view))
        if self.file.phnum and self.file.phentsize != SEGMENT.size:
            raise FormatError("its program headers have an unusual size")
        section_table = cut(file.view, self.file.shoff, len(file.sections) * SECTION.size, "the section table")
        segment_table = cut(file.view, self.file.phoff, self.file.phnum * SEGMENT.size, "the segment table")
        self.sections = [SectionHeader(*row) for row in SECTION.iter_unpack(section_table)]
        self.segments = [Segment(*row) for row in SEGMENT.iter_unpack(segment_table)]

    def section_table(self) -> bytes:
        return b"".join(SECTION.pack(*vars(section).values()) for section in self.sections)

    def segment_table(self) -> bytes:
        return b"".join(SEGMENT.pack(*astuple(segment)) for segment in self.segments)


def packed_object(file: ElfFile, new_contents: Mapping[ElfSection, bytes | bytearray]) -> bytes:
    """Return an object with new contents for some sections, and with no unused space between its sections."""
    headers = Headers(file)
    result = bytearray(HEADER.size)
    for section in sorted(file.sections[1:], key=lambda section: section.offset):
        header = headers.sections[section.number]
        result += bytes(-len(result) % min(max(header.alignment, 1), _MOST_FILE_ALIGNMENT))
        header.offset = len(result)
        if section in new_contents:
            header.size = len(new_contents[section])
        result += new_contents.get(section, file.content(section))

    table_offset = align(len(result), 8)
    result += bytes(table_offset - len(result)) + headers.section_table()
    HEADER.pack_into(result, 0, *headers.file._replace(shoff=table_offset, phoff=0, phnum=0))
    return bytes(result)


def with_sections_added(
    file: ElfFile, new_contents: Mapping[ElfSection, bytes], added: list[tuple[SectionHeader, bytes]]
) -> bytes:
    """Return an object with new contents for some sections, and with more sections after its last one."""
    headers = Headers(file)
    changed = [(headers.sections[section.number], content) for section, content in new_contents.items()]
    headers.sections += [header for header, _ in added]

    result = bytearray(file.view)
    for header, content in (*changed, *added):
        result += bytes(-len(result) % 8)
        header.offset = len(result)
        header.size = len(content)
        result += content

    table_offset = align(len(result), 8)
    result += bytes(table_offset - len(result)) + headers.section_table()
    HEADER.pack_into(result, 0, *headers.file._replace(shoff=table_offset, shnum=len(headers.sections)))
    return bytes(result)
