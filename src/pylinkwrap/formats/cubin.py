"""This module reads NVIDIA's own sections of a cubin. They are undocumented; this is what was observed.

.nv.callgraph      pairs of i32. (0, -N) opens list N: list 1 has each caller with its callee, list 2 the functions
                   whose address is taken, and list 3 those that call through a pointer.
.nv.info[.KERNEL]  attributes: u8 form, u8 number, u16 value. In form 4 that is the size of what follows.
                   0x2f registers, 0x11 own stack and 0x12 whole stack are each u32 symbol, u32 value.
                   0x55, from CUDA 13 on, has u32 kind and u32 offset of instructions; kind 1 spills or refills.
                   0x1b has the kernel's limit on registers as its value, or 255 if there is none.
.nv.shared.KERNEL  as large as the kernel's static shared memory
.note.nv.cuinfo    u16 version, u16 virtual architecture. An older cubin has that in bits 16 to 23 of its flags.
.note.nv.tkinfo    from CUDA 13 on, a note for each tool that made the cubin: u32 version, then the u32 offsets of five
                   strings, then the strings. They are a file, the tool, its release, its build and its options.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats.binary import ByteRange, c_string, cut, pattern, unpack
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import with_sections_emptied
from pylinkwrap.formats.elf_sections import SHT_SYMTAB
from pylinkwrap.formats.elf_symbols import STT_FUNC, ElfSymbol
from pylinkwrap.formats.identify import is_elf

_DIRECT_CALLS = 1
ADDRESS_TAKEN = 2
CALLING_POINTERS = 3
KERNEL = 0x10  # the flag of a kernel in a symbol's `other`

REGISTERS = 0x2F
OWN_STACK = 0x11
WHOLE_STACK = 0x12
ANNOTATIONS = 0x55

_PAIR = Struct("<ii")
_ATTRIBUTE = Struct("<BBH")
_SIZED = 4  # the form of an attribute that data follows
_SHT_NOBITS = 8
_REGISTER_LIMIT = 0x1B
_NO_LIMIT = 255
_VARIABLE_SECTIONS = (".nv.global", ".nv.constant3")
_TOOL_NOTES = ".note.nv.tkinfo"
_VERSION_NOTE_TYPE = 1000
_TOOL_NOTE_TYPE = 2000
_TOOL_NOTE = Struct("<6I")
_DEBUG = r"(\.rela?)?\.(nv_)?debug_(?!frame)"  # the debug sections, except .debug_frame, which every cubin has


def members_of_lists(cubin: ElfFile) -> dict[int, list[int]]:
    """Map the number of each list of the call graph that is not empty to the symbol indices of its functions."""
    return {number: [function for function, _ in pairs] for number, pairs in _call_graph(cubin).items()}


def callers_of_other_sections(cubin: ElfFile, symbols: list[ElfSymbol]) -> set[int]:
    """Return the symbol indices of the functions that call code outside their own section.

    Without relocatable device code, a kernel's section has its callees too. The driver supplies those that a linked
    cubin leaves undefined, such as vprintf.
    """
    graph = _call_graph(cubin)
    callers = {function for function, _ in graph.get(CALLING_POINTERS, ())}
    for caller, callee in graph.get(_DIRECT_CALLS, ()):
        if 0 < caller < len(symbols) and 0 < callee < len(symbols):
            section = symbols[callee].section
            if section != symbols[caller].section and (section or cubin.is_relocatable):
                callers.add(caller)
    return callers


def _call_graph(cubin: ElfFile) -> dict[int, list[tuple[int, int]]]:
    """Map the number of each list of the call graph that is not empty to its pairs."""
    lists: dict[int, list[tuple[int, int]]] = {}
    current = 0
    for section in cubin.sections_named(".nv.callgraph"):
        for first, second in _PAIR.iter_unpack(section[: len(section) // _PAIR.size * _PAIR.size]):
            if first == 0 and second < 0:
                current = -second
            else:
                lists.setdefault(current, []).append((first, second))
    return lists


def attribute_pairs(section: memoryview, number: int) -> list[tuple[int, int]]:
    """Return the pairs of 32-bit words in the attributes with that number."""
    pairs = list[tuple[int, int]]()
    for _, data in _attributes(section, number):
        pairs += _PAIR.iter_unpack(data[: len(data) // _PAIR.size * _PAIR.size])
    return pairs


def _attributes(section: memoryview, number: int) -> list[tuple[int, memoryview]]:
    """Return the value and the data of each attribute with that number."""
    attributes = []
    at = 0
    while at + _ATTRIBUTE.size <= len(section):
        form, attribute, value = _ATTRIBUTE.unpack_from(section, at)
        at += _ATTRIBUTE.size
        size = value if form == _SIZED else 0
        if attribute == number:
            attributes.append((value, cut(section, at, size, "an attribute")))
        at += size
    return attributes


def register_limit(cubin: ElfFile) -> int | None:
    """Return the highest of the kernels' limits on registers, or None if a kernel has no limit."""
    limits = []
    for section in cubin.sections:
        if section.name.startswith(".nv.info."):
            limits += [value for value, _ in _attributes(cubin.content(section), _REGISTER_LIMIT)]
    highest = max(limits, default=_NO_LIMIT)
    return highest if highest < _NO_LIMIT else None


