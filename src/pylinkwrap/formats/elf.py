"""This module reads 64-bit little-endian ELF files.

    dynamic  i64 tag, u64 value or offset of a string
    note     u32 name size, u32 content size, u32 type, then both, each padded to 4

`elf_sections.py`, `elf_symbols.py` and `elf_relocations.py` have the other layouts.
"""

from __future__ import annotations

from itertools import chain
from struct import Struct

from pylinkwrap.formats import elf_relocations, entries
from pylinkwrap.formats.binary import align, c_string, cut, encode, unpack
from pylinkwrap.formats.elf_sections import (
    ET_EXEC,
    HEADER,
    INFO_COLUMN,
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHT_NOTE,
    SHT_SYMTAB,
    TYPE_COLUMN,
    ElfSection,
    column_of,
)
from pylinkwrap.formats.elf_symbols import (
    SHN_LORESERVE,
    STT_FUNC,
    STT_OBJECT,
    STT_SECTION,
    SYMBOL,
    ElfSymbols,
)
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ELF

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.elf_relocations import Relocation

ENTRIES_MARKER = b"_entries"  # a part of the name of every section that holds entries
_NOTE = Struct("<III")
_DYNAMIC = Struct("<qQ")

_SHT_DEPENDENT_LIBRARIES = 0x6FFF4C04
_SHT_DYNAMIC = 6

DT_NEEDED = 1
DT_SONAME = 14
DT_RPATH = 15
DT_RUNPATH = 29
DT_FLAGS_1 = 0x6FFFFFFB
_DF_1_PIE = 0x8000000

_COPY_RELOCATIONS = {"x86_64": 5, "aarch64": 1024}

MACHINES = {3: "i386", 21: "powerpc64le", 40: "arm", 62: "x86_64", 183: "aarch64", 190: "nvptx64", 205: "spirv64",
            224: "amdgcn", 243: "riscv64", 258: "loongarch64"}  # fmt: skip


def machine_of(head: bytes) -> str:
    """Return the architecture that the first 20 bytes of an ELF file name."""
    number = int.from_bytes(head[18:20], "little")
    return MACHINES.get(number, f"ELF machine {number}")


def is_unsupported_elf(view: memoryview) -> bool:
    """Tell whether this is a 32-bit or big-endian ELF file."""
    return bytes(view[:4]) == b"\x7fELF" and len(view) >= HEADER.size and bytes(view[4:6]) != b"\2\1"


