"""Tells whether two objects have the same kernel, for `duplicates.py`.

A kernel's fingerprint is a digest of its code and of everything private to its object that the code reaches. It leaves
out what depends only on the rest of the object: addresses, the names of private symbols, and the numbers of types.
"""

from __future__ import annotations

import bisect
from typing import NamedTuple

from pylinkwrap.device_link.editing import read_module
from pylinkwrap.errors import FormatError, JobFailed
from pylinkwrap.formats import elf, elf_sections, elf_symbols
from pylinkwrap.formats.binary import ByteRange, encode
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.ir.comparison import belongs_to_kernel, describe_kernel, is_static_variable
from pylinkwrap.ir.module import Module
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import BITCODE, ELF, form_of
from pylinkwrap.model.link import Link
from pylinkwrap.system.digests import digest

_HAS_STATE = b"\0it has a mutable variable\0"
_X86_RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32
_LONGEST_STRING = 1 << 16
# A cubin has its constants in a writable section. These are the names that clang gives to literals there.
_PTX_CONSTANTS = ("__unnamed_", "_$_str", "__const_$_")


class Fingerprint(NamedTuple):
    """A content hash of one kernel."""

    form: str  # ELF or BITCODE; only fingerprints of one form can be compared
    digest: str


def fingerprints(code: DeviceObject, kernels: list[str], link: Link) -> dict[str, Fingerprint]:
    """Return the fingerprint of each of these kernels, or none if the code is in a form that we cannot read."""
    form = form_of(code.content)
    descriptions = {}
    try:
        if kernels and form == ELF:
            machine_code = _MachineCode(elf.ElfFile(code.content.view()))
            descriptions = {kernel: machine_code.describe(kernel) for kernel in kernels}
        elif kernels and form == BITCODE:
            module = read_module(code, link)
            descriptions = {kernel: _describe_bitcode(module, kernel) for kernel in kernels}
    except (FormatError, JobFailed):
        pass  # the device link will report damaged code

    by_kernel = {}
    for kernel, description in descriptions.items():
        if _HAS_STATE in description:  # a kernel with a static variable must not stand in for another object's
            description += encode(repr(code.origin))
        by_kernel[kernel] = Fingerprint(form, digest(ByteRange.of_bytes(description)))
    return by_kernel


def _describe_bitcode(module: Module, kernel: str) -> bytes:
    """Return the IR of the kernel and of the private globals that it reaches."""
    if kernel not in module.by_name:
        return b""
    description = describe_kernel(module, module.by_name[kernel])
    if any(map(is_static_variable, description.reached)):
        return description.text + _HAS_STATE
    return description.text


class _Range(NamedTuple):
    """A function, a variable or a constant without a name, as part of a section."""

    section: int
    start: int
    end: int
    is_function: bool = False
    is_private: bool = True
    is_constant: bool = False  # its name shows that, although its section may be writable


class _Reference(NamedTuple):
    """A place in a range that refers to another range, or to a symbol that the linker resolves by name."""

    offset: int
    relocation_type: int
    target: _Range | str
    addend: int


