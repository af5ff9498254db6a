"""This module finds the strings that a file's code passes to one function, as it does to register each kernel.

In an object, the relocations tell. In a finished file for x86-64 we look for these instructions:

    call    E8 rel32, to the function or its stub; or FF 15 rel32, through the loader's slot for it
    stub    FF 25 rel32 in a .plt section, after at most 10 bytes of other instructions
    string  48 8D or 4C 8D, a byte 00rrr101, rel32; or B8+r, then an absolute address
    null    31 FF or BF 0, for the first argument; 45 31 C9 or 41 B9 0, for the sixth
"""

from __future__ import annotations

import re
from struct import pack

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import decode, encode
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.record import Record

# A name is UTF-8. That rules out most tables of jump offsets, whose address the code before a call may load too.
_NAME = re.compile(rb"([A-Za-z_$](?:[\w$.]|[\xc2-\xf4][\x80-\xbf]{1,3})*)\0")
_LOADS_AN_ADDRESS = re.compile(rb"(?=[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)|[\xb8-\xbf](....))", re.S)
_CLEARS_THE_FIRST = re.compile(rb"(?:\x31\xff|\xbf\0\0\0\0)[^\xe8]{0,100}\Z")  # with no other call after it
_CLEARS_THE_SIXTH = re.compile(rb"\x45\x31\xc9|\x41\xb9\0\0\0\0")
_SLOT_RELOCATIONS = (6, 7)  # R_X86_64_GLOB_DAT and R_X86_64_JUMP_SLOT
_RELATIVE_RELOCATION = 2  # R_X86_64_PC32
_BEFORE_A_CALL = 160  # the bytes in which a call's arguments are set up, with room for instrumentation
_WINDOW = 1 << 16
# Patterns for the x86-64 opcodes that are followed by a 32-bit relative address.
_DIRECT_CALL = rb"\xe8"
_CALL_THROUGH_SLOT = rb"\xff\x15"
_JUMP_THROUGH_SLOT = rb"\xff\x25"
_FARTHEST_JUMP = 1024  # between a call and the other cases of its `switch`


class Call(Record):
    """One call instruction in a finished file."""

    address: int
    loaded: list[int]  # the addresses that were loaded since the call before it, the latest first


def strings_passed_to(function: str, file: elf.ElfFile) -> list[tuple[int, str]] | None:
    """Return each call's address, with the name that was loaded last before it or "". None if we cannot find calls."""
    if file.is_relocatable:
        return [(0, name) for name in _in_an_object(function, file)]
    constants = [section for section in file.sections if section.name.startswith((".rodata", ".lrodata"))]
    calls = calls_with_addresses(function, file)
    if calls is None:
        return None
    return [(call.address, _name_passed_by(call, constants, file)) for call in calls]


def calls_with_addresses(function: str, file: elf.ElfFile) -> list[Call] | None:
    """Return the calls of a function, with the addresses loaded before each, or None if we cannot find the calls."""
    sites = _calls_of(function, file)
    if sites is None:
        return None

    calls: list[Call] = []
    for section, offset in sites:
        end_of_previous = calls[-1].address + 5 - section.address if calls else 0
        start = max(offset - _BEFORE_A_CALL, end_of_previous, 0)
        loads = _LOADS_AN_ADDRESS.finditer(bytes(file.content(section)[start:offset]))
        addresses = [_address_in(load, section.address + start) for load in loads]
        calls.append(Call(section.address + offset, addresses[::-1]))
    return calls


def callers_that_pass_null(function: str, file: elf.ElfFile) -> list[str]:
    """Return the caller of each call that passes null as the first and the sixth argument.

    A caller without a symbol has an empty name.
    """
    addresses = []
    for section, offset in _calls_of(function, file) or ():
        code = bytes(file.content(section)[max(offset - _BEFORE_A_CALL, 0) : offset])
        if _CLEARS_THE_FIRST.search(code) and _CLEARS_THE_SIXTH.search(code):
            addresses.append(section.address + offset)
    if not addresses:
        return []

    functions = [symbol for symbol in file.symbol_table(elf.SHT_SYMTAB) if symbol.type == elf.STT_FUNC]
    callers = []
    for address in addresses:
        containing = (symbol.name for symbol in functions if 0 <= address - symbol.value < symbol.size)
        callers.append(next(containing, ""))
    return callers


