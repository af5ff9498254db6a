"""What a host object holds for offloading, whichever producer made it."""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class EmbeddedCode(Record):
    runtime: str  # its runtime; empty if the producer named none
    triple: str
    arch: str
    content: ByteRange
    unsupported: str = ""  # what it is, if we cannot link that


class OffloadInfo(Record):
    code: tuple[EmbeddedCode, ...] = ()
    entries: tuple[Entry, ...] = ()
    registers_with: tuple[str, ...] = ()  # the runtimes that it hands images to by itself
    registers_all_entries: bool = False  # with the whole link's entries, rather than a table of its own
    registration_symbols: tuple[str, ...] = ()  # the symbols by which its own registration finds the linked device code
    registered_kernels: tuple[str, ...] = ()  # the kernels that its own registration names
    has_own_linker: bool = False  # its producer links its device code, though it awaits no symbol

    def merged(self, other: OffloadInfo) -> OffloadInfo:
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
    id: ObjectId
    lazy: bool  # the linker takes it only if it is needed
    producers: tuple[str, ...] = ()
    container: str = ""
    machine: str = ""
    is_bitcode: bool = False
    code: tuple[EmbeddedCode, ...] = ()  # this and the next six are its `OffloadInfo`
    entries: tuple[Entry, ...] = ()
    registers_with: tuple[str, ...] = ()
    registers_all_entries: bool = False
    registration_symbols: tuple[str, ...] = ()
    registered_kernels: tuple[str, ...] = ()
    has_own_linker: bool = False
    damage: str = ""  # matters only if the object is taken
    llvm: int = 0  # the major version that made its device code; 0 if it has none, or does not tell

    @property
    def label(self) -> str:
        return self.id.label


class Scanner(Record):
    """How the inputs are sifted for offloading objects."""

    markers: tuple[bytes, ...]  # an object whose section names hold none of these is plain
    scan: Callable[[ObjectId, ObjectFile, bool], HostObject | None]  # the flag is `lazy`
