"""This module reads COFF objects, plain and bigobj.

    header   u16 machine, u16 sections, u32 time, u32 symbol offset, u32 symbols, u16 optional size, u16 flags
    bigobj   u16 0, u16 FFFF, u16 2, u16 machine, u32 time, 16 B class, 16 B unused,
             u32 sections, u32 symbol offset, u32 symbols
    section  8 B name, u32 virtual size, address, size, offset, relocation offset, line offset,
             u16 relocations, u16 lines, u32 flags
    symbol   8 B name, u32 value, u16 section (bigobj: i32), u16 type, u8 class, u8 auxiliary records
    reloc    u32 offset, u32 symbol, u16 type; the addend is in the section

The string table follows the symbols. A section names a long string as "/DECIMAL" or "//BASE64",
a symbol as four zero bytes and an offset.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import c_string, cut, decode, table_string, unpack
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import COFF, Embedded, ObjectFile, Symbol
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

HEADER = Struct("<HHIIIHH")
SECTION = Struct("<8sIIIIIIHHI")
SYMBOL = Struct("<8sIHHBB")
RELOCATION = Struct("<IIH")
_BIG_HEADER = Struct("<6xH36xIII")
_BIG_SYMBOL = Struct("<8sIiHBB")
_POINTER = Struct("<Q")

MACHINES = {0x8664: "x86_64", 0xAA64: "aarch64", 0x14C: "i386"}

# Storage classes of symbols.
EXTERNAL = 2
STATIC = 3
_WEAK_EXTERNAL = 105

MANY_RELOCATIONS = 0x01000000  # IMAGE_SCN_LNK_NRELOC_OVFL
_FUNCTION_TYPE = 0x20
_AMD64_REL32 = 4
_ARM64_PAGEBASE_REL21 = 4
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"


class CoffSection(Record):
    """One row of the section table."""

    name: str
    offset: int
    size: int
    relocation_offset: int
    relocation_count: int
    flags: int


class CoffFile(ObjectFile):
    """A reader of one COFF object."""

    def __init__(self, view: memoryview) -> None:
        self.view = view
        if bytes(view[:2]) == b"\0\0":
            self._machine, count, table, symbols = unpack(_BIG_HEADER, view, 0, "the COFF header")
            start = _BIG_HEADER.size
            self._layout = _BIG_SYMBOL
        else:
            self._machine, count, _, table, symbols, optional, _ = unpack(HEADER, view, 0, "the COFF header")
            start = HEADER.size + optional
            self._layout = SYMBOL
        self._headers = cut(view, start, count * SECTION.size, "the section table")
        self._symbols = cut(view, table, symbols * self._layout.size, "the symbol table")
        end = table + len(self._symbols)
        size = int.from_bytes(view[end : end + 4], "little") if table else 0
        self._strings = bytes(cut(view, end, size, "the string table"))
        self._sections: list[CoffSection] | None = None

    @property
    def container(self) -> str:
        return COFF

    @property
    def machine(self) -> str:
        return MACHINES.get(self._machine, f"COFF machine {self._machine:#x}")

    @property
    def sections(self) -> list[CoffSection]:
        """Return all sections, in order. Symbols number them from 1."""
        if self._sections is None:
            sections = []
            for raw_name, _, _, size, offset, table, _, count, _, flags in SECTION.iter_unpack(self._headers):
                name = self._section_name(raw_name.rstrip(b"\0"))
                stored_size = size if offset else 0  # uninitialised data has a size, but no bytes in the file
                sections.append(CoffSection(name, offset, stored_size, table, count, flags))
            self._sections = sections
        return self._sections

    def _section_name(self, name: bytes) -> str:
        """Decode a section's name field, which holds the name or its offset in the string table."""
        if name.startswith(b"//"):
            digits = reversed([_BASE64.find(digit) for digit in name[2:]])
            return table_string(self._strings, sum(digit * 64**place for place, digit in enumerate(digits)))
        if name.startswith(b"/") and name[1:].isdigit():
            return table_string(self._strings, int(name[1:]))
        return decode(name)

    def content(self, section: CoffSection) -> memoryview:
        """Return a section's bytes in the file."""
        return cut(self.view, section.offset, section.size, f"section {section.name}")

    def mentions(self, text: bytes) -> bool:
        return text in self._strings

    def may_name(self, text: bytes) -> bool:
        return text in self._strings or (len(text) <= 8 and text in bytes(self._symbols))

    def section_names(self, containing: bytes) -> list[str]:
        return [section.name for section in self.sections if containing.decode() in section.name]

    def embedded(self, section: str) -> list[Embedded]:
        return [Embedded(match.offset, self.content(match)) for match in self.sections if match.name == section]

    def linker_requests(self) -> bytes:
        return b" ".join(
            cut(self.view, offset, size, "section .drectve")
            for name, _, _, size, offset, *_ in SECTION.iter_unpack(self._headers)
            if name == b".drectve"
        )

    def symbols(self) -> list[Symbol]:
        symbols = []
        skip = 0  # how many auxiliary records follow
        for raw, value, section, symbol_type, storage, auxiliary in self._layout.iter_unpack(self._symbols):
            if skip:
                skip -= 1
                continue
            skip = auxiliary
            if storage in (EXTERNAL, _WEAK_EXTERNAL):
                weak = storage == _WEAK_EXTERNAL  # always has a fallback, so it never stays undefined
                symbols.append(
                    Symbol(self._name(raw), bool(section or value or weak), weak, symbol_type == _FUNCTION_TYPE)
                )
        return symbols

    def entries(self, *, finalised: bool = False) -> list[Entry]:
        all_entries = []
        for section in self.sections:
            name, _, order = section.name.partition("$")
            if entries.is_entry_section(name) and section.size and order not in ("OA", "OZ"):
                if not "OA" < order < "OZ":  # linkers sort by this, and registration reads what lies between those two
                    raise FormatError(f"its entries are in {section.name}, where nothing registers them; use {name}$OE")
                all_entries += entries.read_entries(name, self.content(section), self._text_finder(section))
        return all_entries

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        pairs = []
        for holder in self.sections:
            if holder.name != section:
                continue
            pointers = self._pointers(holder)
            text_at = self._text_finder(holder)
            for offset in range(0, holder.size, 16):
                raw = self._symbol(pointers[offset + 8])[0] if offset + 8 in pointers else b""
                pairs.append((text_at(offset) or "", self._name(raw)))
        return pairs

    def _symbol(self, index: int) -> tuple[bytes, int, int]:
        """Return a symbol's name as it is stored, its value and its section's number."""
        raw, value, home, _, _, _ = unpack(self._layout, self._symbols, index * self._layout.size, "the symbol table")
        return raw, value, home

    def _name(self, raw: bytes) -> str:
        """Decode a symbol's name field, which holds the name, or four zeros and its offset in the string table."""
        if raw.startswith(bytes(4)):
            return table_string(self._strings, int.from_bytes(raw[4:], "little"))
        return decode(raw).rstrip("\0")

    def _pointers(self, section: CoffSection) -> dict[int, int]:
        """Map the offset of each relocation in a section to the index of its symbol."""
        return {offset: symbol for offset, symbol, _ in self._relocations(section)}

    def code_references(self, section: CoffSection) -> Iterator[tuple[int, str, CoffSection | None, int | None]]:
        """Yield the offset and the symbol of each relocation in a code section, and the section and offset it leads to.

        That section is None for an undefined symbol. That offset is None unless the relocation has the whole addend.
        """
        content = self.content(section)
        for offset, index, relocation_type in sorted(self._relocations(section)):
            raw, value, home = self._symbol(index)
            field = int.from_bytes(content[offset : offset + 4], "little", signed=True)
            place = None
            if self.machine == "x86_64" and relocation_type == _AMD64_REL32:
                place = value + field
            elif self.machine == "aarch64" and relocation_type == _ARM64_PAGEBASE_REL21:
                place = value + ((field >> 3 & 0x1FFFFC) | (field >> 29 & 3))  # the immediate of an adrp
            yield offset, self._name(raw), self.sections[home - 1] if 0 < home <= len(self.sections) else None, place

    def _relocations(self, section: CoffSection) -> Iterator[tuple[int, int, int]]:
        """Yield the offset, the symbol index and the type of each relocation in a section."""
        start = section.relocation_offset
        count = section.relocation_count
        if section.flags & MANY_RELOCATIONS:
            count_with_itself, _, _ = unpack(RELOCATION, self.view, start, "the relocation count")
            start += RELOCATION.size
            count = count_with_itself - 1
        rows = cut(self.view, start, count * RELOCATION.size, f"the relocations of {section.name}")
        return RELOCATION.iter_unpack(rows)

    def _text_finder(self, section: CoffSection) -> Callable[[int], str | None]:
        """Return a function that follows the pointer at an offset of the section to its string, or gives None."""
        pointers = self._pointers(section)
        content = self.content(section)

        def text_at(offset: int) -> str | None:
            _, value, home = self._symbol(pointers[offset]) if offset in pointers else (b"", 0, 0)
            if home == 0:
                return None
            if not 0 < home <= len(self.sections):
                raise FormatError(f"there is no section {home}")
            (addend,) = unpack(_POINTER, content, offset, "a pointer")
            return c_string(self.content(self.sections[home - 1]), value + addend)

        return text_at
