"""Reads what a program or a shared library records about its shared device code."""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION
from pylinkwrap.formats.stored.shared_units import SharedUnit, units_in
from pylinkwrap.host.inputs.index import open_elf

_NOTE_SIZE = 32


class LinkedModule(NamedTuple):
    """A program or a library that exports device code, or has imported some."""

    path: str
    own: SharedUnit
    imported: list[SharedUnit]

    @property
    def units(self) -> list[SharedUnit]:
        """Return its own unit, and then those of the libraries that it imported."""
        return [self.own, *self.imported]

    @property
    def exported(self) -> list[SharedUnit]:
        """Return the units whose device objects this module holds for later links."""
        return [unit for unit in self.units if unit.is_exported]


def read_module(path: str) -> LinkedModule | None:
    """Read a linked file. Return None if it records no shared device code."""
    try:
        units = units_in(path) if open_elf(path) else []
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    return LinkedModule(path, units[0], units[1:]) if units else None


def outermost(modules: list[LinkedModule]) -> list[LinkedModule]:
    """Return the modules that no other module has imported. Each of them registers an image of its own."""
    imported_ids = set()
    for module in modules:
        imported_ids |= {unit.id for unit in module.imported}
    return [module for module in modules if module.own.id not in imported_ids]


def has_moved_note(file: ElfFile | None) -> bool:
    """Tell whether a tool has moved a note of `runtimes/sharing.h`, so that its relative offset is now wrong.

    A note ends with the distance to a record, whose second word points at the section of shared device code.
    """
    if file is None:
        return False
    sections = {section.name: section for section in file.sections}
    notes = sections.get(".note.pylinkwrap")
    if notes is None:
        return False

    units = sections[SHARED_CODE_SECTION].address
    relocated_to_units = {address for address, _, _, addend in file.dynamic_relocations() if addend == units}
    content = file.content(notes)
    for offset in range(_NOTE_SIZE - 8, len(content), _NOTE_SIZE):
        distance = int.from_bytes(content[offset : offset + 8], "little", signed=True)
        second_word = notes.address + offset + distance + 8
        if second_word not in relocated_to_units and not _holds_word(file, second_word, units):
            return True
    return False


def _holds_word(file: ElfFile, address: int, value: int) -> bool:
    """Tell whether the file stores this 64-bit value at that address."""
    for section in file.sections:
        offset = address - section.address
        is_inside = section.address and 0 <= offset < section.size
        if is_inside and file.content(section)[offset : offset + 8] == value.to_bytes(8, "little"):
            return True
    return False
