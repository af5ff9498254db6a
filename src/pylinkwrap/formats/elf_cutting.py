"""This module cuts the unused ends of sections out of a program or shared library, without changing their addresses.

The loadable segment that holds such a section is split in two, and the pages between the halves leave the file:

    before   | .rodata  .nv_fatbin ...................  .eh_frame |
    after    | .rodata  .nv_fatbin |                  | .eh_frame |

Each split needs one more program header. Their table must stay where it is, because GNU strip ruins a file in which it
has moved. So the table grows in place. The notes behind it move up a little, and one small table of the dynamic loader,
such as `.gnu.hash`, makes way by moving into the freed space. The build id thus stays in the first page, where the
readers of core dumps look for it.
"""

from __future__ import annotations

from dataclasses import replace
from struct import Struct

from pylinkwrap.formats import elf_sections, elf_symbols
from pylinkwrap.formats.binary import align
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_layout import SEGMENT, Headers, SectionHeader, Segment
from pylinkwrap.formats.elf_references import WORD, set_symbol, symbols_in
from pylinkwrap.formats.elf_sections import HEADER, SECTION, ElfSection

PT_LOAD = 1
_PT_NULL = 0
_PT_PHDR = 6
_SHT_DYNAMIC = 6
_DYNAMIC = Struct("<qQ")
# The tags by which the loader finds its hash tables, its symbols, their names and their versions.
_TABLE_TAGS = (4, 0x6FFFFEF5, 5, 6, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE)
# Other notes may hold their own distance from something, as ours does.
_NOTES_WITHOUT_ADDRESSES = (b"GNU", b"Go", b"FDO", b"Android", b"NVIDIA Corp", b"pad")
_OUR_NOTE = b"pylinkwrap"
_OUR_NOTE_SIZE = 32  # it ends with the distance; see runtimes/sharing.h
_SMALLEST_PAGE = 4096


class CannotCut(Exception):
    """The file's layout does not allow a cut. The argument is the reason."""


