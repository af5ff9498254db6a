"""NVIDIA's own sections of a cubin. They are undocumented; this is what was observed.

.nv.callgraph      pairs of i32. (0, -N) opens list N: list 2 has the functions whose address is taken, and list 3
                   those that call through a pointer.
.nv.info[.KERNEL]  attributes: u8 form, u8 number, u16 value. In form 4 that is the size of what follows.
                   0x2f registers, 0x11 own stack and 0x12 whole stack are each u32 symbol, u32 value.
                   0x55, from CUDA 13 on, has u32 kind and u32 offset of instructions; kind 1 spills or refills.
.nv.shared.KERNEL  as large as the kernel's static shared memory
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats.binary import Extent, cut, pattern
from pylinkwrap.formats.elf import SHT_SYMTAB, STT_FUNC, ElfFile
from pylinkwrap.formats.elf_edit import with_sections_emptied
from pylinkwrap.formats.identify import is_elf

ADDRESS_TAKEN, CALLING_POINTERS = 2, 3
KERNEL = 0x10  # in a symbol's `other`
REGISTERS, OWN_STACK, WHOLE_STACK, ANNOTATIONS = 0x2F, 0x11, 0x12, 0x55
_PAIR, _ATTRIBUTE, _SIZED = Struct("<ii"), Struct("<BBH"), 4
_DEBUG = r"(\.rela?)?\.(nv_)?debug_(?!frame)"  # every cubin has that last one


def members_of_lists(cubin: ElfFile) -> dict[int, list[int]]:
    """Map the number of each list of the call graph that is not empty to the symbol indices of its functions."""
    found: dict[int, list[int]] = {}
    current = 0
    for section in cubin.sections_named(".nv.callgraph"):
        for first, second in _PAIR.iter_unpack(section[: len(section) // _PAIR.size * _PAIR.size]):
            if first == 0 and second < 0:
                current = -second
            else:
                found.setdefault(current, []).append(first)
    return found


def attribute_pairs(section: memoryview, number: int) -> list[tuple[int, int]]:
    pairs, at = list[tuple[int, int]](), 0
    while at + _ATTRIBUTE.size <= len(section):
        form, found, size = _ATTRIBUTE.unpack_from(section, at)
        at, size = at + _ATTRIBUTE.size, size if form == _SIZED else 0
        if found == number:
            pairs += _PAIR.iter_unpack(cut(section, at, size // _PAIR.size * _PAIR.size, "an attribute"))
        at += size
    return pairs


def stripped(image: Extent) -> Extent:
    """nvlink has no working option for it. From sm_100 on there is a second form of the code, which we leave alone."""
    file = ElfFile(image.view()) if is_elf(image.view()) else None
    if (
        file is None
        or file.mentions(b".nv.merc")
        or not any(pattern(_DEBUG).match(each.name) for each in file.sections)
    ):
        return image
    return Extent.of_bytes(with_sections_emptied(file, lambda name: pattern(_DEBUG).match(name) is not None))


def kernels_in(code: Extent) -> list[str]:
    symbols = ElfFile(code.view()).symbol_table(SHT_SYMTAB) if is_elf(code.view()) else []
    return [symbol.name for symbol in symbols if symbol.section and symbol.type == STT_FUNC and symbol.other & KERNEL]
