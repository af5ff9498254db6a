"""Finds the calls that an x86-64 program or library makes to a runtime, by reading its machine code.

A search for opcodes finds the calls, because decoding a whole library would take minutes:

    call    E8 or E9 rel32, to the function or its stub; FF 15 or FF 25 rel32, through the loader's slot for it
    stub    FF 25 rel32 in a .plt section, after at most 10 bytes of other instructions

Capstone then decodes the instructions before each call, and we follow the constants that they put into registers. An
argument that is no such constant stays unknown. Only `verify` and `inspect` use this module. A link has the objects.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Container, Iterator
from functools import cached_property

import capstone

from pylinkwrap.formats import elf_sections, elf_symbols
from pylinkwrap.formats.code_addresses import IMMEDIATE_LOAD, RIP_RELATIVE_LOAD
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_references import absolute_pointers, relocated_pointers
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.elf_symbols import ElfSymbol
from pylinkwrap.formats.host_calls import Call, HostCode, Signature, symbol_name_at
from pylinkwrap.formats.object_file import POINTER_IN_WRAPPER, WRAPPER_MAGIC_NUMBERS, WRAPPER_MARKER

# Each pattern ends where a rel32 begins.
_CALL = re.compile(rb"[\xe8\xe9]|\xff[\x15\x25]")
_JUMP_THROUGH_SLOT = re.compile(rb"\xff\x25")
_REFERENCE = re.compile(_CALL.pattern + b"|" + RIP_RELATIVE_LOAD)
_FINDING_THE_GOT = re.compile(rb"\x49\xbb....\0\0\0\0[\x4c\x4d]\x01[\xd8-\xdf]", re.DOTALL)  # movabs to r11, then add
_SLOT_RELOCATIONS = (6, 7)  # R_X86_64_GLOB_DAT and R_X86_64_JUMP_SLOT
_ARGUMENT_REGISTERS = ("di", "si", "dx", "cx", "r8", "r9")
_REGISTER = re.compile(r"(r\d+)[dwb]?|[re]?([abcd]x|[sd]i|[sb]p)l?|([abcd])[lh]")
_RIP_RELATIVE = re.compile(r"\[rip(?: ([+-]) (\w+))?\]")
_LONGEST_SETUP = 192  # the bytes in which a call's arguments are set up, with room for instrumentation
_LONGEST_INSTRUCTION = 15


class X86Code(HostCode):
    """The host code of a program or shared library for x86-64."""

    def __init__(self, file: ElfFile) -> None:
        self._file = file
        self._code = [section for section in file.sections if section.flags & elf_sections.SHF_EXECINSTR]
        self._constants = [section for section in file.sections if section.name.startswith((".rodata", ".lrodata"))]
        self._decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)

    def knows(self, function: str) -> bool:
        return any(
            self._file.symbols_named(function, table) for table in (elf_sections.SHT_DYNSYM, elf_sections.SHT_SYMTAB)
        )

    def calls_to(self, signatures: dict[str, Signature]) -> list[Call]:
        calls = []
        for function, address, arguments in self.calls_with_arguments(list(signatures)):
            signature = signatures[function]
            call = Call(function, address)
            if signature.name is not None:
                call = call._replace(name=self._name_at(arguments[signature.name]))
            if signature.size is not None and signature.is_size_of_host:
                call = call._replace(size=arguments[signature.size])
            elif signature.size is not None:
                call = call._replace(size=self._variable_sizes.get(arguments[1] or 0))
            if signature.wrapper is not None:
                call = call._replace(fat_binary=self.wrappers.get(arguments[signature.wrapper] or 0))
            calls.append(call)
        return calls

    def calls_with_arguments(self, functions: list[str]) -> Iterator[tuple[str, int, list[int | None]]]:
        """Yield the function, the address and the first six arguments of each call to one of these functions."""
        entry_points = self._entry_points(functions)
        if not entry_points:
            return
        for section in self._code:
            if section.name.startswith(".plt"):
                continue
            previous_end = 0
            for start, end, target in self._references(_CALL, section, entry_points):
                registers = self._registers_before(section, start, previous_end)
                arguments = [registers.get(register) for register in _ARGUMENT_REGISTERS]
                yield entry_points[target], section.address + start, arguments
                previous_end = end

    def users_of(self, functions: list[str]) -> dict[str, set[str]]:
        """Map each of these functions to the functions that call it or take its address.

        A pointer in the file's data counts as the user "a table".
        """
        entry_points = self._entry_points(functions)
        users: dict[str, set[str]] = {function: set() for function in functions}
        for section in self._code:
            if section.name.startswith(".plt"):
                continue
            for start, _, target in self._references(_REFERENCE, section, entry_points):
                users[entry_points[target]].add(self.function_at(section.address + start))
            if self._file.type == elf_sections.ET_EXEC:
                for load in IMMEDIATE_LOAD.finditer(self._file.content(section)):
                    if function := entry_points.get(int.from_bytes(load[1], "little")):
                        users[function].add(self.function_at(section.address + load.start()))

        slots = [section for section in self._file.sections if section.name.startswith(".got")]
        pointers = list(relocated_pointers(self._file, entry_points))
        if self._file.type == elf_sections.ET_EXEC:
            pointers += absolute_pointers(self._file, set(entry_points))
        for pointer in pointers:
            if not _section_holding(pointer.address, slots):
                users[entry_points[pointer.target]].add("a table")
        return users

    def function_at(self, address: int) -> str:
        """Return the symbol of the function that holds this address, or "" if the file has none for it."""
        position = bisect(self._functions, address, key=lambda symbol: symbol.value) - 1
        if position >= 0 and address < self._functions[position].value + self._functions[position].size:
            return self._functions[position].name
        return ""

    @property
    def has_symbols(self) -> bool:
        """Tell whether the file has a symbol table with its functions."""
        return bool(self._functions)

    def wrappers_of(self, runtime: bytes) -> list[int]:
        """Return the addresses of the fat binary wrappers whose section's name starts with this, such as `hip`."""
        sections = self._file.sections_mentioning(runtime + WRAPPER_MARKER)
        return [address for address in self.wrappers if _section_holding(address, sections)]

    @cached_property
    def _functions(self) -> list[ElfSymbol]:
        """Return the functions of the symbol table, in the order of their addresses."""
        symbols = self._file.symbol_table(elf_sections.SHT_SYMTAB)
        functions = [symbol for symbol in symbols if symbol.type == elf_symbols.STT_FUNC and symbol.size]
        return sorted(functions, key=lambda symbol: symbol.value)

    @cached_property
    def _slots_of_own_symbols(self) -> dict[int, int]:
        """Map each slot of the GOT that is for a symbol of this file to that symbol's address.

        A library finds the variables that it exports through such slots.
        """
        slots = {}
        for address, relocation_type, symbol, _ in self._file.dynamic_relocations():
            if relocation_type in _SLOT_RELOCATIONS and (value := self._file.dynamic_symbol_value(symbol)):
                slots[address] = value
        return slots

    @cached_property
    def _variable_sizes(self) -> dict[int, int]:
        """Map the address of each variable that has a symbol to its size."""
        if self._file.pads_variables():
            return {}
        symbols = self._file.symbol_table(elf_sections.SHT_SYMTAB) or self._file.symbol_table(elf_sections.SHT_DYNSYM)
        return {
            symbol.value: symbol.size for symbol in symbols if symbol.type == elf_symbols.STT_OBJECT and symbol.size
        }

    @property
    def has_large_code_model(self) -> bool:
        """Tell whether some code finds addresses as -mcmodel=large does, which hides them from `users_of`."""
        return any(_FINDING_THE_GOT.search(self._file.content(section)) for section in self._code)

    @cached_property
    def wrappers(self) -> dict[int, int]:
        """Map the address of each fat binary wrapper to the offset of its fat binary in that one's section."""
        pointers = {}
        for section in self._file.sections_mentioning(WRAPPER_MARKER):
            content = self._file.content(section)
            for at in range(0, len(content) - POINTER_IN_WRAPPER, 8):  # a sanitizer pads the wrappers
                if bytes(content[at : at + 4]) in WRAPPER_MAGIC_NUMBERS:
                    stored = content[at + POINTER_IN_WRAPPER : at + POINTER_IN_WRAPPER + 8]
                    pointers[section.address + at] = int.from_bytes(stored, "little")
        for address, _, symbol, addend in self._file.dynamic_relocations():
            if address - POINTER_IN_WRAPPER in pointers:
                symbol_value = self._file.dynamic_symbol_value(symbol) if symbol else 0
                pointers[address - POINTER_IN_WRAPPER] = symbol_value + addend

        sections = self._file.sections_mentioning(b"_fatbin")
        offsets = {}
        for wrapper, pointer in pointers.items():
            if home := _section_holding(pointer, sections):
                offsets[wrapper] = pointer - home.address
        return offsets

    def _entry_points(self, functions: list[str]) -> dict[int, str]:
        """Map each address that leads to one of these functions to its name: its own, a slot's or a stub's."""
        addresses = {}
        imported = {}
        for function in functions:
            for _, address in self._file.symbols_named(function, elf_sections.SHT_SYMTAB):
                addresses[address] = function
            for index, address in self._file.symbols_named(function, elf_sections.SHT_DYNSYM):
                addresses[address] = function
                imported[index] = function
        addresses.pop(0, None)  # the value of an undefined symbol

        slots = {}
        if imported:
            for address, relocation_type, index, _ in self._file.dynamic_relocations():
                if index in imported and relocation_type in _SLOT_RELOCATIONS:
                    slots[address] = imported[index]
        for section in self._code:
            if section.name.startswith(".plt"):
                for jump, _, slot in self._references(_JUMP_THROUGH_SLOT, section, slots):
                    stub_size = 8 if jump % 8 == 0 else 16
                    addresses[section.address + jump - jump % stub_size] = slots[slot]
        return addresses | slots

    def _references(
        self, opcodes: re.Pattern[bytes], section: ElfSection, targets: Container[int]
    ) -> Iterator[tuple[int, int, int]]:
        """Yield the start, the end and the target of each instruction whose rel32 leads to one of `targets`."""
        content = self._file.content(section)
        for opcode in opcodes.finditer(content):
            end = opcode.end() + 4
            target = section.address + end + int.from_bytes(content[end - 4 : end], "little", signed=True)
            if target in targets:
                yield opcode.start(), end, target

    def _registers_before(self, section: ElfSection, call: int, previous_end: int) -> dict[str, int]:
        """Return the registers that hold a known constant at the call with this offset.

        An instruction is known to start at `previous_end`. If that is too far back, decoding starts in the middle of
        the code. x86 falls into step within a few instructions, which shows in that the last one ends at the call.
        """
        first = max(call - _LONGEST_SETUP, previous_end)
        for start in range(first, min(first + _LONGEST_INSTRUCTION, call)):
            code = bytes(self._file.content(section)[start:call])
            instructions = list(self._decoder.disasm_lite(code, section.address + start))
            if sum(size for _, size, _, _ in instructions) == len(code):
                return _constants_after(instructions, self._slots_of_own_symbols)
        return {}

    def _name_at(self, address: int | None) -> str | None:
        """Return the name that is at this address among the constants, or None."""
        section = _section_holding(address, self._constants) if address else None
        if section is None or address is None:
            return None
        return symbol_name_at(self._file.content(section), address - section.address)