def _calls_of(function: str, file: elf.ElfFile) -> list[tuple[ElfSection, int]] | None:
    """Return the section and the offset of each call, in the order of their addresses, or None if we cannot tell."""
    if file.machine != "x86_64":
        return None
    code = [section for section in file.sections if section.flags & elf.SHF_EXECINSTR]
    slots: set[int] = set()
    for index, _ in file.symbols_named(function, elf.SHT_DYNSYM):
        slots.update(_slots_of(index, file))

    entry_points = {value for _, value in file.symbols_named(function, elf.SHT_SYMTAB) if value}
    for section in code:
        if not section.name.startswith(".plt"):
            continue
        for slot in slots:
            for jump in _references(_JUMP_THROUGH_SLOT, slot, section, file):
                stub_size = 8 if jump % 8 == 0 else 16
                entry_points.add(section.address + jump - jump % stub_size)
    if not slots and not entry_points:
        return None

    instructions = [(_DIRECT_CALL, address) for address in entry_points]
    instructions += [(_CALL_THROUGH_SLOT, slot) for slot in slots]
    calls = []
    for section in code:
        for opcode, target in instructions:
            calls += [(section, offset) for offset in _references(opcode, target, section, file)]
    return sorted(calls, key=lambda call: call[0].address + call[1])


def _slots_of(symbol: int, file: elf.ElfFile) -> list[int]:
    """Return the addresses in the global offset table where the loader puts a function's address."""
    return [
        address
        for address, relocation_type, index, _ in file.dynamic_relocations()
        if index == symbol and relocation_type in _SLOT_RELOCATIONS
    ]


def _references(opcode: bytes, target: int, section: ElfSection, file: elf.ElfFile) -> list[int]:
    """Return the offsets of the instructions with this opcode, a regular expression, whose rel32 leads to `target`.

    Within a window the distance's upper half has one of two values, and a search for those is quick.
    """
    content = file.content(section)
    length = opcode.count(b"\\")  # each byte is written as an escape
    offsets = []
    for start in range(0, len(content), _WINDOW):
        distance = target - section.address - start - length - 4
        halves = {re.escape(pack("<H", (distance - at) >> 16 & 0xFFFF)) for at in (0, _WINDOW - 1)}
        candidates = re.compile(b"%s(?=..(?:%s))" % (opcode, b"|".join(halves)), re.S)
        for match in candidates.finditer(content, start, start + _WINDOW + length + 3):
            given = int.from_bytes(content[match.end() : match.end() + 4], "little", signed=True)
            if section.address + match.end() + 4 + given == target:
                offsets.append(match.start())
    return offsets


def _address_in(instruction: re.Match[bytes], start: int) -> int:
    """Return the address that an instruction loads. `start` is the address of the code that was searched."""
    if instruction[1] is None:
        return int.from_bytes(instruction[2], "little")
    return start + instruction.end(1) + int.from_bytes(instruction[1], "little", signed=True)


def _name_passed_by(call: Call, constants: list[ElfSection], file: elf.ElfFile) -> str:
    """Return the name whose address was loaded last before a call, or "" if there is none."""
    for address in call.loaded:
        for section in constants:
            offset = address - section.address
            if not 0 <= offset < section.size:
                continue
            # A table of jump offsets can begin like a short name, and its first offset leads close to the call.
            content = file.content(section)
            first_target = address + int.from_bytes(content[offset : offset + 4], "little", signed=True)
            is_jump_table = address % 4 == 0 and abs(first_target - call.address) < _FARTHEST_JUMP
            if not is_jump_table and (name := _name_in(content, offset)):
                return name
    return ""


def _name_in(content: memoryview, offset: int) -> str | None:
    """Return the string at `offset` if it looks like a symbol's name. Otherwise return None."""
    match = _NAME.match(content, offset) if 0 <= offset < len(content) else None
    return decode(match[1]) if match else None


def _in_an_object(function: str, file: elf.ElfFile) -> list[str]:
    """Return, for each call in an object, the name that the code referred to last before the call, or ""."""
    symbols = file.symbol_table() if file.may_name(encode(function)) else []
    names = []
    for section in file.sections:
        if not symbols or not section.flags & elf.SHF_EXECINSTR:
            continue
        name = ""
        for _, relocation_type, index, addend in sorted(file.relocations(section)):
            symbol = symbols[index] if index < len(symbols) else symbols[0]
            if symbol.name == function:
                names.append(name)
                name = ""
            elif symbol.section > 0 and (home := file.section_at(symbol.section)).name.startswith(".rodata"):
                counts_from_the_end = file.machine == "x86_64" and relocation_type == _RELATIVE_RELOCATION
                name = _name_in(file.content(home), symbol.value + addend + 4 * counts_from_the_end) or name
    return names
