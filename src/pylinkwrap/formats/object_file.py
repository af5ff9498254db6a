"""What ELF, COFF and bitcode objects have in common."""

from __future__ import annotations

from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.entries import Entry

ELF, COFF = "elf", "coff"
OFFLOAD_SECTION = ".llvm.offloading"


class Symbol(Record):
    """A global or weak symbol."""

    name: str
    defined: bool
    weak: bool
    function: bool


class Embedded(Record):
    """The content of one section. `offset` is None where it is not stored byte for byte."""

    offset: int | None
    content: memoryview


class ObjectFile:
    is_bitcode = False

    @property
    def container(self) -> str:
        """ELF or COFF: what the object is, or what it compiles to."""
        raise NotImplementedError

    @property
    def machine(self) -> str:
        """The architecture, spelled as in a triple."""
        raise NotImplementedError

    def mentions(self, text: bytes) -> bool:
        """Cheap test: false when no long section name contains `text`."""
        raise NotImplementedError

    def section_names(self) -> list[str]:
        raise NotImplementedError

    def embedded(self, section: str) -> list[Embedded]:
        raise NotImplementedError

    def entries(self, *, sealed: bool = False) -> list[Entry]:
        """`sealed` adds those that a relocatable link moved to a section of their own."""
        raise NotImplementedError

    def symbols(self) -> list[Symbol]:
        raise NotImplementedError

    def may_name(self, text: bytes) -> bool:
        """Cheap test: false when no symbol's name contains `text`."""
        raise NotImplementedError

    def linker_requests(self) -> bytes:
        """COFF's directives, or ELF's dependent libraries separated by NULs."""
        raise NotImplementedError

    def defines(self, name: str) -> bool:
        return self.may_name(name.encode("utf-8", "surrogateescape")) and any(
            symbol.defined and symbol.name == name for symbol in self.symbols()
        )
