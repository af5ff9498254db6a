"""This module describes what a host object holds for offloading, whichever producer made it."""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class EmbeddedCode(Record):
    """One device object inside a host object."""

    runtime: str  # the offloading runtime that it is for; empty if the producer named none
    triple: str
    arch: str
    content: ByteRange
    unsupported: str = ""  # a description of the content, if it is something that we cannot link


class OffloadInfo(Record):
    """What one producer finds in a host object."""

    code: tuple[EmbeddedCode, ...] = ()
    entries: tuple[Entry, ...] = ()
    registers_with: tuple[str, ...] = ()  # the runtimes with which the object registers images by itself
    registers_all_entries: bool = False  # it registers the whole link's entries, rather than a table of its own
    registration_symbols: tuple[str, ...] = ()  # the symbols by which its own registration finds the linked device code
    registered_kernels: tuple[str, ...] = ()  # the kernels that its own registration names
    has_own_linker: bool = False  # its producer links its device code, though it has no registration symbols

    def merged(self, other: OffloadInfo) -> OffloadInfo:
        """Return the findings of two producers together."""
        return OffloadInfo(
            self.code + other.code,
            self.entries + other.entries,
            self.registers_with + other.registers_with,
            self.registers_all_entries or other.registers_all_entries,
            self.registration_symbols + other.registration_symbols,
            self.registered_kernels + other.registered_kernels,
            self.has_own_linker or other.has_own_linker,
        )


class HostObject(Record):
    """A host object that has to do with offloading."""

    id: ObjectId
    lazy: bool  # the linker extracts it only if it is needed
    producers: tuple[str, ...] = ()
    container: str = ""
    machine: str = ""
    is_bitcode: bool = False
    code: tuple[EmbeddedCode, ...] = ()  # this field and the next six are described in `OffloadInfo`
    entries: tuple[Entry, ...] = ()
    registers_with: tuple[str, ...] = ()
    registers_all_entries: bool = False
    registration_symbols: tuple[str, ...] = ()
    registered_kernels: tuple[str, ...] = ()
    has_own_linker: bool = False
    damage: str = ""  # why we cannot use the object; an error only if the object is extracted
    llvm: int = 0  # the major version of LLVM that made its device code; 0 if it has none, or does not tell

    @property
    def label(self) -> str:
        """Return the object's name for messages."""
        return self.id.label


class Scanner(Record):
    """The way to recognise and read offloading objects, which the producers supply."""

    markers: tuple[bytes, ...]  # an object whose section names hold none of these is skipped
    # reads one object; the flag says whether it is lazy
    scan: Callable[[ObjectId, ObjectFile, bool], HostObject | None]
