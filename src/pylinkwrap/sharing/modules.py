"""Finished ELF files that offer device code or took some in."""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats.shared_units import SharedUnit, units_in
from pylinkwrap.inputs.index import open_elf
from pylinkwrap.record import Record


class Module(Record):
    path: str
    own: SharedUnit
    taken: list[SharedUnit]

    @property
    def units(self) -> list[SharedUnit]:
        return [self.own, *self.taken]

    @property
    def state(self) -> set[str]:
        """What must exist only once: the units that have mutable variables, and what those list."""
        return {mark for unit in self.units if unit.has_state for mark in (unit.id, *unit.state)}


def read_module(path: str) -> Module | None:
    try:
        units = units_in(path) if open_elf(path) else []
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None
    return Module(path, units[0], units[1:]) if units else None


def outermost(modules: list[Module]) -> list[Module]:
    """Those that no other one took in. Each of them registers an image of its own."""
    taken = {unit.id for module in modules for unit in module.taken}
    return [module for module in modules if module.own.id not in taken]
