"""This module reads the symbol tables of 64-bit little-endian ELF files.

    symbol   u32 name, u8 info, u8 other, u16 section, u64 value, size

From 65,280 sections on, SHT_SYMTAB_SHNDX holds the symbols' sections.
"""

from __future__ import annotations

from itertools import compress, count
from struct import Struct, pack

from pylinkwrap.formats import hash_tables
from pylinkwrap.formats.binary import c_string, encode, table_string, unpack
from pylinkwrap.formats.elf_sections import (
    ET_REL,
    SHF_GROUP,
    SHF_WRITE,
    SHN_XINDEX,
    SHT_DYNSYM,
    SHT_SYMTAB,
    SHT_SYMTAB_SHNDX,
    TYPE_COLUMN,
    ElfSection,
    ElfSections,
    column_of,
)
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


SYMBOL = Struct("<IBBHQQ")
_WORD = Struct("<I")
# writable sections that keep no state: they are set by the loader, or anew for each launch
_SET_ONCE = (".data.rel.ro", ".nv.shared")

_SHT_HASH = 5
_SHT_GROUP = 17
_SHT_GNU_HASH = 0x6FFFFFF6

STB_LOCAL = 0
STB_GLOBAL = 1
STB_WEAK = 2

STT_OBJECT = 1
STT_FUNC = 2
STT_SECTION = 3
_STT_FILE = 4
STT_TLS = 6

_CODE = (STT_FUNC, 10)  # 10 is STT_GNU_IFUNC, a function that is chosen at load time
SHN_LORESERVE = 0xFF00
_SHN_COMMON = 0xFFF2
VISIBILITY = 3  # the mask for the visibility in a symbol's `other`
_HIDDEN = (1, 2)  # STV_INTERNAL and STV_HIDDEN
COMMON = -2  # the value of `ElfSymbol.section` for a common symbol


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
        is_defined = 0 < self.section < SHN_LORESERVE and self.type in (STT_FUNC, STT_OBJECT)
        return is_defined and (self.binding == STB_LOCAL or self.other & VISIBILITY in _HIDDEN)


class ElfSymbols(ElfSections):
    """A reader of an ELF file's symbol tables. `ElfFile` adds the rest of the file."""

    @property
    def is_relocatable(self) -> bool:
        return self.type == ET_REL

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
            if section >= SHN_LORESERVE:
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
        if section >= SHN_LORESERVE:
            section = self._far_section(section, index)
        return ElfSymbol(table_string(names, name), info >> 4, info & 15, other, section, value, size)

    def symbols_of_section(self, table: ElfSection, section: ElfSection) -> Iterator[tuple[int, ElfSymbol]]:
        """Yield the index and the content of each symbol in a table that lies in one section, without listing all."""
        rows = self._rows(table, SYMBOL)
        stored_numbers = rows.cast("H")[3 :: SYMBOL.size // 2].tolist() if rows else []
        wanted = section.number if section.number < SHN_LORESERVE else SHN_XINDEX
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
            word if word >> 16 >= SHN_LORESERVE else word & 0xFFFF | (word >> 16 != 0) << 16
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
        return {symbol.name for symbol in weak if self.section_at(symbol.section).flags & SHF_GROUP}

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
