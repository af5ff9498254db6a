"""The strings that a file's code passes to one function. Compilers register each kernel by such a call.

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

# A name is UTF-8. That rules out a table of jump offsets, whose address the code before a call may load too.
_NAME = re.compile(rb"([A-Za-z_$](?:[\w$.]|[\xc2-\xf4][\x80-\xbf]{1,3})*)\0")
_LOADS_AN_ADDRESS = re.compile(rb"(?=[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)|[\xb8-\xbf](....))", re.S)
_CLEARS_THE_FIRST = re.compile(rb"(?:\x31\xff|\xbf\0\0\0\0)[^\xe8]{0,100}\Z")  # with no other call after it
_CLEARS_THE_SIXTH = re.compile(rb"\x45\x31\xc9|\x41\xb9\0\0\0\0")
_SLOT_RELOCATIONS, _RELATIVE_RELOCATION = (6, 7), 2
_BEFORE_A_CALL = 160  # the bytes in which a call's arguments are set up, with room for instrumentation
_WINDOW = 1 << 16


class Call(Record):
    address: int
    loaded: list[int]  # the addresses that were loaded since the call before it, the latest first


def strings_passed_to(function: str, file: elf.ElfFile) -> list[tuple[int, str]] | None:
    """Each call's address, with the name that was loaded last before it, if any. None if we cannot find the calls."""
    if file.is_relocatable:
        return [(0, name) for name in _in_an_object(function, file)]
    constants = [section for section in file.sections if section.name.startswith((".rodata", ".lrodata"))]
    calls = calls_with_addresses(function, file)
    if calls is None:
        return None
    return [(at, next(filter(None, (_name_at(each, constants, file) for each in loaded)), "")) for at, loaded in calls]


def calls_with_addresses(function: str, file: elf.ElfFile) -> list[Call] | None:
    places, calls = _calls_of(function, file), list[Call]()
    for section, offset in places or ():
        start = max(offset - _BEFORE_A_CALL, calls[-1].address + 5 - section.address if calls else 0, 0)
        found = _LOADS_AN_ADDRESS.finditer(bytes(file.content(section)[start:offset]))
        calls.append(
            Call(section.address + offset, [_address_in(each, section.address + start) for each in found][::-1])
        )
    return None if places is None else calls


def callers_that_pass_null(function: str, file: elf.ElfFile) -> list[str]:
    """As the first and the sixth argument. A caller without a symbol has an empty name."""
    addresses = []
    for section, offset in _calls_of(function, file) or ():
        code = bytes(file.content(section)[max(offset - _BEFORE_A_CALL, 0) : offset])
        if _CLEARS_THE_FIRST.search(code) and _CLEARS_THE_SIXTH.search(code):
            addresses.append(section.address + offset)
    symbols = (
        [symbol for symbol in file.symbol_table(elf.SHT_SYMTAB) if symbol.type == elf.STT_FUNC] if addresses else []
    )
    return [next((each.name for each in symbols if 0 <= at - each.value < each.size), "") for at in addresses]


def _calls_of(function: str, file: elf.ElfFile) -> list[tuple[ElfSection, int]] | None:
    """Each with its offset in its section, in the order of their addresses."""
    if file.machine != "x86_64":
        return None
    code = [section for section in file.sections if section.flags & elf.SHF_EXECINSTR]
    slots = {slot for index, _ in file.symbols_named(function, elf.SHT_DYNSYM) for slot in _slots_of(index, file)}
    entries = {value for _, value in file.symbols_named(function, elf.SHT_SYMTAB) if value}
    for section in (section for section in code if section.name.startswith(".plt")):
        for jump in (jump for slot in slots for jump in _references(rb"\xff\x25", slot, section, file)):
            entries.add(section.address + jump - jump % (8 if jump % 8 == 0 else 16))
    if not slots and not entries:
        return None
    wanted = [(rb"\xe8", entry) for entry in entries] + [(rb"\xff\x15", slot) for slot in slots]
    calls = [(section, at) for section in code for how in wanted for at in _references(*how, section, file)]
    return sorted(calls, key=lambda call: call[0].address + call[1])


def _slots_of(symbol: int, file: elf.ElfFile) -> list[int]:
    """Return the addresses in the global offset table where the loader puts a function's address."""
    return [
        address
        for address, relocation_type, index, _ in file.dynamic_relocations()
        if index == symbol and relocation_type in _SLOT_RELOCATIONS
    ]


def _references(opcode: bytes, target: int, section: ElfSection, file: elf.ElfFile) -> list[int]:
    """Within a window the distance's upper half has one of two values, and a search for those is quick."""
    content, length, found = file.content(section), opcode.count(b"\\"), []
    for start in range(0, len(content), _WINDOW):
        distance = target - section.address - start - length - 4
        halves = {re.escape(pack("<H", (distance - at) >> 16 & 0xFFFF)) for at in (0, _WINDOW - 1)}
        candidates = re.compile(b"%s(?=..(?:%s))" % (opcode, b"|".join(halves)), re.S)
        for match in candidates.finditer(content, start, start + _WINDOW + length + 3):
            given = int.from_bytes(content[match.end() : match.end() + 4], "little", signed=True)
            if section.address + match.end() + 4 + given == target:
                found.append(match.start())
    return found


def _address_in(instruction: re.Match[bytes], start: int) -> int:
    if instruction[1] is None:
        return int.from_bytes(instruction[2], "little")
    return start + instruction.end(1) + int.from_bytes(instruction[1], "little", signed=True)


def _name_at(address: int, constants: list[ElfSection], file: elf.ElfFile) -> str:
    for section in constants:
        if 0 <= address - section.address < section.size:
            return _name_in(file.content(section), address - section.address)
    return ""


def _name_in(content: memoryview, offset: int) -> str:
    found = _NAME.match(content, offset) if 0 <= offset < len(content) else None
    return decode(found[1]) if found else ""


def _in_an_object(function: str, file: elf.ElfFile) -> list[str]:
    symbols, names = file.symbol_table() if file.may_name(encode(function)) else [], []
    for section in (section for section in file.sections if symbols and section.flags & elf.SHF_EXECINSTR):
        name = ""
        for _, kind, index, addend in sorted(file.relocations(section)):
            symbol = symbols[index] if index < len(symbols) else symbols[0]
            if symbol.name == function:
                names.append(name)
                name = ""
            elif symbol.section > 0 and (home := file.section_at(symbol.section)).name.startswith(".rodata"):
                counts_from_the_end = file.machine == "x86_64" and kind == _RELATIVE_RELOCATION
                name = _name_in(file.content(home), symbol.value + addend + 4 * counts_from_the_end) or name
    return names
