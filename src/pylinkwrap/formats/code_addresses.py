"""This module finds the addresses that the machine code of a linked file computes, without decoding all of that code.

    x86-64    lea or mov with a RIP-relative operand; in a program that is not position-independent, also an immediate
    AArch64   adr; or adrp, which gives a page, followed shortly by an add or a load that gives the rest

A search for opcodes also matches bytes in the middle of other instructions. So a result may be false, and callers use
it only to leave things alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from pylinkwrap.formats import elf_sections
from pylinkwrap.formats.elf import ElfFile

RIP_RELATIVE_LOAD = rb"[\x8b\x8d][\x05\x0d\x15\x1d\x25\x2d\x35\x3d]"  # ends where the rel32 begins
IMMEDIATE_LOAD = re.compile(rb"(?:[\xb8-\xbf]|\xc7[\xc0-\xc7])(?=(....))", re.DOTALL)  # mov $imm32, register
_RIP_RELATIVE = re.compile(RIP_RELATIVE_LOAD)
_ADR_OR_ADRP = re.compile(rb"[\x10\x30\x50\x70\x90\xb0\xd0\xf0]")  # the last byte of the instruction
_PAGE = 4096
_INSTRUCTION_SIZE = 4
_LOOK_AHEAD = 64  # instructions after an adrp


def addresses_in_code(file: ElfFile, wanted: range) -> set[int]:
    """Return those of the wanted addresses that the file's code may compute."""
    addresses: set[int] = set()
    for section in file.sections:
        if not section.flags & elf_sections.SHF_EXECINSTR:
            continue
        code = file.content(section)
        if file.machine == "aarch64":
            addresses.update(_aarch64_addresses(code, section.address, wanted))
        else:
            addresses.update(
                _x86_addresses(code, section.address, wanted, has_immediates=file.type == elf_sections.ET_EXEC)
            )
    return addresses


def _x86_addresses(code: memoryview, start: int, wanted: range, *, has_immediates: bool) -> Iterator[int]:
    for opcode in _RIP_RELATIVE.finditer(code):
        end = opcode.end() + 4
        address = start + end + int.from_bytes(code[end - 4 : end], "little", signed=True)
        if address in wanted:
            yield address
    for load in IMMEDIATE_LOAD.finditer(code) if has_immediates else ():
        if (address := int.from_bytes(load[1], "little")) in wanted:
            yield address


def _aarch64_addresses(code: memoryview, start: int, wanted: range) -> Iterator[int]:
    words = code[: len(code) - len(code) % _INSTRUCTION_SIZE].cast("I")
    last_bytes = bytes(code[_INSTRUCTION_SIZE - 1 :: _INSTRUCTION_SIZE])
    for match in _ADR_OR_ADRP.finditer(last_bytes):
        number = match.start()
        word = words[number]
        here = start + number * _INSTRUCTION_SIZE
        immediate = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
        immediate -= (immediate & 1 << 20) << 1  # it is signed

        if not word >> 31:
            addresses = [here + immediate]
        else:
            page = here - here % _PAGE + immediate * _PAGE
            if not wanted.start - _PAGE < page < wanted.stop:
                continue
            users = words[number + 1 : number + _LOOK_AHEAD]
            addresses = [page + offset for offset in _page_offsets(users, register=word & 31)]
        yield from filter(wanted.__contains__, addresses)


def _page_offsets(words: memoryview, register: int) -> Iterator[int]:
    """Yield the constants that these AArch64 instructions add to a register, in an add or in a load's address."""
    for word in words:
        if word >> 5 & 31 != register:
            continue
        constant = word >> 10 & 0xFFF
        if word >> 22 == 0b1001000100:  # add, with 64 bits
            yield constant
        elif word >> 22 & 0xFF == 0b11100101:  # ldr, whose constant counts in units of the loaded size
            yield constant << (word >> 30)