class Cutter:
    """Makes the cuts in `content`, which is a writable copy of the file."""

    def __init__(self, file: ElfFile, content: memoryview) -> None:
        self._file = file
        self._content = content
        self._headers = Headers(file)
        loads = [segment for segment in self._headers.segments if segment.type == PT_LOAD]
        self.page_size = max([_SMALLEST_PAGE, *(segment.alignment for segment in loads)])
        self._freed: dict[int, range] = {}  # the unused file offsets behind each shortened section, by its number
        self._cuts: list[range] = []

    def shorten(self, section: ElfSection, size: int) -> None:
        """Give a section a smaller size."""
        self._headers.sections[section.number].size = size
        self._freed[section.number] = range(section.offset + size, section.offset + section.size)

    def cut(self) -> None:
        """Remove the whole pages that `shorten` has freed. Raise CannotCut, with nothing changed, if we cannot."""
        numbers = [number for number, freed in self._freed.items() if len(freed) >= self.page_size]
        if not numbers:
            return
        if any(self._file.view[self._file.stated_size :]):
            raise CannotCut("other data follows the ELF file, and may depend on its offset")
        for number in numbers:
            self._refuse_unusual_segments(self._freed[number])

        segments = self._headers.segments
        splits = sum(self._load_at(self._freed[number].start).end > self._freed[number].stop for number in numbers)
        growth = splits - sum(segment.type == _PT_NULL for segment in segments)
        if growth > 0:
            self._make_room(growth * SEGMENT.size, max(numbers, key=lambda number: len(self._freed[number])))
        segments[:] = [segment for segment in segments if segment.type != _PT_NULL]
        for number in numbers:
            self._split_segment_at(self._freed[number])

    def finish(self) -> list[range]:
        """Write the headers, and return the ranges of `content` that make up the new file."""
        for freed in self._freed.values():
            end = min((cut.start for cut in self._cuts if cut.stop == freed.stop), default=freed.stop)
            self._content[freed.start : end] = bytes(end - freed.start)

        headers = self._headers
        for segment in headers.segments:
            segment.offset = self._after_cuts(segment.offset)
            if segment.type == _PT_PHDR:
                segment.file_size = segment.memory_size = len(headers.segments) * SEGMENT.size
        for section in headers.sections:
            section.offset = self._after_cuts(section.offset)

        old = headers.file
        self._write(old.phoff, headers.segment_table())
        self._write(old.shoff, headers.section_table())
        new = old._replace(phoff=self._after_cuts(old.phoff), shoff=self._after_cuts(old.shoff))
        self._write(0, HEADER.pack(*new._replace(phnum=len(headers.segments))))

        kept = []
        start = 0
        for cut in sorted(self._cuts, key=lambda cut: cut.start):
            kept.append(range(start, cut.start))
            start = cut.stop
        return [*kept, range(start, len(self._content))]

    def _write(self, offset: int, data: bytes) -> None:
        self._content[offset : offset + len(data)] = data

    def _after_cuts(self, offset: int) -> int:
        """Return the offset that a place in the file has once the pages are cut out."""
        return offset - sum(min(offset, cut.stop) - cut.start for cut in self._cuts if cut.start < offset)

    def _load_at(self, offset: int) -> Segment:
        """Return the loadable segment that holds a file offset."""
        for segment in self._headers.segments:
            if segment.type == PT_LOAD and segment.offset <= offset < segment.end:
                return segment
        raise CannotCut("its program headers or its fat binaries lie in no loadable segment")

    def _refuse_unusual_segments(self, freed: range) -> None:
        """Raise CannotCut unless exactly one segment, and no header table, has the freed bytes."""
        load = self._load_at(freed.start)
        others = [segment for segment in self._headers.segments if segment is not load and segment.file_size]
        places = [(segment.offset, segment.end) for segment in others]
        shoff = self._headers.file.shoff
        places.append((shoff, shoff + len(self._headers.sections) * SECTION.size))
        if load.end < freed.stop or any(start < freed.stop and freed.start < end for start, end in places):
            raise CannotCut("its fat binaries lie in more than one segment")

    def _split_segment_at(self, freed: range) -> None:
        """End a segment where the freed bytes start, and give what follows them a segment of its own."""
        size = len(freed) // self.page_size * self.page_size
        if not size:
            return
        load = self._load_at(freed.start)
        address = load.address + freed.stop - load.offset
        later_addresses = [
            section.address
            for section in self._headers.sections
            if section.flags & elf_sections.SHF_ALLOC and section.size and address <= section.address
        ]
        distance = min(later_addresses, default=load.address + load.memory_size) - load.address
        if distance < load.memory_size:
            rest = replace(load, file_size=max(load.file_size - distance, 0), memory_size=load.memory_size - distance)
            rest.move(distance)
            self._headers.segments.insert(self._headers.segments.index(load) + 1, rest)
        load.file_size = load.memory_size = freed.start - load.offset
        self._cuts.append(range(freed.stop - size, freed.stop))

    def _make_room(self, size: int, freed_number: int) -> None:
        """Free `size` bytes behind the table of program headers. A table may move behind the section `freed_number`."""
        table_end = self._headers.file.phoff + self._headers.file.phnum * SEGMENT.size
        following = self._sections_from(table_end)
        distance = align(size, 8)

        # Look for a gap, or else for the smallest table whose departure leaves one.
        candidates = []
        previous_end = table_end
        for position, section in enumerate(following):
            if section.offset - previous_end >= distance:
                self._move_up(following[:position], distance)
                return
            if not self._can_move(section):
                break
            next_start = following[position + 1].offset if position + 1 < len(following) else section.offset
            if self._tag_offsets(section) and next_start - previous_end >= distance:
                candidates.append(position)
            previous_end = section.offset + section.size
        else:
            if self._load_at(table_end - 1).end >= previous_end + distance:
                self._move_up(following, distance)
                return

        freed = self._freed[freed_number]
        candidates = [position for position in candidates if following[position].size + self.page_size < len(freed)]
        if not candidates:
            raise CannotCut("there is no room for another program header")
        position = min(candidates, key=lambda position: following[position].size)
        self._move_into_freed_space(following[position], freed_number)
        self._move_up(following[:position], distance)

    def _sections_from(self, offset: int) -> list[ElfSection]:
        """Return the sections that follow a file offset in its segment, in order."""
        load = self._load_at(offset - 1)
        sections = [
            section for section in self._file.sections[1:] if section.size and section.flags & elf_sections.SHF_ALLOC
        ]
        following = [section for section in sections if offset <= section.offset < load.end]
        return sorted(following, key=lambda section: section.offset)

    def _can_move(self, section: ElfSection) -> bool:
        """Tell whether only headers, dynamic tags and local symbols lead to a section."""
        if self._headers.sections[section.number].alignment > 8:
            return False
        if any(symbol.binding != elf_symbols.STB_LOCAL for _, symbol in symbols_in(self._file, section)):
            return False
        if section.type == elf_sections.SHT_NOTE:
            owners = {owner for owner, _, _ in self._file.notes_in(section)}
            return owners == {_OUR_NOTE} or owners.issubset(_NOTES_WITHOUT_ADDRESSES)
        return section.name == ".interp" or bool(self._tag_offsets(section))

    def _tag_offsets(self, section: ElfSection) -> list[int]:
        """Return the file offsets of the dynamic tags that hold the address of this table."""
        offsets = []
        for dynamic in self._file.sections:
            content = self._file.content(dynamic) if dynamic.type == _SHT_DYNAMIC else b""
            for at in range(0, len(content) - _DYNAMIC.size + 1, _DYNAMIC.size):
                tag, value = _DYNAMIC.unpack_from(content, at)
                if tag in _TABLE_TAGS and value == section.address:
                    offsets.append(dynamic.offset + at)
        return offsets

    def _move_into_freed_space(self, section: ElfSection, freed_number: int) -> None:
        """Move a table of the dynamic loader to just behind a shortened section."""
        freed = self._freed[freed_number]
        shortened = self._headers.sections[freed_number]
        offset = align(freed.start, 8)
        self._write(freed.start, bytes(offset - freed.start))
        self._point_at(section, offset, shortened.address + offset - shortened.offset)
        self._copy(section, offset)
        self._freed[freed_number] = range(offset + section.size, freed.stop)

    def _move_up(self, sections: list[ElfSection], distance: int) -> None:
        """Move some neighbouring sections to higher addresses, with the segments that describe them."""
        if not sections:
            return
        for section in sections:
            self._point_at(section, section.offset + distance, section.address + distance)
            if section.type == elf_sections.SHT_NOTE and next(self._file.notes_in(section), (b"",))[0] == _OUR_NOTE:
                self._correct_our_notes(section, distance)
        for section in reversed(sections):
            self._copy(section, section.offset + distance)

        moved = range(sections[0].offset, sections[-1].offset + sections[-1].size)
        for segment in self._headers.segments:
            if segment.type not in (PT_LOAD, _PT_PHDR) and segment.file_size and segment.offset in moved:
                segment.move(distance)

    def _point_at(self, section: ElfSection, offset: int, address: int) -> None:
        """Give a section another place in its header, its dynamic tags and its symbols."""
        header: SectionHeader = self._headers.sections[section.number]
        header.offset = offset
        header.address = address
        for tag_offset in self._tag_offsets(section):
            WORD.pack_into(self._content, tag_offset + WORD.size, address)
        for symbol_offset, symbol in symbols_in(self._file, section):
            set_symbol(self._content, symbol_offset, symbol.value + address - section.address, symbol.size)

    def _copy(self, section: ElfSection, offset: int) -> None:
        """Move a section's content to another offset, and leave zeros behind."""
        data = bytes(self._content[section.offset : section.offset + section.size])
        self._write(section.offset, bytes(section.size))
        self._write(offset, data)

    def _correct_our_notes(self, section: ElfSection, distance: int) -> None:
        """Correct the distance that each of our notes holds, for a move of the notes by `distance`."""
        for end in range(section.offset + _OUR_NOTE_SIZE, section.offset + section.size + 1, _OUR_NOTE_SIZE):
            (old,) = WORD.unpack_from(self._content, end - WORD.size)
            WORD.pack_into(self._content, end - WORD.size, (old - distance) % 2**64)
