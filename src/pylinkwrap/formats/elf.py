"""ELF, 64-bit and little-endian.

    header   16 B ident, u16 type, u16 machine, u32 version, u64 entry, u64 phoff, u64 shoff, u32 flags,
             u16 ehsize, phentsize, phnum, shentsize, shnum, shstrndx
    section  u32 name, u32 type, u64 flags, addr, offset, size, u32 link, info, u64 align, entsize
    symbol   u32 name, u8 info, u8 other, u16 section, u64 value, size
    rela     u64 offset, u32 type, u32 symbol, i64 addend
    dynamic  i64 tag, u64 value or offset of a string
    note     u32 name size, u32 content size, u32 type, then both, each padded to 4

From 65,280 sections on, section 0 holds shnum and shstrndx, and SHT_SYMTAB_SHNDX the symbols' sections.
"""

from __future__ import annotations

from struct import Struct, pack

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import entries, hash_tables
from pylinkwrap.formats.binary import align, c_string, cut, encode, table_string, unpack
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ELF, Embedded, ObjectFile, Symbol, Variable
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

HEADER = Struct("<16sHHIQQQIHHHHHH")
SECTION = Struct("<IIQQQQIIQQ")
SYMBOL = Struct("<IBBHQQ")
RELA = Struct("<QIIq")
_PLACE = Struct("<24xQQ")  # of a section
_NAME_COLUMN, _TYPE_COLUMN, _INFO_COLUMN = 0, 1, 11
_ENTRIES = b"_entries"  # in the name of every section that has some
_SET_ONCE = (".data.rel.ro", ".nv.shared")  # by the loader, or for each launch
_NOTE = Struct("<III")
_WORD = Struct("<I")
_DYNAMIC = Struct("<qQ")

ET_REL, ET_EXEC = 1, 2
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 1, 2, 3, 4, 7, 8, 11
_SHT_SYMTAB_SHNDX, _SHT_CREL, _SHT_DEPENDENT_LIBRARIES = 18, 0x40000014, 0x6FFF4C04
_SHT_HASH, _SHT_DYNAMIC, _SHT_GNU_HASH = 5, 6, 0x6FFFFFF6
DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH, DT_FLAGS_1 = 1, 14, 15, 29, 0x6FFFFFFB
SHF_WRITE, SHF_ALLOC, SHF_GNU_RETAIN = 1, 2, 0x200000
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
STT_OBJECT, STT_FUNC, STT_SECTION = 1, 2, 3
_SHN_LORESERVE, _SHN_COMMON, _SHN_XINDEX = 0xFF00, 0xFFF2, 0xFFFF
VISIBILITY, _HIDDEN = 3, (1, 2)  # in a symbol's `other`
COMMON = -2  # as a symbol's section

MACHINES = {3: "i386", 21: "powerpc64le", 40: "arm", 62: "x86_64", 183: "aarch64", 190: "nvptx64", 224: "amdgcn",
            243: "riscv64", 258: "loongarch64"}  # fmt: skip


def machine_of(head: bytes) -> str:
    number = int.from_bytes(head[18:20], "little")
    return MACHINES.get(number, f"ELF machine {number}")


def is_unsupported_elf(view: memoryview) -> bool:
    """Whether it is a 32-bit or big-endian file."""
    return bytes(view[:4]) == b"\x7fELF" and len(view) >= HEADER.size and bytes(view[4:6]) != b"\2\1"


