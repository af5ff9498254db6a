"""This module finds and changes what refers to places in one section of an ELF file: symbols, relocations and pointers.

A section's parts are known by their offsets. `places` maps the old offset of each part to the part's new offsets.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterator
from dataclasses import dataclass
from struct import Struct

from pylinkwrap.formats import elf_relocations, elf_sections, elf_symbols
from pylinkwrap.formats.binary import cut
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import change_relocations
from pylinkwrap.formats.elf_relocations import Relocation
from pylinkwrap.formats.elf_sections import SHT_NOBITS, ElfSection
from pylinkwrap.formats.elf_symbols import ElfSymbol

WORD = Struct("<Q")
SHT_RELR = 19
_VALUE_AND_SIZE = Struct("<QQ")
_ST_VALUE = 8
_R_ADDEND = 16
_PC_RELATIVE_ADDEND = -4  # of an x86-64 instruction that names a symbol itself
_RELATIVE = {"x86_64": 8, "aarch64": 1027}  # the type of the relocation that adds the load address


@dataclass(frozen=True)
class Pointer:
    """A pointer in the data of a linked file."""

    address: int
    target: int
    # The file offsets of the words that hold the target. There are none if the pointer follows a symbol.
    copies: tuple[int, ...]


def symbols_in(file: ElfFile, section: ElfSection) -> Iterator[tuple[int, ElfSymbol]]:
    """Yield the file offset and the content of each symbol that lies in a section, from both symbol tables."""
    for table in file.sections:
        if table.type in (elf_sections.SHT_SYMTAB, elf_sections.SHT_DYNSYM):
            for index, symbol in file.symbols_of_section(table, section):
                yield table.offset + index * elf_symbols.SYMBOL.size, symbol


def set_symbol(content: memoryview, offset: int, value: int, size: int) -> None:
    """Change the value and the size of the symbol at this file offset."""
    _VALUE_AND_SIZE.pack_into(content, offset + _ST_VALUE, value, size)


def move_symbols(content: memoryview, file: ElfFile, section: ElfSection, places: dict[int, range]) -> None:
    """Let the symbols at the starts of a section's parts follow those parts, in `content`, a copy of the file."""
    end = max(place.stop for place in places.values())
    for offset, symbol in symbols_in(file, section):
        place = places.get(symbol.value - section.address)
        if symbol.type == elf_symbols.STT_SECTION:
            continue
        if place is not None:
            set_symbol(content, offset, section.address + place.start, len(place) if symbol.size else 0)
        elif symbol.value - section.address > end:
            set_symbol(content, offset, section.address + end, 0)


def refers_to_other_places(file: ElfFile, section: ElfSection, starts: Collection[int]) -> bool:
    """Tell whether an object has a symbol or a relocation for a place in the section that is none of the `starts`."""
    symbols = _symbols_by_index(file, section)
    if any(symbol.value not in starts for symbol in symbols.values() if symbol.type != elf_symbols.STT_SECTION):
        return True
    for table in file.relocation_tables_that_use(set(symbols)):
        for _, _, index, addend in file.relocations_in(table):
            if index not in symbols:
                continue
            allowed = starts if symbols[index].type == elf_symbols.STT_SECTION else (0, _PC_RELATIVE_ADDEND)
            if addend not in allowed:
                return True
    return False


def move_in_object(content: memoryview, section: ElfSection, places: dict[int, range]) -> None:
    """Let the symbols and the relocations of the object in `content` follow the parts of a section."""
    file = ElfFile(content)
    section_symbols = set()
    for index, symbol in _symbols_by_index(file, section).items():
        if symbol.type == elf_symbols.STT_SECTION:
            section_symbols.add(index)
    move_symbols(content, file, section, places)

    def moved(relocation: Relocation) -> Relocation:
        offset, relocation_type, index, addend = relocation
        return offset, relocation_type, index, places[addend].start if index in section_symbols else addend

    for table in file.relocation_tables_that_use(section_symbols):
        change_relocations(content, file, table, moved)


def _symbols_by_index(file: ElfFile, section: ElfSection) -> dict[int, ElfSymbol]:
    """Return the symbols of an object that lie in a section."""
    symbols: dict[int, ElfSymbol] = {}
    for table in file.sections:
        if table.type == elf_sections.SHT_SYMTAB:
            symbols.update(file.symbols_of_section(table, section))
    return symbols


def file_offset(file: ElfFile, address: int) -> int | None:
    """Return where the word at an address is stored in a linked file, or None if it is not stored."""
    for section in file.sections:
        is_stored = section.flags & elf_sections.SHF_ALLOC and section.type != SHT_NOBITS
        if is_stored and 0 <= address - section.address <= section.size - WORD.size:
            return section.offset + address - section.address
    return None


def relocated_pointers(file: ElfFile, targets: Container[int]) -> Iterator[Pointer]:
    """Yield the pointers to one of the target addresses that the loader sets, from RELA and RELR tables."""
    for table in file.sections:
        if table.type == elf_relocations.SHT_RELA and table.flags & elf_sections.SHF_ALLOC:
            yield from _pointers_in_rela(file, table, targets)
        elif table.type == SHT_RELR:
            yield from _pointers_in_relr(file, table, targets)


def absolute_pointers(file: ElfFile, targets: set[int]) -> Iterator[Pointer]:
    """Yield the words in the data of a program without relocations that equal one of the target addresses.

    Such a word may also be a number that only looks like a pointer. Fat binaries are not searched.
    """
    for section in file.sections:
        is_data = section.flags & (elf_sections.SHF_ALLOC | elf_sections.SHF_EXECINSTR) == elf_sections.SHF_ALLOC
        if not is_data or section.type != elf_sections.SHT_PROGBITS or section.name.endswith("fatbin"):
            continue
        skipped = -section.address % WORD.size
        content = file.content(section)[skipped:]
        words = content[: len(content) - len(content) % WORD.size].cast("Q")
        if targets.isdisjoint(words):
            continue
        for number, word in enumerate(words):
            if word in targets:
                at = skipped + number * WORD.size
                yield Pointer(section.address + at, word, (section.offset + at,))


def _pointers_in_rela(file: ElfFile, table: ElfSection, targets: Container[int]) -> Iterator[Pointer]:
    """Yield the pointers to the targets in one RELA table. Some linkers also store the addend in the pointer itself."""
    relative = _RELATIVE[file.machine]
    for number, (address, relocation_type, symbol, addend) in enumerate(file.relocations_in(table)):
        if relocation_type == relative and addend in targets:
            copies = [table.offset + number * elf_relocations.RELA.size + _R_ADDEND]
            offset = file_offset(file, address)
            if offset is not None and _word_at(file, offset) == addend:
                copies.append(offset)
            yield Pointer(address, addend, tuple(copies))
        elif symbol and (target := file.dynamic_symbol_value(symbol) + addend) in targets:
            yield Pointer(address, target, ())


def _pointers_in_relr(file: ElfFile, table: ElfSection, targets: Container[int]) -> Iterator[Pointer]:
    """Yield the pointers to the targets in one RELR table, whose addends are stored only in the pointers."""
    segments = file.segments
    for address in elf_relocations.read_relr(file.content(table)):
        for start, offset, size in segments:
            if 0 <= address - start <= size - WORD.size:
                if (target := _word_at(file, offset + address - start)) in targets:
                    yield Pointer(address, target, (offset + address - start,))
                break


def _word_at(file: ElfFile, offset: int) -> int:
    return int.from_bytes(cut(file.view, offset, WORD.size, "a pointer"), "little")
