"""This module defines the interface that the readers of ELF, COFF, bitcode, PTX and SPIR-V have in common."""

from __future__ import annotations

from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.entries import Entry
from pylinkwrap.record import Record

ELF = "elf"
COFF = "coff"
OFFLOAD_SECTION = ".llvm.offloading"
SEALED_OFFLOAD_SECTION = ".llvm.offloading.relocatable"
SHARED_CODE_SECTION = ".pylinkwrap.code"
_FEW_NAMES = 64  # for up to this many names, searching the string table for each beats listing the symbols
# A fat binary wrapper is the record by which an object names its fat binary. The marker is in its section's name.
WRAPPER_MARKER = b"FatBinSegment"
WRAPPER_MAGIC_NUMBERS = (b"\xb1\x43\x62\x46", b"FPIH")  # of CUDA and of HIP; a u32 version follows
POINTER_IN_WRAPPER = 8  # the offset of the pointer to the fat binary
WRAPPER_SIZE = 24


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
    """A reader of one object. Each format overrides the methods that apply to it."""

    is_bitcode = False

    @property
    def is_thin(self) -> bool:
        """Tell whether this is bitcode for ThinLTO."""
        return False

    @property
    def is_relocatable(self) -> bool:
        """Tell whether this is an ELF file that is not linked yet."""
        return False

    @property
    def container(self) -> str:
        """Return ELF or COFF: what the object is, or what it compiles to."""
        raise NotImplementedError

    @property
    def machine(self) -> str:
        """Return the architecture, spelled as in a triple."""
        raise NotImplementedError

    def mentions(self, text: bytes) -> bool:
        """Tell quickly whether a long section name may contain `text`. Only a False is certain."""
        raise NotImplementedError

    def section_names(self, containing: bytes) -> list[str]:
        """Return the section names that contain these bytes."""
        raise NotImplementedError

    def embedded(self, section: str) -> list[Embedded]:
        """Return the offset and the content of each section of this name."""
        raise NotImplementedError

    def sections_named(self, name: str) -> list[memoryview]:
        """Return the content of each section of this name."""
        return [section.content for section in self.embedded(name)]

    def entries(self, *, finalised: bool = False) -> list[Entry]:
        """Return the object's entries.

        `finalised` adds those that a relocatable link moved to a section of their own.
        """
        raise NotImplementedError

    def pointer_pairs(self, section: str) -> list[tuple[str, str]]:
        """Read a section of pointer pairs.

        Return, for each pair, the first pointer's string and the second's symbol.
        """
        return []

    def symbols(self) -> list[Symbol]:
        """Return the global and weak symbols, defined or not."""
        raise NotImplementedError

    def source_file(self) -> str:
        """Return the source file's name as the compiler was given it, or "" if that is not quick to tell."""
        return ""

    def private_names(self) -> set[str]:
        """Return the functions and variables that are defined as local or hidden, where we can change that."""
        return set()

    def mutable_variables(self) -> list[str]:
        """Return the variables defined here that outlive a launch, and that a kernel or the host can write."""
        return []

    def inline_names(self) -> set[str]:
        """Return the weak definitions that the language promises to be the same in every file, if the format tells."""
        return set()

    def kernels(self) -> list[str]:
        """Return the functions that the code itself marks as kernels.

        The result is empty for a format in which that takes knowledge of a device, such as ELF.
        """
        return []

    def attribute_values(self, key: str) -> set[str]:
        """Return every value that a function attribute such as `target-cpu` has in bitcode."""
        return set()

    def may_name(self, text: bytes) -> bool:
        """Tell quickly whether a symbol's name may contain `text`. Only a False is certain."""
        raise NotImplementedError

    def linker_requests(self) -> bytes:
        """Return COFF's directives, or ELF's dependent libraries separated by NULs."""
        raise NotImplementedError

    def symbols_starting_with(self, prefix: str) -> list[Symbol]:
        """Return those of `symbols` whose names have this prefix. That may be much quicker than listing all."""
        return [symbol for symbol in self.symbols() if symbol.name.startswith(prefix)]

    def defined_among(self, names: set[str]) -> set[str]:
        """Return those of the names that the object defines."""
        if len(names) <= _FEW_NAMES and not any(self.may_name(encode(name)) for name in names):
            return set()
        return {symbol.name for symbol in self.symbols() if symbol.defined} & names
