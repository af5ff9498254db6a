"""This module models an object file that holds only data, before it is written as ELF or COFF.

It is sections of bytes, symbols in them, and 64-bit pointers to symbols. A symbol that is pointed at
and not defined is external. In ELF's .text, a pointer is the target of a jump.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import ByteRange, total_size
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.record import Record

# The scopes of a label.
LOCAL = "local"
HIDDEN = "hidden"
EXPORTED = "exported"


class Label(Record):
    """A symbol that a section defines."""

    name: str
    offset: int
    scope: str = LOCAL
    is_function: bool = False


class Pointer(Record):
    """A place in a section that the linker fills with a symbol's address."""

    offset: int
    symbol: str
    addend: int = 0


class DataSection:
    """One section, which is built by appending to it."""

    def __init__(self, name: str, alignment: int = 8, *, writable: bool = False) -> None:
        self.name = name
        self.alignment = alignment
        self.writable = writable
        self.parts: list[ByteRange] = []
        self.labels: list[Label] = []
        self.pointers: list[Pointer] = []
        self.weak: set[str] = set()  # external symbols that may stay undefined; only for ELF
        self.hidden: list[str] = []  # other objects' symbols that the output must not export; only for ELF
        self.mentioned: list[str] = []  # external symbols that nothing points at
        self.size = 0

    def label(self, name: str, scope: str = LOCAL) -> None:
        """Define a symbol at the current end of the section."""
        self.labels.append(Label(name, self.size, scope))

    def add(self, data: bytes) -> None:
        """Append bytes."""
        self.add_ranges([ByteRange.of_bytes(data)])

    def add_ranges(self, parts: list[ByteRange]) -> None:
        """Append ranges of bytes, without reading them."""
        self.parts += parts
        self.size += total_size(parts)

    def add_pointer(self, symbol: str, addend: int = 0) -> None:
        """Append a pointer to a symbol. The addend is also stored in place, where COFF wants it and ELF ignores it."""
        self.pointers.append(Pointer(self.size, symbol, addend))
        self.add(addend.to_bytes(8, "little"))

    def add_words(self, *values: int) -> None:
        """Append 64-bit little-endian numbers."""
        self.add(b"".join(value.to_bytes(8, "little") for value in values))


class DataObject:
    """The sections of one object, by name."""

    def __init__(self, container: str) -> None:
        self.container = container
        self.sections: dict[str, DataSection] = {}
        self.variables = self.section(".data", writable=True)
        self.constants = self.section(".rdata" if container == COFF else ".rodata")

    def section(self, name: str, alignment: int = 8, *, writable: bool = False) -> DataSection:
        """Return the section of this name, creating it if need be."""
        if name not in self.sections:
            self.sections[name] = DataSection(name, alignment, writable=writable)
        return self.sections[name]


def external_symbols(sections: list[DataSection]) -> list[str]:
    """Return the symbols that the sections refer to and do not define, sorted."""
    defined: set[str] = set()
    used: set[str] = set()
    for section in sections:
        defined.update(label.name for label in section.labels)
        used.update(pointer.symbol for pointer in section.pointers)
        used.update(section.mentioned)
    return sorted(used - defined)
