"""Finished ELF files that offer device code or took some in."""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION
from pylinkwrap.formats.stored.shared_units import SharedUnit, units_in
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.record import Record

_NOTE_SIZE = 32


class LinkedModule(Record):
    path: str
    own: SharedUnit
    imported: list[SharedUnit]

    @property
    def units(self) -> list[SharedUnit]:
        return [self.own, *self.imported]

    @property
    def offered(self) -> list[SharedUnit]:
        return [unit for unit in self.units if unit.is_exported]


def read_module(path: str) -> LinkedModule | None:
    try:
        units = units_in(path) if open_elf(path) else []
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    return LinkedModule(path, units[0], units[1:]) if units else None


def outermost(modules: list[LinkedModule]) -> list[LinkedModule]:
    """Those that no other one took in. Each of them registers an image of its own."""
    taken = {unit.id for module in modules for unit in module.imported}
    return [module for module in modules if module.own.id not in taken]


def has_moved_note(file: ElfFile | None) -> bool:
    """Whether a note of runtimes/sharing.h no longer leads to its member, whose second word points at the units."""
    sections = {section.name: section for section in file.sections} if file else {}
    notes = sections.get(".note.pylinkwrap")
    if file is None or notes is None:
        return False
    units, content = sections[SHARED_CODE_SECTION].address, file.content(notes)
    pointers = {address for address, _, _, addend in file.dynamic_relocations() if addend == units}
    for at in range(_NOTE_SIZE - 8, len(content), _NOTE_SIZE):
        word = notes.address + at + int.from_bytes(content[at : at + 8], "little", signed=True) + 8
        holders = (section for section in file.sections if 0 <= word - section.address < section.size)
        stored = [bytes(file.content(section)[word - section.address :][:8]) for section in holders if section.address]
        if word not in pointers and units.to_bytes(8, "little") not in stored:
            return True
    return False
