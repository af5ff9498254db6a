"""Defines `ImportedCode`, the result of importing device code from shared libraries."""

from __future__ import annotations

from pylinkwrap.formats.entries import EntryLayout
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.stored.shared_units import SharedUnit


class ImportedCode(Record):
    """All the device code of a link, including what it has imported from shared libraries."""

    code: list[DeviceObject]  # the link's own, and the libraries'
    layout: EntryLayout  # of the entries, which is the same in all these modules
    llvm: int  # the newest major version that made any of the code
    units: tuple[SharedUnit, ...] = ()  # one for each library whose code was imported
    needed: tuple[str, ...] = ()  # the libraries that the output must load because of its device code
    device_linker: tuple[str, ...] = ()  # the options that name the device libraries of the imported code
