"""Finished ELF and PE files, read with lief. A PE image keeps only 8 characters of a section's name."""

from __future__ import annotations

import glob
import os
import warnings

import lief

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import c_string, decode
from pylinkwrap.formats.kernel_table import SECTION_NAMES
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.formats.offload import find_offload_binaries
from pylinkwrap.record import Record
from pylinkwrap.system.places import listed_folders

_LONG_NAMES = {
    name[:8]: name
    for name in (OFFLOAD_SECTION, ".hip_fatbin", ".nv_fatbin", *entries.SECTIONS, *SECTION_NAMES.values())
}
_SYSTEM_FOLDERS = (
    "/lib/*-linux-gnu",
    "/usr/lib/*-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
    "/usr/local/lib",
)


class Section(Record):
    name: str
    address: int
    content: memoryview


class FinishedFile(Record):
    sections: list[Section]
    pointers: dict[int, int]  # what the loader will store at an address
    imports: frozenset[str]
    libraries: list[str]  # the needed ones that this machine has

    def named(self, name: str) -> list[memoryview]:
        found = [section.content for section in self.sections if section.name == name]
        if name == OFFLOAD_SECTION:  # lld-link merges every .llvm.* section into one
            found += [
                each
                for section in self.sections
                if section.name == ".llvm"
                for each in find_offload_binaries(section.content)
            ]
        return found

    def read_entries(self) -> list[entries.Entry]:
        found = []
        for table in (section for section in self.sections if entries.holds_entries(section.name)):

            def name_at(offset: int, table: Section = table) -> str | None:
                stored = int.from_bytes(table.content[offset : offset + 8], "little")
                address = self.pointers.get(table.address + offset) or stored
                return self._string_at(address) if address else None

            found += entries.read_entries(table.name, table.content, name_at)
        return found

    def _string_at(self, address: int) -> str:
        for section in self.sections:
            if section.address and 0 <= address - section.address < len(section.content):
                return c_string(section.content, address - section.address)
        raise FormatError(f"an entry's name at address {address:#x} lies in no section")


def read_finished(path: str, view: memoryview) -> FinishedFile:
    lief.logging.disable()
    # By path where possible, which spares a copy; lief takes only UTF-8 paths.
    binary = lief.parse(path) if path.isascii() else lief.parse(bytes(view))
    if isinstance(binary, lief.ELF.Binary):
        return _read_elf(path, binary, view)
    if isinstance(binary, lief.PE.Binary):
        return _read_pe(binary, view)
    raise FormatError("it is damaged: not a readable ELF or PE file")


def text(name: str | bytes) -> str:
    return name if isinstance(name, str) else decode(name)


def _read_elf(path: str, binary: lief.ELF.Binary, view: memoryview) -> FinishedFile:
    with warnings.catch_warnings(action="ignore"):  # about section types that lief has no name for
        stored = [each for each in binary.sections if each.type != lief.ELF.Section.TYPE.NOBITS]
    if not stored:
        raise FormatError("it has no section table, so its device images cannot be located")
    sections = [
        Section(text(each.name), each.virtual_address, view[each.offset : each.offset + each.size]) for each in stored
    ]
    has_entries = any(entries.holds_entries(each.name) for each in sections)
    pointers = {each.address: each.addend for each in binary.dynamic_relocations} if has_entries else {}
    imports = frozenset(text(each.name) for each in binary.imported_symbols)
    origin = os.path.dirname(os.path.realpath(path))
    own = (
        each
        for each in binary.dynamic_entries
        if isinstance(each, lief.ELF.DynamicEntryRunPath | lief.ELF.DynamicEntryRpath)
    )
    folders = [
        text(folder).replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in own for folder in each.paths
    ]
    folders += [
        *listed_folders("LD_LIBRARY_PATH"),
        origin,
        *(each for pattern in _SYSTEM_FOLDERS for each in glob.glob(pattern)),
    ]
    places = ([os.path.join(folder, text(name)) for folder in folders] for name in binary.libraries)
    libraries = [found for each in places if (found := next(filter(os.path.isfile, each), ""))]
    return FinishedFile(sections, pointers, imports, libraries)


def _read_pe(binary: lief.PE.Binary, view: memoryview) -> FinishedFile:
    sections = []
    for each in binary.sections:
        name = text(each.coff_string.string) if each.coff_string is not None else text(each.name)
        content = view[each.offset : each.offset + min(each.virtual_size, each.sizeof_raw_data)]
        sections.append(Section(_LONG_NAMES.get(name, name), binary.imagebase + each.virtual_address, content))
    return FinishedFile(sections, {}, frozenset(text(each.name) for each in binary.imported_functions), [])
