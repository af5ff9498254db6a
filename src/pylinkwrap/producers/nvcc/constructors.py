"""Gives a name to the constructor of each of nvcc's relocatable objects, for modules that share device code.

An image can be registered only after the constructors of all its objects have run. A library's own start-up code may
launch a kernel before the loader has reached the program's constructors. So `shared_registration.c` runs them all
first, and for that it needs a symbol for each.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import elf, elf_symbols, fatbin
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.elf_edit import Marker, with_markers
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc.objects import FUNCTION_PREFIX

_CONSTRUCTOR_PREFIX = "__pylinkwrap_constructor"


def constructor_for(registration_function: str) -> str:
    """Return the name that we give to the constructor which calls this registration function."""
    return _CONSTRUCTOR_PREFIX + registration_function.removeprefix(FUNCTION_PREFIX)


def with_constructors_named(link: Link) -> Link:
    """Return the link with copies of nvcc's relocatable objects in which each constructor has a symbol."""
    contents = {}
    for host_object in link.inputs.objects:
        if "nvcc" in host_object.producers and (content := named_copy_of(host_object.id)):
            contents[host_object.id] = content
    return link.with_objects_replaced(contents) if contents else link


def named_copy_of(object_id: ObjectId) -> bytes | None:
    """Return the object with a symbol for each constructor, or None if it has no relocatable code."""
    file = reader_of(object_id.byte_range.view())
    if not isinstance(file, elf.ElfFile) or not file.mentions(fatbin.RELOCATABLE_SECTION.encode()):
        return None
    try:
        markers = _constructors_in(file)
        return with_markers(file, markers) if markers else None
    except FormatError as error:
        raise InputError(f"{object_id.label}: {error}") from None


def _constructors_in(file: elf.ElfFile) -> list[Marker]:
    """Find each constructor by its call of a registration function, since `strip` removes its own symbol."""
    symbols = file.symbol_table()
    functions = {index for index, symbol in enumerate(symbols) if symbol.name.startswith(FUNCTION_PREFIX)}
    markers = {}
    for section in file.code_that_refers_to(functions):
        starts = _constructor_offsets(file, section, symbols)
        for offset, _, index, _ in file.relocations(section):
            earlier = [start for start in starts if start <= offset] if index in functions else []
            if earlier:
                name = constructor_for(symbols[index].name)
                markers[name] = Marker(name, section.number, max(earlier))
    return list(markers.values())


def _constructor_offsets(file: elf.ElfFile, code: ElfSection, symbols: list[elf_symbols.ElfSymbol]) -> list[int]:
    """Return the offsets in a section of the functions that the object's `.init_array` lists."""
    offsets = []
    for table in file.sections_mentioning(b".init_array"):
        for _, _, index, addend in file.relocations(table):
            if index < len(symbols) and symbols[index].section == code.number:
                offsets.append(symbols[index].value + addend)
    return offsets
