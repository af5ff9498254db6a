"""This module reads 64-bit little-endian ELF files. `elf_sections.py` and `elf_relocations.py` have the other layouts.

    symbol   u32 name, u8 info, u8 other, u16 section, u64 value, size
    dynamic  i64 tag, u64 value or offset of a string
    note     u32 name size, u32 content size, u32 type, then both, each padded to 4

From 65,280 sections on, SHT_SYMTAB_SHNDX holds the symbols' sections.
"""

from __future__ import annotations

from itertools import chain, compress, count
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
ENTRIES_MARKER = b"_entries"  # a part of the name of every section that holds entries
# writable sections that keep no state: they are set by the loader, or anew for each launch
_SET_ONCE = (".data.rel.ro", ".nv.shared")
_NOTE = Struct("<III")
_WORD = Struct("<I")
_DYNAMIC = Struct("<qQ")

ET_REL = 1
ET_EXEC = 2

SHT_PROGBITS = 1
SHT_SYMTAB = 2
SHT_STRTAB = 3
SHT_NOTE = 7
SHT_DYNSYM = 11
SHT_SYMTAB_SHNDX = 18
_SHT_DEPENDENT_LIBRARIES = 0x6FFF4C04
_SHT_HASH = 5
_SHT_DYNAMIC = 6
_SHT_GROUP = 17
_SHT_GNU_HASH = 0x6FFFFFF6

DT_NEEDED = 1
DT_SONAME = 14
DT_RPATH = 15
DT_RUNPATH = 29
DT_FLAGS_1 = 0x6FFFFFFB
_DF_1_PIE = 0x8000000

SHF_WRITE = 1
SHF_ALLOC = 2
SHF_EXECINSTR = 4
SHF_GROUP = 0x200
SHF_GNU_RETAIN = 0x200000
_SHF_GROUP = 0x200

STB_LOCAL = 0
STB_GLOBAL = 1
STB_WEAK = 2

STT_OBJECT = 1
STT_FUNC = 2
STT_SECTION = 3
_STT_FILE = 4
STT_TLS = 6

_CODE = (STT_FUNC, 10)  # 10 is STT_GNU_IFUNC, a function that is chosen at load time
_SHN_LORESERVE = 0xFF00
_SHN_COMMON = 0xFFF2
VISIBILITY = 3  # the mask for the visibility in a symbol's `other`
_HIDDEN = (1, 2)  # STV_INTERNAL and STV_HIDDEN
_COPY_RELOCATIONS = {"x86_64": 5, "aarch64": 1024}
COMMON = -2  # the value of `ElfSymbol.section` for a common symbol

MACHINES = {3: "i386", 21: "powerpc64le", 40: "arm", 62: "x86_64", 183: "aarch64", 190: "nvptx64", 205: "spirv64",
            224: "amdgcn", 243: "riscv64", 258: "loongarch64"}  # fmt: skip


def machine_of(head: bytes) -> str:
    """Return the architecture that the first 20 bytes of an ELF file name."""
    number = int.from_bytes(head[18:20], "little")
    return MACHINES.get(number, f"ELF machine {number}")


def is_unsupported_elf(view: memoryview) -> bool:
    """Tell whether this is a 32-bit or big-endian ELF file."""
    return bytes(view[:4]) == b"\x7fELF" and len(view) >= HEADER.size and bytes(view[4:6]) != b"\2\1"


class ElfSymbol(Record):
    """One row of a symbol table."""

    name: str
    binding: int
    type: int
    other: int
    section: int  # 0 if the symbol is undefined; negative if it is absolute or common
    value: int
    size: int

    @property
    def is_private(self) -> bool:
        """Tell whether this is a defined function or variable that is local or hidden."""
        is_defined = 0 < self.section < _SHN_LORESERVE and self.type in (STT_FUNC, STT_OBJECT)
        return is_defined and (self.binding == STB_LOCAL or self.other & VISIBILITY in _HIDDEN)