def _column_of(rows: memoryview, layout: Struct, column: int) -> list[int]:
    """That 32-bit word of each row."""
    return list(rows.cast("I")[column :: layout.size // 4].tolist()) if rows else []


def _places_of(value: int, values: list[int]) -> Iterator[int]:
    at = -1
    for _ in range(values.count(value)):
        yield (at := values.index(value, at + 1))


class Section(Record):
    number: int
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int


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


class ElfFile(ObjectFile):
    def __init__(self, view: memoryview) -> None:
        ident, kind, _, _, _, _, table, flags, _, _, _, _, count, names = unpack(HEADER, view, 0, "the ELF header")
        if not ident.startswith(b"\x7fELF\2\1"):
            raise FormatError("only 64-bit little-endian ELF is supported")
        self.view = view
        self.type: int = kind
        self.flags: int = flags
        self.table_offset: int = table
        self._sections: list[Section] | None = None
        self._columns: dict[int, list[int]] = {}
        self._headers, self._names = view[:0], b"\0"
        if self.table_offset:
            if count == 0 or names == _SHN_XINDEX:
                *_, size, link, _, _, _ = unpack(SECTION, view, self.table_offset, "the section table")
                count, names = count or size, link if names == _SHN_XINDEX else names
            self._headers = cut(view, self.table_offset, count * SECTION.size, "the section table")
            offset, size = unpack(_PLACE, self._headers, names * SECTION.size, "the section table")
            self._names = bytes(cut(view, offset, size, "the table of section names"))

    @property
    def container(self) -> str:
        return ELF

    @property
    def is_relocatable(self) -> bool:
        return self.type == ET_REL

    @property
    def machine(self) -> str:
        return machine_of(bytes(self.view[:20]))

    @property
    def sections(self) -> list[Section]:
        if self._sections is None:
            names = self._names
            self._sections = [
                Section._make((number, table_string(names, name), kind, flags, address, offset, size, link, info))
                for number, (name, kind, flags, address, offset, size, link, info, _, _) in enumerate(
                    SECTION.iter_unpack(self._headers)
                )
            ]
        return self._sections

    def section_at(self, number: int) -> Section:
        if not 0 < number < len(self._headers) // SECTION.size:
            raise FormatError(f"there is no section {number}")
        name, *fields, _, _ = SECTION.unpack_from(self._headers, number * SECTION.size)
        return Section._make((number, table_string(self._names, name), *fields))

    def _column(self, column: int) -> list[int]:
        if column not in self._columns:
            self._columns[column] = _column_of(self._headers, SECTION, column)
        return self._columns[column]

    def _sections_where(self, column: int, values: Collection[int]) -> list[Section]:
        """A C++ object has thousands of sections, so only those that are asked for are unpacked."""
        found = self._column(column)
        numbers = (number for value in set(found).intersection(values) for number in _places_of(value, found))
        return [self.section_at(number) for number in sorted(numbers) if number]

    def sections_mentioning(self, text: bytes) -> list[Section]:
        """One name may be the end of another, so a section's can start anywhere before the text."""
        starts, at = set[int](), self._names.find(text)
        while at >= 0:
            starts.update(range(self._names.rfind(b"\0", 0, at) + 1, at + 1))
            at = self._names.find(text, at + 1)
        return self._sections_where(_NAME_COLUMN, starts) if starts else []

    def content(self, section: Section) -> memoryview:
        size = 0 if section.type == SHT_NOBITS else section.size
        return cut(self.view, section.offset, size, f"section {section.name}")

    def _rows(self, section: Section, layout: Struct) -> memoryview:
        content = self.content(section)
        return content[: len(content) - len(content) % layout.size]

    def mentions(self, text: bytes) -> bool:
        return text in self._names

    def section_names(self, containing: bytes) -> list[str]:
        return [section.name for section in self.sections_mentioning(containing)]

    def embedded(self, section: str) -> list[Embedded]:
        candidates = self.sections_mentioning(encode(section) + b"\0")
        return [Embedded(found.offset, self.content(found)) for found in candidates if found.name == section]

    def linker_requests(self) -> bytes:
        if b".deplibs" not in self._names:
            return b""
        return b"".join(map(self.content, self._sections_where(_TYPE_COLUMN, [_SHT_DEPENDENT_LIBRARIES])))

    def _symbol_section(self, kind: int | None) -> Section | None:
        kind = kind or (SHT_SYMTAB if self.type == ET_REL else SHT_DYNSYM)
        return next(iter(self._sections_where(_TYPE_COLUMN, [kind])), None)

    def _symbol_names(self, table: Section) -> bytes:
        return bytes(self.content(self.section_at(table.link)))

    def may_name(self, text: bytes) -> bool:
        table = self._symbol_section(None)
        return table is not None and text in self._symbol_names(table)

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

    def _far_section(self, reserved: int, symbol: int) -> int:
        """The section of a symbol whose own field is a reserved value; negative for absolute and common."""
        if reserved != _SHN_XINDEX:
            return COMMON if reserved == _SHN_COMMON else -1
        if not hasattr(self, "_far_sections"):
            table = self._symbol_section(_SHT_SYMTAB_SHNDX)
            self._far_sections = self.content(table) if table else self.view[:0]
        (number,) = unpack(_WORD, self._far_sections, 4 * symbol, "the extended section index")
        return int(number)

    def symbols(self) -> list[Symbol]:
        return [
            Symbol(symbol.name, symbol.section != 0, symbol.binding == STB_WEAK, symbol.type == STT_FUNC,
                   symbol.section == COMMON)
            for symbol in self.symbol_table()
            if symbol.binding != STB_LOCAL
        ]  # fmt: skip

    def symbol_outline(self) -> bytes:
        """All that an object's symbols contribute to the choice of members: not where or how large they are."""
        table = self._symbol_section(None)
        if table is None:
            return b""
        rows, names = self._rows(table, SYMBOL)[table.info * SYMBOL.size :], self._symbol_names(table)
        spelled = [names[start : names.find(0, start)] for start in _column_of(rows, SYMBOL, 0)]
        # The second word has the binding, the type and the visibility, and then the section.
        kinds = [
            word if word >> 16 >= _SHN_LORESERVE else word & 0xFFFF | (word >> 16 != 0) << 16
            for word in _column_of(rows, SYMBOL, 1)
        ]
        return b"\0".join(spelled) + pack(f"<{len(kinds)}I", *kinds)

    def mutable_variables(self) -> list[Variable]:
        def is_mutable(section: Section) -> bool:
            is_writable = bool(section.flags & SHF_WRITE) and not section.name.startswith(_SET_ONCE)
            return is_writable or section.name.startswith(".nv.constant")

        return [
            Variable(symbol.name, symbol.binding != STB_LOCAL)
            for symbol in self.symbol_table()
            if symbol.size and symbol.type != STT_FUNC
            if symbol.section == COMMON or (symbol.section > 0 and is_mutable(self.section_at(symbol.section)))
        ]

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

    def dynamic_values(self, tag: int) -> list[int]:
        tables = (self._rows(section, _DYNAMIC) for section in self.sections if section.type == _SHT_DYNAMIC)
        return [value for table in tables for found, value in _DYNAMIC.iter_unpack(table) if found == tag]

    def dynamic_strings(self, tag: int) -> list[str]:
        table, offsets = self._symbol_section(_SHT_DYNAMIC), self.dynamic_values(tag)
        return [c_string(self.content(self.section_at(table.link)), offset) for offset in offsets] if table else []

    def dynamic_relocations(self) -> Iterator[tuple[int, int, int, int]]:
        """(address, type, symbol, addend) of what the loader has to fill in."""
        for section in self.sections:
            if section.type == SHT_RELA and section.flags & SHF_ALLOC:
                yield from RELA.iter_unpack(self._rows(section, RELA))

    def relocations(self, target: Section) -> Iterator[tuple[int, int, int, int]]:
        """(offset, type, symbol, addend) of each relocation that applies to `target`."""
        if not hasattr(self, "_relocation_tables"):
            targets, kinds = self._column(_INFO_COLUMN), enumerate(self._column(_TYPE_COLUMN))
            self._relocation_tables = {targets[at]: at for at, kind in kinds if kind in (SHT_RELA, _SHT_CREL)}
        table = self.section_at(number) if (number := self._relocation_tables.get(target.number)) else None
        if table is None:
            return iter(())
        if table.type == _SHT_CREL:
            from pylinkwrap.formats.crel import read_crel  # few compilers write it

            return read_crel(self.content(table))
        return RELA.iter_unpack(self._rows(table, RELA))

    def has_entries(self) -> bool:
        return any(
            section.size and entries.is_entry_section(section.name) for section in self.sections_mentioning(_ENTRIES)
        )

    def entries(self, *, sealed: bool = False) -> list[Entry]:
        found = []
        for section in self.sections_mentioning(_ENTRIES):
            if section.size and (
                entries.is_entry_section(section.name) or (sealed and entries.is_sealed_section(section.name))
            ):
                found += self._entries_in(section)
        return found

    def _entries_in(self, section: Section) -> list[Entry]:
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