class _MachineCode:
    """Describes the kernels of an ELF object."""

    def __init__(self, file: elf.ElfFile) -> None:
        self._file = file
        self._symbols = file.symbol_table()
        self._by_name: dict[str, _Range] = {}
        for symbol in self._symbols:
            if symbol.section > 0 and symbol.size and symbol.type != elf_symbols.STT_SECTION:
                self._by_name[symbol.name] = _range_of(symbol)
        self._ranges = sorted(self._by_name.values())
        self._relocations: dict[int, list[tuple[int, int, int, int]]] = {}

    def describe(self, kernel: str) -> bytes:
        """Return the bytes and the references of the kernel, and of the private ranges that it reaches."""
        reached = [self._by_name[kernel]] if kernel in self._by_name else []
        parts = []
        for current in reached:  # the list grows while we go through it
            section = self._file.section_at(current.section)
            content = bytearray(self._file.content(section)[current.start : current.end])
            references = self._take_out_calls(current, content) if current.is_function else []
            references += self._relocated_references(current, kernel)
            parts.append(bytes(content))
            is_writable = section.flags & elf_sections.SHF_WRITE and not section.name.startswith(".data.rel.ro")
            if current.is_private and is_writable and not current.is_constant:
                parts.append(_HAS_STATE)

            for offset, relocation_type, target, addend in references:
                if isinstance(target, _Range):
                    if target not in reached:
                        reached.append(target)
                    target = f"#{reached.index(target)}"
                parts.append(encode(f"{offset} {relocation_type} {target}{addend:+}"))
        return b"\n".join(parts)

    def _relocated_references(self, source: _Range, kernel: str) -> list[_Reference]:
        """Return the references that relocations make from a range."""
        if source.section not in self._relocations:
            self._relocations[source.section] = sorted(self._file.relocations(self._file.section_at(source.section)))
        rows = self._relocations[source.section]
        first = bisect.bisect_left(rows, (source.start,))
        last = bisect.bisect_left(rows, (source.end,))

        references = []
        for offset, relocation_type, index, addend in rows[first:last]:
            if not 0 <= index < len(self._symbols):
                raise FormatError("a relocation names no symbol")
            symbol = self._symbols[index]
            target: _Range | str = symbol.name
            if symbol.section > 0 and (
                symbol.binding == elf_symbols.STB_LOCAL or belongs_to_kernel(kernel, symbol.name)
            ):
                target = self._range_at(symbol.section, self._offset(symbol, relocation_type, addend))
                addend += symbol.value - target.start
            references.append(_Reference(offset - source.start, relocation_type, target, addend))
        return references

    def _offset(self, symbol: elf_symbols.ElfSymbol, relocation_type: int, addend: int) -> int:
        """Return the offset in the symbol's section of the thing that a relocation refers to."""
        if symbol.type != elf_symbols.STT_SECTION:
            return symbol.value
        counts_from_the_end = self._file.machine == "x86_64" and relocation_type in _X86_RELATIVE  # of the field
        return max(symbol.value + addend + 4 * counts_from_the_end, 0)

    def _range_at(self, section: int, offset: int) -> _Range:
        """Return the symbol that covers this offset, or else the nameless constant that starts there."""
        if symbol := self._symbol_at(section, offset):
            return symbol
        return _Range(section, offset, self._end_of_constant(self._file.section_at(section), offset))

    def _symbol_at(self, section: int, offset: int) -> _Range | None:
        """Return the range of the symbol that covers this offset in a section, or None."""
        position = bisect.bisect_left(self._ranges, (section, offset + 1))
        before = self._ranges[position - 1] if position else None
        return before if before and before.section == section and offset < before.end else None

    def _end_of_constant(self, section: ElfSection, start: int) -> int:
        """Return where a nameless constant ends. The section's name may tell, and else the next constant does."""
        content = self._file.content(section)
        if section.name.startswith(".rodata.str1."):
            return start + len(bytes(content[start : start + _LONGEST_STRING]).partition(b"\0")[0])
        size = section.name.removeprefix(".rodata.cst")
        if size.isdecimal():
            return start + int(size)

        end = min((other for other in self._starts_in(section) if other > start), default=section.size)
        relocated = (offset + 1 for offset, *_ in self._file.relocations(section) if start <= offset < end)
        without_padding = start + len(bytes(content[start:end]).rstrip(b"\0"))
        return max((without_padding, *relocated))

    def _starts_in(self, section: ElfSection) -> set[int]:
        """Return the offsets in the section that a symbol or a relocation points at."""
        starts = {known.start for known in self._ranges if known.section == section.number}
        for other in self._file.sections:
            if not other.flags & elf_sections.SHF_ALLOC:
                continue
            for _, relocation_type, index, addend in self._file.relocations(other):
                if index < len(self._symbols) and self._symbols[index].section == section.number:
                    starts.add(self._offset(self._symbols[index], relocation_type, addend))
        return starts

    def _take_out_calls(self, function: _Range, content: bytearray) -> list[_Reference]:
        """Blank and return the calls within the section, which the assembler has resolved without a relocation."""
        references = []
        is_x86 = self._file.machine == "x86_64"
        for at in range(0, len(content) - 3, 1 if is_x86 else 4):
            word = int.from_bytes(content[at : at + 4], "little", signed=True)
            if is_x86:  # call, jmp, or an operand that is relative to %rip
                follows_opcode = at > 0 and (content[at - 1] in (0xE8, 0xE9) or content[at - 1] & 0xC7 == 5)
                is_reference = follows_opcode and word != 0
                distance = word + 4
            else:  # AArch64's B and BL
                is_reference = word >> 26 & 0x1F == 5 and word & 0x3FFFFFF != 0
                distance = ((word & 0x3FFFFFF ^ 0x2000000) - 0x2000000) * 4
            address = function.start + at + distance
            target = self._symbol_at(function.section, address) if is_reference else None
            if target is not None and target.start == address:
                content[at : at + 4] = bytes(4)
                references.append(_Reference(at, 0, target, 0))
        return references


def _range_of(symbol: elf_symbols.ElfSymbol) -> _Range:
    """Return the bytes of its section that a symbol covers, with the symbol's properties."""
    return _Range(
        symbol.section,
        symbol.value,
        symbol.value + symbol.size,
        is_function=symbol.type == elf_symbols.STT_FUNC,
        is_private=symbol.binding == elf_symbols.STB_LOCAL,
        is_constant=symbol.name.startswith(_PTX_CONSTANTS),
    )