def tool_options(cubin: ElfFile) -> dict[str, list[str]]:
    """Map each tool that made a cubin to the options of its last run. Before CUDA 13 there is no such record."""
    options: dict[str, list[str]] = {}
    for _, note_type, note in cubin.notes():
        if note_type == _TOOL_NOTE_TYPE:
            _, _, tool, _, _, arguments = unpack(_TOOL_NOTE, note, 0, "a tool's note")
            strings = note[_TOOL_NOTE.size :]
            options.setdefault(c_string(strings, tool), c_string(strings, arguments).split())
    return options


def are_equal(one: ByteRange, other: ByteRange) -> bool:
    """Tell whether two cubins are the same in every section but the one that records the tools' command lines."""
    if not is_elf(one.view()) or not is_elf(other.view()):
        return False
    first = ElfFile(one.view())
    second = ElfFile(other.view())
    if first.flags != second.flags or len(first.sections) != len(second.sections):
        return False

    for section, counterpart in zip(first.sections, second.sections, strict=True):
        if section.name == counterpart.name == _TOOL_NOTES:
            continue
        if section._replace(offset=0) != counterpart._replace(offset=0):
            return False
        if section.type != _SHT_NOBITS and first.content(section) != second.content(counterpart):
            return False
    return True


def stripped(image: ByteRange) -> ByteRange:
    """Return a cubin without its debug information, for which nvlink has no working option.

    From sm_100 on, a cubin has a second form of the code (`.nv.merc`). We leave such a cubin alone.
    """
    file = ElfFile(image.view()) if is_elf(image.view()) else None
    if (
        file is None
        or file.mentions(b".nv.merc")
        or not any(pattern(_DEBUG).match(section.name) for section in file.sections)
    ):
        return image
    return ByteRange.of_bytes(with_sections_emptied(file, lambda name: pattern(_DEBUG).match(name) is not None))


def kernels_in(code: ByteRange) -> list[str]:
    """Return the kernels that a cubin defines, or none if the code is not ELF."""
    symbols = ElfFile(code.view()).symbol_table(SHT_SYMTAB) if is_elf(code.view()) else []
    return [symbol.name for symbol in symbols if symbol.section and symbol.type == STT_FUNC and symbol.other & KERNEL]


def variables_in(cubin: ElfFile) -> list[str]:
    """Return the variables that a relocatable cubin has in global memory and in `__constant__` memory."""
    homes = {section.number for section in cubin.sections if section.name.startswith(_VARIABLE_SECTIONS)}
    return [symbol.name for symbol in cubin.symbol_table() if symbol.size and symbol.section in homes]


def virtual_architecture(cubin: ElfFile) -> int:
    """Return the number of the virtual architecture that a cubin was compiled for, such as 75 for compute_75."""
    for _, note_type, note in cubin.notes():
        if note_type == _VERSION_NOTE_TYPE:
            return int.from_bytes(note[2:4], "little")
    return cubin.flags >> 16 & 0xFF
