"""What a host object holds for offloading, whichever producer made it."""

from __future__ import annotations

from pylinkwrap.formats.binary import Extent, Place
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class EmbeddedCode(Record):
    kind: str  # its runtime; empty if the producer named none
    triple: str
    arch: str
    content: Extent
    unsupported: str = ""  # what it is, if we cannot link that


class OffloadInfo(Record):
    code: tuple[EmbeddedCode, ...] = ()
    entries: tuple[Entry, ...] = ()
    registers: tuple[str, ...] = ()  # the runtimes that it hands images to by itself
    claims_entries: bool = False  # with the whole link's entries, rather than a table of its own
    awaits: tuple[str, ...] = ()  # the symbols by which its own registration finds the linked device code
    launches: tuple[str, ...] = ()  # the kernels that its own registration names
    has_own_linker: bool = False  # its producer links its device code, though it awaits no symbol

    def merged(self, other: OffloadInfo) -> OffloadInfo:
        return OffloadInfo(
            self.code + other.code,
            self.entries + other.entries,
            self.registers + other.registers,
            self.claims_entries or other.claims_entries,
            self.awaits + other.awaits,
            self.launches + other.launches,
            self.has_own_linker or other.has_own_linker,
        )


class HostObject(Record):
    place: Place
    lazy: bool  # the linker takes it only if it is needed
    producers: tuple[str, ...] = ()
    container: str = ""
    machine: str = ""
    is_bitcode: bool = False
    code: tuple[EmbeddedCode, ...] = ()  # this and the next six are its `OffloadInfo`
    entries: tuple[Entry, ...] = ()
    registers: tuple[str, ...] = ()
    claims_entries: bool = False
    awaits: tuple[str, ...] = ()
    launches: tuple[str, ...] = ()
    has_own_linker: bool = False
    damage: str = ""  # matters only if the object is taken
    llvm: int = 0  # the major version that made its device code; 0 if it has none, or does not tell

    @property
    def label(self) -> str:
        return self.place.label


class Scanner(Record):
    """How the inputs are sifted for offloading objects."""

    signs: tuple[bytes, ...]  # an object whose section names hold none of these is plain
    scan: Callable[[Place, ObjectFile, bool], HostObject | None]  # the flag is `lazy`