class ElfFile(ElfSections):
    """A reader of an ELF file's symbols, relocations, dynamic tags and entries."""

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

    def _table_of_type(self, section_type: int | None) -> ElfSection | None:
        """Return the first section of this type, or None. The default is the symbol table that the linker reads."""
        section_type = section_type or (SHT_SYMTAB if self.type == ET_REL else SHT_DYNSYM)
        try:
            return self.section_at(self._column(TYPE_COLUMN).index(section_type, 1))
        except ValueError:
            return None

    def _symbol_names(self, table: ElfSection) -> bytes:
        """Return the string table that belongs to a symbol table."""
        return bytes(self.content(self.section_at(table.link)))

    def may_name(self, text: bytes) -> bool:
        if not hasattr(self, "_all_names"):
            table = self._table_of_type(None)
            self._all_names = self._symbol_names(table) if table else None
        return self._all_names is not None and text in self._all_names

    def pads_variables(self) -> bool:
        """Tell whether a sanitizer may have added its padding to the sizes of the variables' symbols."""
        return self.may_name(b"__asan_") or self.may_name(b"__hwasan_")

    def symbol_table(self, section_type: int | None = None) -> list[ElfSymbol]:
        """Return every symbol of the table of this type, by index. The default is the table that the linker reads."""
        table = self._table_of_type(section_type)
        if table is None:
            return []
        if not hasattr(self, "_symbol_tables"):
            self._symbol_tables: dict[int, list[ElfSymbol]] = {}
        if table.number not in self._symbol_tables:
            self._symbol_tables[table.number] = self._read_symbols(table, with_locals=True)
        return list(self._symbol_tables[table.number])

    def is_partial_link(self) -> bool:
        """Tell whether `ld -r` has merged this object from several, as its source files or compilers show."""
        table = self._table_of_type(None)
        infos = bytes(self._rows(table, SYMBOL))[4 :: SYMBOL.size] if table else b""  # each symbol's binding and type
        compilers = b"".join(self.sections_named(".comment")).strip(b"\0")
        return infos.count(_STT_FILE) > 1 or b"\0" in compilers

    def _read_symbols(self, table: ElfSection, *, with_locals: bool) -> list[ElfSymbol]:
        """Unpack the symbols of a table."""
        names = self._symbol_names(table)
        rows = SYMBOL.iter_unpack(self._rows(table, SYMBOL))
        symbols = []
        for index, (name, info, other, section, value, size) in enumerate(rows):
            binding = info >> 4
            if binding == STB_LOCAL and not with_locals:
                continue
            if section >= _SHN_LORESERVE:
                section = self._far_section(section, index)
            symbols.append(
                ElfSymbol._make((table_string(names, name), binding, info & 15, other, section, value, size))
            )
        return symbols

    def symbol_at(self, index: int) -> ElfSymbol:
        """Return one symbol of the table that the linker reads, without listing the others."""
        if not hasattr(self, "_symbol_rows"):
            table = self._table_of_type(None)
            self._symbol_rows = (self.content(table), self._symbol_names(table)) if table else (self.view[:0], b"")
        rows, names = self._symbol_rows
        name, info, other, section, value, size = unpack(SYMBOL, rows, index * SYMBOL.size, "the symbol table")
        if section >= _SHN_LORESERVE:
            section = self._far_section(section, index)
        return ElfSymbol(table_string(names, name), info >> 4, info & 15, other, section, value, size)

    def symbols_of_section(self, table: ElfSection, section: ElfSection) -> Iterator[tuple[int, ElfSymbol]]:
        """Yield the index and the content of each symbol in a table that lies in one section, without listing all."""
        rows = self._rows(table, SYMBOL)
        stored_numbers = rows.cast("H")[3 :: SYMBOL.size // 2].tolist() if rows else []
        wanted = section.number if section.number < _SHN_LORESERVE else SHN_XINDEX
        names = self.content(self.section_at(table.link))
        for index in compress(count(), map(wanted.__eq__, stored_numbers)):
            if wanted != SHN_XINDEX or self._far_section(wanted, index) == section.number:
                name, info, other, _, value, size = SYMBOL.unpack_from(rows, index * SYMBOL.size)
                yield index, ElfSymbol(c_string(names, name), info >> 4, info & 15, other, section.number, value, size)

    def symbols_named(self, name: str, section_type: int) -> list[tuple[int, int]]:
        """Return the index and the value of each symbol of this name in the table of this type, without listing all.

        A name may be stored as the end of another, so every place where it occurs in the string table counts.
        """
        table = self._table_of_type(section_type)
        if table is None:
            return []
        names = self._symbol_names(table)
        rows = self._rows(table, SYMBOL)
        offsets = _occurrences(encode(name) + b"\0", names)
        column = column_of(rows, SYMBOL, 0) if offsets else []
        indices = (column.index(offset) for offset in offsets if offset in column)
        return [(index, SYMBOL.unpack_from(rows, index * SYMBOL.size)[4]) for index in indices]

    def _far_section(self, reserved: int, symbol: int) -> int:
        """Return the section of a symbol whose own field is a reserved value.

        It is negative for absolute and common.
        """
        if reserved != SHN_XINDEX:
            return COMMON if reserved == _SHN_COMMON else -1
        if not hasattr(self, "_far_sections"):
            table = self._table_of_type(SHT_SYMTAB_SHNDX)
            self._far_sections = self.content(table) if table else self.view[:0]
        (number,) = unpack(_WORD, self._far_sections, 4 * symbol, "the extended section index")
        return int(number)

    def symbols(self) -> list[Symbol]:
        table = self._table_of_type(None)
        return list(map(_as_symbol, self._read_symbols(table, with_locals=False))) if table else []

    def symbols_starting_with(self, prefix: str) -> list[Symbol]:
        table = self._table_of_type(None)
        if table is None or not prefix:
            return self.symbols()
        offsets = set(_occurrences(encode(prefix), self._symbol_names(table)))
        name_column = column_of(self._rows(table, SYMBOL), SYMBOL, 0) if offsets else []
        symbols = map(self.symbol_at, compress(count(), map(offsets.__contains__, name_column)))
        return [_as_symbol(symbol) for symbol in symbols if symbol.binding != STB_LOCAL]

    def groups(self) -> Iterator[tuple[ElfSection, int]]:
        """Yield each section group, with the binding of the symbol that names it."""
        for group in self._sections_where(TYPE_COLUMN, [_SHT_GROUP]):
            symbols = self.content(self.section_at(group.link))
            _, info, *_ = unpack(SYMBOL, symbols, group.info * SYMBOL.size, "the symbol table")
            yield group, info >> 4

    def symbol_outline(self) -> bytes:
        """Return all that an object's symbols contribute to the choice of archive members.

        That leaves out where they are and how large they are.
        """
        table = self._table_of_type(None)
        if table is None:
            return b""
        rows = self._rows(table, SYMBOL)[table.info * SYMBOL.size :]  # the local symbols come first
        names = self._symbol_names(table)
        spelled = [names[start : names.find(0, start)] for start in column_of(rows, SYMBOL, 0)]
        # The low half of a symbol's second word has the binding, the type and the visibility. The high half has the
        # section. Of an ordinary section number, keep only whether it is zero, which means undefined.
        attributes = [
            word if word >> 16 >= _SHN_LORESERVE else word & 0xFFFF | (word >> 16 != 0) << 16
            for word in column_of(rows, SYMBOL, 1)
        ]
        return b"\0".join(spelled) + pack(f"<{len(attributes)}I", *attributes)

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
        if not self.is_relocatable:
            return set()
        return {symbol.name for symbol in self.symbol_table() if symbol.is_private}

    def defined_among(self, names: set[str]) -> set[str]:
        """Return those of the names that the file defines.

        A shared library is asked through its hash table, as the loader does, since listing its symbols can take long.
        """
        table = self._table_of_type(SHT_DYNSYM)
        hashes = self._table_of_type(_SHT_GNU_HASH) or self._table_of_type(_SHT_HASH)
        if self.type == ET_REL or table is None or hashes is None:
            return super().defined_among(names)

        symbols = self.content(table)
        strings = self.content(self.section_at(table.link))
        defined = set()
        candidates = hash_tables.in_system_v if hashes.type == _SHT_HASH else hash_tables.in_gnu
        for name in names:
            for index in candidates(self.content(hashes), encode(name)):
                offset, _, _, section, _, _ = unpack(SYMBOL, symbols, index * SYMBOL.size, "the symbol table")
                if section and c_string(strings, offset) == name:
                    defined.add(name)
        return defined

    def strong_imports(self) -> dict[int, str]:
        """Map the index of each undefined dynamic symbol that is not weak to its name."""
        table = self._table_of_type(SHT_DYNSYM)
        if table is None:
            return {}
        names = self._symbol_names(table)
        return {
            index: table_string(names, name)
            for index, (name, info, _, section, _, _) in enumerate(SYMBOL.iter_unpack(self._rows(table, SYMBOL)))
            if section == 0 and info >> 4 == STB_GLOBAL
        }

    def dynamic_symbol_value(self, index: int) -> int:
        """Return the value of the dynamic symbol with this index."""
        if not hasattr(self, "_dynamic_symbols"):
            table = self._table_of_type(SHT_DYNSYM)
            self._dynamic_symbols = self.content(table) if table else self.view[:0]
        *_, value, _ = unpack(SYMBOL, self._dynamic_symbols, index * SYMBOL.size, "the symbol table")
        return int(value)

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
            if home >= _SHN_LORESERVE:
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


def _as_symbol(symbol: ElfSymbol) -> Symbol:
    """Return what every object format tells about a symbol."""
    is_weak = symbol.binding == STB_WEAK
    return Symbol(symbol.name, symbol.section != 0, is_weak, symbol.type in _CODE, symbol.section == COMMON)


def _occurrences(text: bytes, string_table: bytes) -> list[int]:
    """Return each offset at which the text occurs in a string table."""
    offsets = []
    at = -1
    while (at := string_table.find(text, at + 1)) >= 0:
        offsets.append(at)
    return offsets
