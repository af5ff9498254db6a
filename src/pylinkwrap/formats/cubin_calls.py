"""A relocatable cubin's section `.nv.callgraph`, as far as function pointers go.

It is pairs of i32. A pair (0, -N) opens list N: list 2 has the functions whose address is taken, and list 3 those
that call through a pointer.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats.elf import ElfFile

ADDRESS_TAKEN, CALLING_POINTERS = 2, 3
_PAIR = Struct("<ii")


def lists_with_members(cubin: ElfFile) -> set[int]:
    found, current = set(), 0
    for section in cubin.sections_named(".nv.callgraph"):
        for first, second in _PAIR.iter_unpack(section[: len(section) // _PAIR.size * _PAIR.size]):
            if first == 0 and second < 0:
                current = -second
            else:
                found.add(current)
    return found