def _section_holding(address: int, sections: list[ElfSection]) -> ElfSection | None:
    """Return the one of these sections that holds the address, or None."""
    return next((section for section in sections if 0 <= address - section.address < section.size), None)


def _constants_after(instructions: list[tuple[int, int, str, str]], slots: dict[int, int]) -> dict[str, int]:
    """Return the registers that hold a known constant after these instructions, and after the last jump among them.

    `slots` has the values of the GOT's slots, by their addresses.
    """
    registers: dict[str, int] = {}
    pushed = None
    for address, size, mnemonic, operands in instructions:
        destination, _, source = operands.partition(", ")
        if mnemonic.startswith(("j", "call", "ret", "bnd", "notrack")):
            registers.clear()
        elif mnemonic == "push":
            pushed = _value_of(destination, registers)
            continue
        elif (register := _register_named(destination)) and mnemonic not in ("cmp", "test"):
            value = pushed
            if mnemonic != "pop":
                value = _result_of(mnemonic, destination, source, address + size, registers, slots)
            registers.pop(register, None)
            if value is not None and destination.startswith(("r", "e")) and not destination.endswith(("b", "w")):
                registers[register] = value
        pushed = None
    return registers


def _result_of(
    mnemonic: str, destination: str, source: str, end: int, registers: dict[str, int], slots: dict[int, int]
) -> int | None:
    """Return the constant that an instruction, which ends at `end`, writes to a register. None if it is no constant."""
    if mnemonic == "mov" and (relative := _RIP_RELATIVE.fullmatch(source.removeprefix("qword ptr "))):
        return slots.get(_address_of(relative, end))
    if mnemonic in ("mov", "movabs"):
        return _value_of(source, registers)
    if mnemonic == "xor" and source == destination:
        return 0
    if mnemonic == "lea" and (relative := _RIP_RELATIVE.fullmatch(source)):
        return _address_of(relative, end)
    return None


def _address_of(relative: re.Match[str], end: int) -> int:
    """Return the address that a rip-relative operand names, in an instruction that ends at `end`."""
    return end + int(f"{relative[1]}{relative[2]}", 0) if relative[1] else end


def _value_of(operand: str, registers: dict[str, int]) -> int | None:
    """Return the value of a number or of a register, or None if it is not known."""
    if operand[:1].isdigit():
        return int(operand, 0)
    return registers.get(_register_named(operand) or "")


def _register_named(operand: str) -> str | None:
    """Return one name for all widths of a general register, such as `dx` for `rdx`. None for any other operand."""
    match = _REGISTER.fullmatch(operand)
    if not match:
        return None
    return match[1] or match[2] or f"{match[3]}x"