class ElfFile(ElfSymbols):
    """A reader of an ELF file's relocations, dynamic tags, notes and entries, as well as its symbols."""

    @property
    def container(self) -> str:
        return ELF

    @property
    def is_program(self) -> bool:
        """Tell whether it is an executable, position-independent or not."""
        return self.type == ET_EXEC or any(flags & _DF_1_PIE for flags in self.dynamic_values(DT_FLAGS_1))

    @property
    def machine(self) -> str:
        return machine_of(bytes(self.view[:20]))

    def linker_requests(self) -> bytes:
        if b".deplibs" not in self._names:
            return b""
        return b"".join(map(self.content, self._sections_where(TYPE_COLUMN, [_SHT_DEPENDENT_LIBRARIES])))

    def dynamic_values(self, tag: int) -> list[int]:
        """Return the value of each dynamic entry with this tag."""
        values = []
        for section in self._sections_where(TYPE_COLUMN, [_SHT_DYNAMIC]):
            rows = _DYNAMIC.iter_unpack(self._rows(section, _DYNAMIC))
            values += [value for row_tag, value in rows if row_tag == tag]
        return values

    def dynamic_strings(self, tag: int) -> list[str]:
        """Return the string of each dynamic entry with this tag, such as DT_NEEDED."""
        table = self._table_of_type(_SHT_DYNAMIC)
        offsets = self.dynamic_values(tag)
        if table is None or not offsets:
            return []
        strings = self.content(self.section_at(table.link))
        return [c_string(strings, offset) for offset in offsets]

    def relocation_tables(self, target: ElfSection) -> list[ElfSection]:
        """Return the relocation tables that apply to a section."""
        if not hasattr(self, "_relocation_tables"):
            self._relocation_tables: dict[int, list[int]] = {}
            targets = self._column(INFO_COLUMN)
            for number, section_type in enumerate(self._column(TYPE_COLUMN)):
                if number and section_type in elf_relocations.TABLE_TYPES:
                    self._relocation_tables.setdefault(targets[number], []).append(number)
        return [self.section_at(number) for number in self._relocation_tables.get(target.number, ())]

    def code_that_refers_to(self, symbols: set[int]) -> list[ElfSection]:
        """Return the object's code sections that have a relocation for a symbol with one of these indices."""
        numbers = sorted({table.info for table in self.relocation_tables_that_use(symbols, SHF_EXECINSTR)})
        return list(map(self.section_at, numbers))

    def relocation_tables_that_use(self, symbols: set[int], flags: int = 0) -> list[ElfSection]:
        """Return the object's relocation tables that use one of these symbols, for sections with these flags."""
        tables = []
        for table in self._sections_where(TYPE_COLUMN, elf_relocations.TABLE_TYPES if symbols else ()):
            has_flags = self.section_at(table.info).flags & flags == flags
            if has_flags and not symbols.isdisjoint(self._symbols_used_by(table)):
                tables.append(table)
        return tables

    def _symbols_used_by(self, table: ElfSection) -> list[int]:
        """Return the symbol index of each relocation in a table."""
        if table.type == elf_relocations.SHT_RELA:
            return column_of(self._rows(table, elf_relocations.RELA), elf_relocations.RELA, 3)
        return [symbol for _, _, symbol, _ in self.relocations_in(table)]

    def dynamic_relocation_tables(self) -> list[ElfSection]:
        """Return the relocation tables that the loader applies."""
        tables = self._sections_where(TYPE_COLUMN, elf_relocations.TABLE_TYPES)
        return [table for table in tables if table.flags & SHF_ALLOC]

    def relocations_in(self, table: ElfSection) -> Iterator[Relocation]:
        """Yield the offset, type, symbol index and addend of each relocation in a table, whatever its encoding."""
        return elf_relocations.read_table(table.type, self.content(table))

    def relocations(self, target: ElfSection) -> Iterator[Relocation]:
        """Yield the relocations that apply to a section of an object."""
        return chain.from_iterable(map(self.relocations_in, self.relocation_tables(target)))

    def dynamic_relocations(self) -> Iterator[Relocation]:
        """Yield the relocations that the loader applies. Their offsets are addresses."""
        return chain.from_iterable(map(self.relocations_in, self.dynamic_relocation_tables()))

    def bound_by_the_loader(self) -> set[str]:
        """Return the symbols for which the loader may use another module's definition.

        Symbols that are protected, or bound by -Bsymbolic, are not among them.
        """
        symbols = self.symbol_table()
        return {symbols[index].name for _, _, index, _ in self.dynamic_relocations() if index < len(symbols)}

    def copied_symbols(self) -> set[str]:
        """Return the variables of shared libraries that the loader copies into this program."""
        copy = _COPY_RELOCATIONS.get(self.machine)
        indices = [index for _, relocation_type, index, _ in self.dynamic_relocations() if relocation_type == copy]
        symbols = self.symbol_table() if indices else []
        return {symbols[index].name for index in indices if index < len(symbols)}

    def has_entries(self) -> bool:
        """Tell whether the file has a section of entries that is not empty."""
        return any(
            section.size and entries.is_entry_section(section.name)
            for section in self.sections_mentioning(ENTRIES_MARKER)
        )

    def entries(self, *, finalised: bool = False) -> list[Entry]:
        all_entries = []
        for section in self.sections_mentioning(ENTRIES_MARKER):
            if section.size and (
                entries.is_entry_section(section.name) or (finalised and entries.is_finalised_section(section.name))
            ):
                all_entries += self.entries_in(section)
        return all_entries

    def entries_in(self, section: ElfSection) -> list[Entry]:
        """Return the entries in one section of an object. The relocations lead to their names."""
        pointers = {offset: (symbol, addend) for offset, _, symbol, addend in self.relocations(section)}
        table = self._table_of_type(SHT_SYMTAB)
        symbols = self.content(table) if table else self.view[:0]

        def name_at(offset: int) -> str | None:
            if offset not in pointers:
                return None
            index, addend = pointers[offset]
            _, _, _, home, value, _ = unpack(SYMBOL, symbols, index * SYMBOL.size, "the symbol table")
            if home == 0:
                return None  # the name is in another object; the runtime will see it, we cannot
            if home >= SHN_LORESERVE:
                home = self._far_section(home, index)
            return c_string(self.content(self.section_at(home)), value + addend)

        return entries.read_entries(section.name, self.content(section), name_at)

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        holders = [holder for holder in self.sections_mentioning(encode(section)) if holder.name == section]
        if not holders:
            return []
        symbols = self.symbol_table()
        name_at = {
            (symbol.section, symbol.value): symbol.name for symbol in symbols if symbol.type in (STT_OBJECT, STT_FUNC)
        }

        pairs = []
        for holder in holders:
            pointers = {}
            for offset, _, index, addend in self.relocations(holder):
                if index < len(symbols):
                    pointers[offset] = symbols[index], addend
            for offset in sorted(pointers):
                if offset % 16:
                    continue
                text, start = pointers[offset]
                target, addend = pointers.get(offset + 8, (symbols[0], 0))
                name = name_at.get((target.section, addend), "") if target.type == STT_SECTION else target.name
                pairs.append((c_string(self.content(self.section_at(text.section)), text.value + start), name))
        return pairs

    def notes(self) -> Iterator[tuple[bytes, int, memoryview]]:
        """Yield the owner, the type and the content of each note."""
        for section in self.sections:
            if section.type == SHT_NOTE:
                yield from self.notes_in(section)

    def notes_in(self, section: ElfSection) -> Iterator[tuple[bytes, int, memoryview]]:
        """Yield the owner, the type and the content of each note in one section."""
        data = self.content(section)
        offset = 0
        while offset + _NOTE.size <= len(data):
            name_size, size, note_type = _NOTE.unpack_from(data, offset)
            owner = bytes(cut(data, offset + _NOTE.size, name_size, "a note's owner")).rstrip(b"\0")
            offset = align(offset + _NOTE.size + name_size, 4)
            yield owner, note_type, cut(data, offset, size, "a note")
            offset = align(offset + size, 4)
