"""Reads 64-bit little-endian ELF files. `elf_sections.py` and `elf_relocations.py` have the other layouts.

    symbol   u32 name, u8 info, u8 other, u16 section, u64 value, size
    dynamic  i64 tag, u64 value or offset of a string
    note     u32 name size, u32 content size, u32 type, then both, each padded to 4

From 65,280 sections on, SHT_SYMTAB_SHNDX holds the symbols' sections.
"""

from __future__ import annotations

from itertools import chain
from struct import Struct, pack

from pylinkwrap.formats import elf_relocations, entries, hash_tables
from pylinkwrap.formats.binary import align, c_string, cut, encode, table_string, unpack
from pylinkwrap.formats.elf_sections import (
    HEADER,
    INFO_COLUMN,
    SHN_XINDEX,
    TYPE_COLUMN,
    ElfSection,
    ElfSections,
    column_of,
)
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ELF, Symbol
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.elf_relocations import Relocation

SYMBOL = Struct("<IBBHQQ")
ENTRIES_MARKER = b"_entries"  # in the name of every section that has some
_SET_ONCE = (".data.rel.ro", ".nv.shared")  # by the loader, or for each launch
_NOTE = Struct("<III")
_WORD = Struct("<I")
_DYNAMIC = Struct("<qQ")

ET_REL, ET_EXEC = 1, 2
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_NOTE, SHT_DYNSYM = 1, 2, 3, 7, 11
SHT_SYMTAB_SHNDX, _SHT_DEPENDENT_LIBRARIES = 18, 0x6FFF4C04
_SHT_HASH, _SHT_DYNAMIC, _SHT_GROUP, _SHT_GNU_HASH = 5, 6, 17, 0x6FFFFFF6
DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH, DT_FLAGS_1 = 1, 14, 15, 29, 0x6FFFFFFB
_DF_1_PIE = 0x8000000
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_GNU_RETAIN = 1, 2, 4, 0x200000
_SHF_GROUP = 0x200
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
STT_OBJECT, STT_FUNC, STT_SECTION, STT_TLS = 1, 2, 3, 6
_CODE = (STT_FUNC, 10)  # the other is a function that is chosen at load time
_SHN_LORESERVE, _SHN_COMMON = 0xFF00, 0xFFF2
VISIBILITY, _HIDDEN = 3, (1, 2)  # in a symbol's `other`
_COPY_RELOCATIONS = {"x86_64": 5, "aarch64": 1024}
COMMON = -2  # as a symbol's section

MACHINES = {3: "i386", 21: "powerpc64le", 40: "arm", 62: "x86_64", 183: "aarch64", 190: "nvptx64", 205: "spirv64",
            224: "amdgcn", 243: "riscv64", 258: "loongarch64"}  # fmt: skip


def machine_of(head: bytes) -> str:
    number = int.from_bytes(head[18:20], "little")
    return MACHINES.get(number, f"ELF machine {number}")


def is_unsupported_elf(view: memoryview) -> bool:
    """Whether it is a 32-bit or big-endian file."""
    return bytes(view[:4]) == b"\x7fELF" and len(view) >= HEADER.size and bytes(view[4:6]) != b"\2\1"


class ElfSymbol(Record):
    name: str
    binding: int
    type: int
    other: int
    section: int
    value: int
    size: int

    @property
    def is_private(self) -> bool:
        is_defined = 0 < self.section < _SHN_LORESERVE and self.type in (STT_FUNC, STT_OBJECT)
        return is_defined and (self.binding == STB_LOCAL or self.other & VISIBILITY in _HIDDEN)


