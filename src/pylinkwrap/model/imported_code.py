"""A link's device code, once that of shared libraries is taken in."""

from __future__ import annotations

from pylinkwrap.formats.entries import EntryLayout
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.stored.shared_units import SharedUnit


class ImportedCode(Record):
    code: list[DeviceObject]  # the link's own, and the libraries'
    layout: EntryLayout  # of the entries of all
    llvm: int  # the newest major version that made any of the code
    units: tuple[SharedUnit, ...] = ()  # of those libraries
    needed: tuple[str, ...] = ()  # the libraries on the line that the output's device code cannot do without
    device_linker: tuple[str, ...] = ()  # the device libraries of those, as options
