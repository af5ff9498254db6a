"""Reads the sections, the imports and the offload entries of a linked ELF or PE file."""

from __future__ import annotations

from pylinkwrap.errors import FormatError, NoSections
from pylinkwrap.formats import elf, identify
from pylinkwrap.formats.binary import c_string, encode
from pylinkwrap.formats.entries import (
    LLVM_19,
    SHARED_SECTION,
    Entry,
    is_entry_section,
    is_finalised_section,
    read_entries,
)
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.formats.offload import find_offload_binaries
from pylinkwrap.formats.stored.kernel_table import SECTION_NAMES
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import RUNTIMES

_NO_LOADER = {b"/lib/ld64.so.1", b"/lib/ld.so.1"}  # what GNU linkers write when nobody named one
_MERGED_BY_LLD_LINK = ".llvm"  # every .llvm.* section
_CONSTANTS = (".rodata", ".lrodata", ".data.rel.ro", ".rdata")


class LoadedSection(Record):
    """A section of a linked file, with the address that the linker gave it."""

    name: str
    address: int
    content: memoryview


class LinkedFile(Record):
    """A linked program or shared library, in either ELF or PE format."""

    sections: list[LoadedSection]
    pointers: dict[int, int]  # what the loader will store at an address
    imports: frozenset[str]
    is_static: bool = False  # a program that no loader starts
    entries: tuple[Entry, ...] = ()

    def section_names(self, containing: bytes) -> list[str]:
        """Return the names of the sections whose name contains these bytes."""
        return [section.name for section in self.sections if containing in encode(section.name)]

    def sections_named(self, name: str) -> list[memoryview]:
        """Return the contents of the sections of that name.

        lld-link merges all `.llvm.*` sections into `.llvm`, so offload binaries are also looked for there.
        """
        contents = [section.content for section in self.sections if section.name == name]
        if name == OFFLOAD_SECTION:
            for merged in self.sections_named(_MERGED_BY_LLD_LINK):
                contents += find_offload_binaries(merged)
        return contents

    def entries_with_one_address(self) -> list[tuple[Entry, Entry]]:
        """Return the pairs of entries that have the same host address and stand for different device symbols.

        A runtime knows an entry by its address. Equal entries are not returned, because a weak definition rightly has
        the same entry in several objects.
        """
        first: dict[tuple[int, int], Entry] = {}
        pairs = []
        for entry in self.entries:
            if entry.address:
                other = first.setdefault((entry.address, entry.kind_number), entry)
                is_split = other.section != entry.section and not entry.is_kernel
                if other.name != entry.name or (is_split and not self._is_constant(entry.address)):
                    pairs.append((other, entry))
        return pairs

    def _is_constant(self, address: int) -> bool:
        """Tell whether the address is in a section of constants."""
        constants = (section for section in self.sections if section.name.startswith(_CONSTANTS))
        return any(0 <= address - section.address < len(section.content) for section in constants)

    def entries_in(self, table: LoadedSection) -> list[Entry]:
        """Read the entries of one section, and follow their pointers to their names."""
        home = table  # the section of the last name read; the next name is usually in it too

        def pointer_at(offset: int) -> int:
            relocated = self.pointers.get(table.address + offset)
            return relocated or int.from_bytes(table.content[offset : offset + 8], "little")

        def name_at(offset: int) -> str | None:
            nonlocal home
            address = pointer_at(offset)
            if not address:
                return None
            if not 0 <= address - home.address < len(home.content):
                home = self._section_at(address)
            return c_string(home.content, address - home.address)

        return read_entries(table.name, table.content, name_at, pointer_at)

    def _section_at(self, address: int) -> LoadedSection:
        """Return the section that holds the address. Raise FormatError if there is none."""
        for section in self.sections:
            if section.address and 0 <= address - section.address < len(section.content):
                return section
        raise FormatError(f"an entry's name at address {address:#x} lies in no section")


def is_static_program(file: elf.ElfFile) -> bool:
    """Tell whether the file is a program that names no real dynamic loader."""
    loaders = [bytes(section).rstrip(b"\0") for section in file.sections_named(".interp")]
    return file.is_program and set(loaders) <= _NO_LOADER


def read_linked_file(view: memoryview) -> LinkedFile:
    """Read a linked ELF or PE file, with all its entries."""
    file = _read_elf(view) if identify.is_elf(view) else _read_pe(view)
    entries: list[Entry] = []
    for section in file.sections:
        if _holds_entries(section.name):
            entries += file.entries_in(section)
    return file._replace(entries=tuple(entries))


def _holds_entries(section: str) -> bool:
    """Tell whether a section of that name holds offload entries."""
    return is_entry_section(section) or is_finalised_section(section)


def _read_elf(view: memoryview) -> LinkedFile:
    """Read a linked ELF file, and the relocated pointers in its entry sections."""
    if elf.is_unsupported_elf(view):
        return LinkedFile([], {}, frozenset())  # nothing offloads from such a host
    file = elf.ElfFile(view)
    sections = [LoadedSection(section.name, section.address, file.content(section)) for section in file.sections]
    if not sections:
        raise NoSections("it has no section table, so its device images cannot be located")
    tables = [range(start, start + len(content)) for name, start, content in sections if _holds_entries(name)]
    low = min((table.start for table in tables), default=0)
    high = max((table.stop for table in tables), default=0)
    pointers = {}
    if low < high:
        for address, _, symbol, addend in file.dynamic_relocations():
            if low <= address < high:
                symbol_value = file.dynamic_symbol_value(symbol) if symbol else 0
                pointers[address] = symbol_value + addend
    return LinkedFile(sections, pointers, frozenset(file.strong_imports().values()), is_static_program(file))


def _read_pe(view: memoryview) -> LinkedFile:
    """Read a linked PE file.

    PE cuts section names to eight characters, so the full names of our sections are put back.
    """
    from pylinkwrap.formats.pe import PeFile  # only for Windows

    known_sections = [OFFLOAD_SECTION, SHARED_SECTION, *SECTION_NAMES.values()]
    for row in RUNTIMES.values():
        known_sections += [row.entry_section, row.image_section]
    long_names = {name[:8]: name for name in known_sections}
    file = PeFile(view)
    sections = [LoadedSection(long_names.get(name, name), address, content) for name, address, content in file.sections]
    for name, _, content in sections:
        if not _holds_entries(name):
            continue
        if bytes(LLVM_19.size) in bytes(content) and any(content[: LLVM_19.size]):  # a marker of zeros is not first
            raise FormatError(f"some of its entries are not registered, since they were in {name} and not in {name}$OE")
    return LinkedFile(sections, {}, frozenset(file.imports()))