class ElfFile(ElfSections):
    @property
    def container(self) -> str:
        return ELF

    @property
    def is_relocatable(self) -> bool:
        return self.type == ET_REL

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

    def _symbol_section(self, kind: int | None) -> ElfSection | None:
        kind = kind or (SHT_SYMTAB if self.type == ET_REL else SHT_DYNSYM)
        try:
            return self.section_at(self._column(TYPE_COLUMN).index(kind, 1))
        except ValueError:
            return None

    def _symbol_names(self, table: ElfSection) -> bytes:
        return bytes(self.content(self.section_at(table.link)))

    def may_name(self, text: bytes) -> bool:
        if not hasattr(self, "_all_names"):
            table = self._symbol_section(None)
            self._all_names = self._symbol_names(table) if table else None
        return self._all_names is not None and text in self._all_names

    def symbol_table(self, kind: int | None = None) -> list[ElfSymbol]:
        """Every symbol, by index: of the table the linker reads, unless `kind` names another."""
        table = self._symbol_section(kind)
        if table is None:
            return []
        names = self._symbol_names(table)
        return [
            ElfSymbol(table_string(names, name), info >> 4, info & 15, other,
                      section if section < _SHN_LORESERVE else self._far_section(section, index), value, size)
            for index, (name, info, other, section, value, size) in enumerate(
                SYMBOL.iter_unpack(self._rows(table, SYMBOL))
            )
        ]  # fmt: skip

    def symbols_named(self, name: str, kind: int) -> list[tuple[int, int]]:
        """The index and value of each in that table, found without listing all. A name may be the end of another."""
        table = self._symbol_section(kind)
        if table is None:
            return []
        names, rows, offsets = self._symbol_names(table), self._rows(table, SYMBOL), []
        at = -1
        while (at := names.find(encode(name) + b"\0", at + 1)) >= 0:
            offsets.append(at)
        column = column_of(rows, SYMBOL, 0) if offsets else []
        indices = (column.index(offset) for offset in offsets if offset in column)
        return [(index, SYMBOL.unpack_from(rows, index * SYMBOL.size)[4]) for index in indices]

    def _far_section(self, reserved: int, symbol: int) -> int:
        """The section of a symbol whose own field is a reserved value; negative for absolute and common."""
        if reserved != SHN_XINDEX:
            return COMMON if reserved == _SHN_COMMON else -1
        if not hasattr(self, "_far_sections"):
            table = self._symbol_section(SHT_SYMTAB_SHNDX)
            self._far_sections = self.content(table) if table else self.view[:0]
        (number,) = unpack(_WORD, self._far_sections, 4 * symbol, "the extended section index")
        return int(number)

    def symbols(self) -> list[Symbol]:
        return [
            Symbol(symbol.name, symbol.section != 0, symbol.binding == STB_WEAK, symbol.type in _CODE,
                   symbol.section == COMMON)
            for symbol in self.symbol_table()
            if symbol.binding != STB_LOCAL
        ]  # fmt: skip

    def groups(self) -> Iterator[tuple[ElfSection, int]]:
        """Each with the binding of the symbol that names it."""
        for group in self._sections_where(TYPE_COLUMN, [_SHT_GROUP]):
            symbols = self.content(self.section_at(group.link))
            _, info, *_ = unpack(SYMBOL, symbols, group.info * SYMBOL.size, "the symbol table")
            yield group, info >> 4

    def symbol_outline(self) -> bytes:
        """All that an object's symbols contribute to the choice of members: not where or how large they are."""
        table = self._symbol_section(None)
        if table is None:
            return b""
        rows, names = self._rows(table, SYMBOL)[table.info * SYMBOL.size :], self._symbol_names(table)
        spelled = [names[start : names.find(0, start)] for start in column_of(rows, SYMBOL, 0)]
        # The second word has the binding, the type and the visibility, and then the section.
        kinds = [
            word if word >> 16 >= _SHN_LORESERVE else word & 0xFFFF | (word >> 16 != 0) << 16
            for word in column_of(rows, SYMBOL, 1)
        ]
        return b"\0".join(spelled) + pack(f"<{len(kinds)}I", *kinds)

    def mutable_variables(self) -> list[str]:
        def is_mutable(section: ElfSection) -> bool:
            is_writable = bool(section.flags & SHF_WRITE) and not section.name.startswith(_SET_ONCE)
            return is_writable or section.name.startswith(".nv.constant")

        return [
            symbol.name
            for symbol in self.symbol_table()
            if symbol.size and symbol.type != STT_FUNC
            if symbol.section == COMMON or (symbol.section > 0 and is_mutable(self.section_at(symbol.section)))
        ]

    def inline_names(self) -> set[str]:
        weak = (symbol for symbol in self.symbol_table() if symbol.binding == STB_WEAK and symbol.section > 0)
        return {symbol.name for symbol in weak if self.section_at(symbol.section).flags & _SHF_GROUP}

    def private_names(self) -> set[str]:
        return {symbol.name for symbol in self.symbol_table() if symbol.is_private} if self.is_relocatable else set()

    def defined_among(self, names: set[str]) -> set[str]:
        """A shared library is asked as the loader asks it, because listing all its symbols can take long."""
        table = self._symbol_section(SHT_DYNSYM)
        hashes = self._symbol_section(_SHT_GNU_HASH) or self._symbol_section(_SHT_HASH)
        if self.type == ET_REL or table is None or hashes is None:
            return super().defined_among(names)
        symbols, strings = self.content(table), self.content(self.section_at(table.link))
        found, candidates = set(), hash_tables.in_system_v if hashes.type == _SHT_HASH else hash_tables.in_gnu
        for name in names:
            for index in candidates(self.content(hashes), encode(name)):
                offset, _, _, section, _, _ = unpack(SYMBOL, symbols, index * SYMBOL.size, "the symbol table")
                if section and c_string(strings, offset) == name:
                    found.add(name)
        return found

    def strong_imports(self) -> dict[int, str]:
        """The undefined dynamic symbols that are not weak, by index."""
        table = self._symbol_section(SHT_DYNSYM)
        if table is None:
            return {}
        names = self._symbol_names(table)
        return {
            index: table_string(names, name)
            for index, (name, info, _, section, _, _) in enumerate(SYMBOL.iter_unpack(self._rows(table, SYMBOL)))
            if section == 0 and info >> 4 == STB_GLOBAL
        }

    def dynamic_symbol_value(self, index: int) -> int:
        if not hasattr(self, "_dynamic_symbols"):
            table = self._symbol_section(SHT_DYNSYM)
            self._dynamic_symbols = self.content(table) if table else self.view[:0]
        *_, value, _ = unpack(SYMBOL, self._dynamic_symbols, index * SYMBOL.size, "the symbol table")
        return int(value)

    def dynamic_values(self, tag: int) -> list[int]:
        tables = (self._rows(section, _DYNAMIC) for section in self._sections_where(TYPE_COLUMN, [_SHT_DYNAMIC]))
        return [value for table in tables for found, value in _DYNAMIC.iter_unpack(table) if found == tag]

    def dynamic_strings(self, tag: int) -> list[str]:
        table, offsets = self._symbol_section(_SHT_DYNAMIC), self.dynamic_values(tag)
        return [c_string(self.content(self.section_at(table.link)), offset) for offset in offsets] if table else []

    def relocation_tables(self, target: ElfSection) -> list[ElfSection]:
        """Return the relocation tables that apply to a section."""
        if not hasattr(self, "_relocation_tables"):
            self._relocation_tables: dict[int, list[int]] = {}
            targets = self._column(INFO_COLUMN)
            for number, section_type in enumerate(self._column(TYPE_COLUMN)):
                if number and section_type in elf_relocations.TABLE_TYPES:
                    self._relocation_tables.setdefault(targets[number], []).append(number)
        return [self.section_at(number) for number in self._relocation_tables.get(target.number, ())]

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
        """The symbols for which another module's definition may be used. -Bsymbolic and protected ones are not."""
        symbols = self.symbol_table()
        return {symbols[index].name for _, _, index, _ in self.dynamic_relocations() if index < len(symbols)}

    def copied_symbols(self) -> set[str]:
        """Return the variables of shared libraries that the loader copies into this program."""
        copy = _COPY_RELOCATIONS.get(self.machine)
        indices = [index for _, kind, index, _ in self.dynamic_relocations() if kind == copy]
        symbols = self.symbol_table() if indices else []
        return {symbols[index].name for index in indices if index < len(symbols)}

    def has_entries(self) -> bool:
        return any(
            section.size and entries.is_entry_section(section.name)
            for section in self.sections_mentioning(ENTRIES_MARKER)
        )

    def entries(self, *, sealed: bool = False) -> list[Entry]:
        found = []
        for section in self.sections_mentioning(ENTRIES_MARKER):
            if section.size and (
                entries.is_entry_section(section.name) or (sealed and entries.is_sealed_section(section.name))
            ):
                found += self.entries_in(section)
        return found

    def entries_in(self, section: ElfSection) -> list[Entry]:
        pointers = {offset: (symbol, addend) for offset, _, symbol, addend in self.relocations(section)}
        table = self._symbol_section(SHT_SYMTAB)
        symbols = self.content(table) if table else self.view[:0]

        def name_at(offset: int) -> str | None:
            if offset not in pointers:
                return None
            index, addend = pointers[offset]
            _, _, _, home, value, _ = unpack(SYMBOL, symbols, index * SYMBOL.size, "the symbol table")
            if home == 0:
                return None  # the name is in another object; the runtime will see it, we cannot
            if home >= _SHN_LORESERVE:
                home = self._far_section(home, index)
            return c_string(self.content(self.section_at(home)), value + addend)

        return entries.read_entries(section.name, self.content(section), name_at)

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        holders = [each for each in self.sections_mentioning(encode(section)) if each.name == section]
        symbols, pairs = self.symbol_table() if holders else [], []
        named = {(each.section, each.value): each.name for each in symbols if each.type in (STT_OBJECT, STT_FUNC)}
        for holder in holders:
            relocations = [each for each in self.relocations(holder) if each[2] < len(symbols)]
            pointers = {offset: (symbols[index], addend) for offset, _, index, addend in relocations}
            for offset in (offset for offset in sorted(pointers) if offset % 16 == 0):
                (text, start), (target, addend) = pointers[offset], pointers.get(offset + 8, (symbols[0], 0))
                name = named.get((target.section, addend), "") if target.type == STT_SECTION else target.name
                pairs.append((c_string(self.content(self.section_at(text.section)), text.value + start), name))
        return pairs

    def notes(self) -> Iterator[tuple[bytes, int, memoryview]]:
        """(owner, type, content) of each note."""
        for section in self.sections:
            if section.type != SHT_NOTE:
                continue
            data, offset = self.content(section), 0
            while offset + _NOTE.size <= len(data):
                name_size, size, kind = _NOTE.unpack_from(data, offset)
                owner = bytes(cut(data, offset + _NOTE.size, name_size, "a note's owner")).rstrip(b"\0")
                offset = align(offset + _NOTE.size + name_size, 4)
                yield owner, kind, cut(data, offset, size, "a note")
                offset = align(offset + size, 4)
