"""Finds what refers to each fat binary of a program or shared library, and so tells which of them may move.

A runtime is given a fat binary through a wrapper, which is a few words of data with a pointer. We can change such a
pointer. We cannot change an address in machine code, nor a word that may as well be a number.
"""

from __future__ import annotations

from bisect import bisect

from pylinkwrap.formats import elf_sections, elf_symbols
from pylinkwrap.formats.code_addresses import addresses_in_code
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_references import Pointer, absolute_pointers, file_offset, relocated_pointers, symbols_in
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.object_file import POINTER_IN_WRAPPER, WRAPPER_MAGIC_NUMBERS

_HEADER_SIZE = 32  # code that reads a fat binary's header has an address within this many bytes of its start
_LINKED_FROM_PARTS = 2  # the version of the wrapper that nvcc writes for a device link


class Users:
    """The references to the fat binaries of one section. A fat binary is known by its offset in the section."""

    def __init__(self, file: ElfFile, section: ElfSection, starts: list[int]) -> None:
        self._file = file
        self._section = section
        self._starts = starts
        self.pointers: list[Pointer] = []  # those that we can change
        self.fixed: set[int] = set()  # these may get another content, but must keep their address
        self.untouchable: set[int] = set()  # something points into the middle of these
        self.device_links: set[int] = set()

        addresses = range(section.address, section.address + section.size)
        for pointer in relocated_pointers(file, addresses):
            self._add_pointer(pointer)
        if file.type == elf_sections.ET_EXEC:
            self._add_absolute_pointers()
        for _, symbol in symbols_in(file, section):
            self._add_symbol(symbol)

        for address in addresses_in_code(file, addresses):
            start = self._start_before(address)
            if address - section.address - start < _HEADER_SIZE:
                self.fixed.add(start)
        # If nothing that we know leads to a fat binary, then something that we do not know may.
        self.fixed |= set(starts) - {pointer.target - section.address for pointer in self.pointers}
        self.fixed |= self.untouchable

    def _start_before(self, address: int) -> int:
        """Return the fat binary that holds an address."""
        return self._starts[max(bisect(self._starts, address - self._section.address) - 1, 0)]

    def _add_pointer(self, pointer: Pointer) -> None:
        start = self._start_before(pointer.target)
        if pointer.target != self._section.address + start:
            self.untouchable.add(start)
            return
        self.pointers.append(pointer)
        if self._wrapper_version(pointer.address) == _LINKED_FROM_PARTS:
            self.device_links.add(start)

    def _add_symbol(self, symbol: elf_symbols.ElfSymbol) -> None:
        """Take note of a symbol that is not at a fat binary's start. AArch64's `$d` only marks data."""
        if symbol.type == elf_symbols.STT_SECTION or symbol.name.startswith("$"):
            return
        if symbol.name.startswith(("__start_", "__stop_")):  # the program may walk the whole section
            self.untouchable.update(self._starts)
        elif symbol.value < self._section.address + self._section.size:
            start = self._start_before(symbol.value)
            if symbol.value != self._section.address + start:
                self.untouchable.add(start)

    def _add_absolute_pointers(self) -> None:
        """Search the data of a program without relocations for the addresses of the fat binaries."""
        for pointer in absolute_pointers(self._file, {self._section.address + start for start in self._starts}):
            if self._wrapper_version(pointer.address) is not None:
                self._add_pointer(pointer)
            else:
                self.fixed.add(pointer.target - self._section.address)

    def _wrapper_version(self, address_of_pointer: int) -> int | None:
        """Return the version of the wrapper that holds a pointer, or None if the pointer is in no wrapper."""
        offset = file_offset(self._file, address_of_pointer - POINTER_IN_WRAPPER)
        head = bytes(self._file.view[offset : offset + POINTER_IN_WRAPPER]) if offset is not None else b""
        return int.from_bytes(head[4:], "little") if head[:4] in WRAPPER_MAGIC_NUMBERS else None
