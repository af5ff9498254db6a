"""What ELF, COFF and bitcode objects have in common."""

from __future__ import annotations

from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.entries import Entry
from pylinkwrap.record import Record

ELF, COFF = "elf", "coff"
OFFLOAD_SECTION = ".llvm.offloading"
SEALED_OFFLOAD_SECTION = ".llvm.offloading.relocatable"
SHARED_CODE_SECTION = ".pylinkwrap.code"
_FEW_NAMES = 64  # up to here, searching the string table for each beats listing the symbols
WRAPPER_MARKER, WRAPPER_SIZE = b"FatBinSegment", 24  # of the record by which an object names its fat binary


class Symbol(Record):
    """A global or weak symbol."""

    name: str
    defined: bool
    weak: bool
    function: bool
    common: bool = False


class Embedded(Record):
    """The content of one section. `offset` is None where it is not stored byte for byte."""

    offset: int | None
    content: memoryview


class ObjectFile:
    is_bitcode = False

    @property
    def is_thin(self) -> bool:
        """Whether it is bitcode for ThinLTO."""
        return False

    @property
    def is_relocatable(self) -> bool:
        """Whether it is ELF that is not linked yet."""
        return False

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

    def section_names(self, containing: bytes) -> list[str]:
        raise NotImplementedError

    def embedded(self, section: str) -> list[Embedded]:
        raise NotImplementedError

    def sections_named(self, name: str) -> list[memoryview]:
        return [section.content for section in self.embedded(name)]

    def entries(self, *, sealed: bool = False) -> list[Entry]:
        """`sealed` adds those that a relocatable link moved to a section of their own."""
        raise NotImplementedError

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        """Of a section that holds pairs of pointers: the text that the first leads to, and the symbol of the second."""
        return []

    def symbols(self) -> list[Symbol]:
        raise NotImplementedError

    def source_file(self) -> str:
        """As the compiler was given it; empty if that is not quick to tell."""
        return ""

    def private_names(self) -> set[str]:
        """The functions and variables that it defines as local or hidden, where that can be changed."""
        return set()

    def mutable_variables(self) -> list[str]:
        """Those that it defines, that outlive a launch, and that a kernel or the host can write."""
        return []

    def inline_names(self) -> set[str]:
        """The weak definitions that the language promises to be the same in every file, as far as the format tells."""
        return set()

    def kernels(self) -> list[str]:
        """Those that the code itself marks. Only bitcode and PTX do so in a way that needs no knowledge of a device."""
        return []

    def attribute_values(self, key: str) -> set[str]:
        """Every value that a function attribute such as `target-cpu` has in bitcode."""
        return set()

    def may_name(self, text: bytes) -> bool:
        """Cheap test: false when no symbol's name contains `text`."""
        raise NotImplementedError

    def linker_requests(self) -> bytes:
        """COFF's directives, or ELF's dependent libraries separated by NULs."""
        raise NotImplementedError

    def defined_among(self, names: set[str]) -> set[str]:
        if len(names) <= _FEW_NAMES and not any(self.may_name(encode(name)) for name in names):
            return set()
        return {symbol.name for symbol in self.symbols() if symbol.defined} & names
