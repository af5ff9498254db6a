"""Defines `ImportedCode`, the result of importing device code from shared libraries."""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.entries import EntryLayout
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.stored.shared_units import SharedUnit


class ImportedFatBinary(Record):
    """The relocatable code of one of nvcc's objects in a shared library."""

    origin: ObjectId
    content: ByteRange


class SharedNvccCode(Record):
    """What nvlink's link has to know if the output shares nvcc's code with other modules."""

    fat_binaries: tuple[ImportedFatBinary, ...] = ()  # those to link into the output's image
    code: tuple[DeviceObject, ...] = ()  # their cubins and PTX, for looking up symbols
    # For each object, own or imported, its strong definitions that lose to another module's.
    preempted: tuple[tuple[ObjectId, frozenset[str]], ...] = ()
    members_in_libraries: frozenset[ObjectId] = frozenset()  # unextracted members of which a library has a copy


class ImportedCode(Record):
    """All the device code of a link, including what it has imported from shared libraries."""

    code: list[DeviceObject]  # the link's own, and the libraries'
    layout: EntryLayout  # of the entries, which is the same in all these modules
    llvm: int  # the newest major version that made any of the code
    units: tuple[SharedUnit, ...] = ()  # one for each library whose code was imported
    needed: tuple[str, ...] = ()  # the libraries that the output must load because of its device code
    device_linker: tuple[str, ...] = ()  # the options that name the device libraries of the imported code
    nvcc: SharedNvccCode | None = None  # None unless the output shares nvcc's code, which is never in `code`
