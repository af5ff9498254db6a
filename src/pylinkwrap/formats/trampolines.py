"""This module writes stand-ins for the symbols that a CPU image takes from the program.

It also finds the places in the linked image that the program has to fill in. The stand-ins are:

    x86-64    endbr64; jmp *6(%rip); 6 times int3; u64 target
    AArch64   bti c; ldr x16, .+12; br x16; nop; u64 target
    variable  u64 marker, or a constant's value
    alias     endbr64; jmp, or bti c; b

Until the program is loaded, a target is a marker: a digest of the symbol's name, by which we find it in the image.
"""

from __future__ import annotations

from _blake2 import blake2b

from pylinkwrap.formats import elf, elf_sections, elf_symbols
from pylinkwrap.formats.binary import align, encode
from pylinkwrap.formats.data_object import EXPORTED, DataSection, Label, Pointer
from pylinkwrap.formats.elf_edit import change_relocations
from pylinkwrap.formats.elf_relocations import cleared

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.elf_relocations import Relocation

SECTION = ".pylinkwrap.stand_ins"  # its presence shows that an image has stand-ins
_ALIGNMENT = 64  # enough for any vector
_JUMPS = {
    "x86_64": bytes.fromhex("f30f1efa ff2506000000 cccccccccccc"),
    "aarch64": bytes.fromhex("5f2403d5 70000058 00021fd6 1f2003d5"),
}
_NEAR_JUMPS = {  # each with the offset and the addend of its relocation
    "x86_64": (bytes.fromhex("f30f1efa e900000000"), 5, -4),
    "aarch64": (bytes.fromhex("5f2403d5 00000014"), 4, 0),
}


def stand_ins(
    machine: str, functions: list[str], variables: list[str], constants: dict[str, bytes]
) -> list[DataSection]:
    """Return the sections of an object that defines a stand-in for each function and variable.

    `constants` has the values of the variables that hold their value instead of a marker.
    """
    code = DataSection(".text", 16)
    data = DataSection(".data", _ALIGNMENT, writable=True)
    for name in functions:
        code.label(name, EXPORTED)
        code.add(_JUMPS[machine] + _marker(name))
    for name in variables:
        data.label(name, EXPORTED)
        value = constants.get(name, _marker(name))
        data.add(value.ljust(align(len(value), _ALIGNMENT), b"\0"))
    marker_section = DataSection(SECTION)
    marker_section.add_words(1)
    return [code, data, marker_section]


def aliases(machine: str, names: list[str], function: str) -> DataSection:
    """Return a section that defines other names for a function of another object."""
    code = DataSection(".text", 16)
    jump, offset, addend = _NEAR_JUMPS[machine]
    code.labels += [Label(name, 0, EXPORTED, is_function=True) for name in names]
    code.pointers.append(Pointer(offset, function, addend))
    code.add(jump)
    return code


def with_open_slots(
    image: elf.ElfFile, functions: list[str], variables: list[str], thread_local: set[str]
) -> tuple[bytes, list[Pointer], list[str]]:
    """Return the image without its relocations against those symbols, and the pointers that replace them.

    Also return the variables that its code reaches directly, so that no pointer can redirect them. The image's
    definitions of the `thread_local` variables become references, which the loader resolves.
    """
    content = bytearray(image.view)
    symbols = image.symbol_table()
    names = {*functions, *variables}
    pointers = []
    for name in functions:
        offset = content.find(_marker(name))
        if offset >= 0:
            pointers.append(Pointer(offset, name))

    def to_pointer(relocation: Relocation) -> Relocation:
        address, _, symbol, addend = relocation
        if symbols[symbol].name not in names:
            return relocation
        pointers.append(Pointer(_offset_of(address, image), symbols[symbol].name, addend))
        return cleared(relocation)

    for table in image.dynamic_relocation_tables():
        change_relocations(memoryview(content), image, table, to_pointer)

    replaceable = set()
    table = next(section for section in image.sections if section.type == elf_sections.SHT_DYNSYM)
    for row, symbol in enumerate(symbols):
        # The image is loaded globally, and no other library may find the stand-in.
        if symbol.name in names or symbol.name in thread_local:
            place = table.offset + row * elf_symbols.SYMBOL.size
            name_offset, *_ = elf_symbols.SYMBOL.unpack_from(content, place)
            elf_symbols.SYMBOL.pack_into(content, place, name_offset, elf_symbols.STB_WEAK << 4, 0, 0, 0, 0)
            if not symbol.other & elf_symbols.VISIBILITY:
                replaceable.add(symbol.name)
    fixed = [name for name in variables if name not in replaceable and _marker(name) in content]
    return bytes(content), pointers, fixed + sorted(thread_local - replaceable)


def _marker(name: str) -> bytes:
    """Return the eight bytes by which the slot for this symbol's address is found in the linked image."""
    return blake2b(encode(name), digest_size=8).digest()


def _offset_of(address: int, image: elf.ElfFile) -> int:
    """Return the offset in the file of an address in the image."""
    return next(offset + address - start for start, offset, size in image.segments if 0 <= address - start < size)
