"""Finds the calls that an ELF or COFF object makes to a runtime, from its relocations alone.

The code that sets up a call's arguments comes right before the call. So the string that the code has referred to last
is the name that it passes. No instruction is decoded, and so this works for any host machine.
"""

from __future__ import annotations

from pylinkwrap.formats import elf_sections, elf_symbols
from pylinkwrap.formats.binary import encode
from pylinkwrap.formats.coff import CoffFile
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_relocations import X86_RELATIVE_TYPES
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.elf_symbols import ElfSymbol
from pylinkwrap.formats.host_calls import Call, HostCode, Signature, symbol_name_at
from pylinkwrap.formats.object_file import WRAPPER_MARKER, ObjectFile

_SECTION_SPACING = 1 << 40  # an object has no addresses, so we give each section a range of its own
_POINTER_IN_WRAPPER = 8
_STRING_SECTIONS = (".rodata", ".lrodata")
_RUNTIME_HANDLES = ("__hip_gpubin_handle", "__cudaFatCubinHandle", "__ref")
_LITERALS = (".L", "__unnamed", "___asan_gen_")  # how compilers name a constant that the source does not name


def host_code_of(reader: ObjectFile) -> HostCode | None:
    """Return the host code of an object, or None if it is bitcode and so has no relocations."""
    if isinstance(reader, ElfFile):
        return ElfObjectCode(reader)
    if isinstance(reader, CoffFile):
        return CoffObjectCode(reader)
    return None


class ElfObjectCode(HostCode):
    """The host code of an ELF object."""

    def __init__(self, file: ElfFile) -> None:
        self._file = file
        self._is_x86 = file.machine == "x86_64"
        self._variables: dict[tuple[int, int], ElfSymbol] | None = None

    def knows(self, function: str) -> bool:
        return self._file.may_name(encode(function))

    def calls_to(self, signatures: dict[str, Signature]) -> list[Call]:
        functions = self._symbol_indices(list(signatures))
        calls = []
        for section in self._file.code_that_refers_to(set(functions)):
            references: list[tuple[ElfSymbol, int]] = []
            for offset, relocation_type, index, addend in sorted(self._file.relocations(section)):
                if index in functions:
                    call = Call(functions[index], section.number * _SECTION_SPACING + offset)
                    calls.append(self._with_arguments(call, signatures[call.function], references))
                    references = []
                else:
                    is_relative = self._is_x86 and relocation_type in X86_RELATIVE_TYPES
                    symbol = self._file.symbol_at(index)
                    references.append((symbol, symbol.value + addend + (4 if is_relative else 0)))
        return calls

    def functions_that_call(self, callees: list[str]) -> set[str]:
        """Return the names of the object's functions that call one of `callees`."""
        indices = set(self._symbol_indices(callees))
        offsets: dict[int, list[int]] = {}
        for section in self._file.code_that_refers_to(indices):
            relocations = self._file.relocations(section)
            offsets[section.number] = [offset for offset, _, index, _ in relocations if index in indices]
        if not offsets:
            return set()

        callers = set()
        for symbol in self._file.symbol_table():
            if any(0 <= offset - symbol.value < symbol.size for offset in offsets.get(symbol.section, ())):
                callers.add(symbol.name)
        return callers

    def _symbol_indices(self, names: list[str]) -> dict[int, str]:
        """Map the index of each symbol that has one of these names to its name."""
        indices = {}
        for name in names:
            for index, _ in self._file.symbols_named(name, elf_sections.SHT_SYMTAB):
                indices[index] = name
        return indices

    def _with_arguments(self, call: Call, signature: Signature, references: list[tuple[ElfSymbol, int]]) -> Call:
        """Fill in a call's arguments. `references` has each symbol and offset referred to since the previous call."""
        setup = self._since_last_call(references)
        if signature.name is not None:
            call = call._replace(name=self._last_name(setup))
        if signature.size is not None:
            call = call._replace(size=self._size_of_variable(setup))
        if signature.wrapper is not None:
            call = call._replace(fat_binary=self._fat_binary_of(setup))
        return call

    def _since_last_call(self, references: list[tuple[ElfSymbol, int]]) -> list[tuple[ElfSection, int]]:
        """Return the places in the object that the code has referred to since it last called an external function."""
        places: list[tuple[ElfSection, int]] = []
        for symbol, offset in references:
            if symbol.section > 0:
                places.append((self._file.section_at(symbol.section), offset))
            elif symbol.name.startswith(("__cuda", "__hipRegister", "atexit")):
                places = []
        return places

    def _last_name(self, places: list[tuple[ElfSection, int]]) -> str | None:
        """Return the last of the places that holds a name, or None if none does."""
        for section, offset in reversed(places):
            is_string = section.name.startswith(_STRING_SECTIONS) and not self._variable_at(section, offset)
            if is_string and (name := symbol_name_at(self._file.content(section), offset)):
                return name
        return None

    def _variable_at(self, section: ElfSection, offset: int) -> ElfSymbol | None:
        """Return the variable that starts at this place, or None. A string literal is no variable."""
        if ".str" in section.name:
            return None
        if self._variables is None:
            self._variables = {}
            for symbol in self._file.symbol_table():
                if symbol.type == elf_symbols.STT_OBJECT and symbol.size and not symbol.name.startswith(_LITERALS):
                    self._variables[symbol.section, symbol.value] = symbol
        return self._variables.get((section.number, offset))

    def _size_of_variable(self, places: list[tuple[ElfSection, int]]) -> int | None:
        """Return the size of the one host variable among the places, or None if there is not exactly one."""
        if self._file.pads_variables():
            return None
        variables = set()
        for section, offset in places:
            variable = self._variable_at(section, offset)
            if variable and not any(handle in variable.name for handle in _RUNTIME_HANDLES):
                variables.add(variable)
        return variables.pop().size if len(variables) == 1 else None

    def _fat_binary_of(self, places: list[tuple[ElfSection, int]]) -> int | None:
        """Return the offset of the fat binary whose wrapper is among the places, or None if it is not in the object."""
        for section, offset in reversed(places):
            if WRAPPER_MARKER not in encode(section.name):
                continue
            for at, _, index, addend in self._file.relocations(section):
                if at == offset + _POINTER_IN_WRAPPER:
                    fat_binary = self._file.symbol_at(index)
                    return fat_binary.value + addend if fat_binary.section > 0 else None
        return None


class CoffObjectCode(HostCode):
    """The host code of a COFF object. COFF's symbols have no sizes, so only names are read."""

    def __init__(self, file: CoffFile) -> None:
        self._file = file

    def knows(self, function: str) -> bool:
        return self._file.may_name(encode(function))

    def calls_to(self, signatures: dict[str, Signature]) -> list[Call]:
        calls = []
        for number, section in enumerate(self._file.sections):
            if not section.name.startswith(".text"):
                continue
            name: str | None = None
            for offset, symbol, home, place in self._file.code_references(section):
                function = symbol.removeprefix("__imp_")
                if function in signatures:
                    passed = name if signatures[function].name is not None else None
                    calls.append(Call(function, number * _SECTION_SPACING + offset, passed))
                    name = None
                elif home and home.name.startswith(".rdata") and place is not None:
                    name = symbol_name_at(self._file.content(home), place) or name
        return calls
