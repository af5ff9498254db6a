"""Reads the records by which the linker wrappers of LLVM and Intel give an image to OpenMP's runtime.

    __tgt_device_image   ptr start of the image, ptr end of the image, ptr first entry, ptr end of the entries

A stripped file has no symbol for such a record, so we recognise the record by its first two pointers.
"""

from __future__ import annotations

from struct import iter_unpack

from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.formats.offload import read_offload_binaries

_POINTER_SIZE = 8


def images_registered_without_entries(file: ElfFile) -> list[memoryview]:
    """Return the images of a linked file whose record has an empty table of entries."""
    images: dict[tuple[int, int], memoryview] = {}
    for section in file.sections:
        if section.name == OFFLOAD_SECTION:
            for stored in read_offload_binaries(file.content(section)):
                if stored.offset is not None:  # no record can point into a compressed one
                    start = section.address + stored.offset
                    images[start, start + len(stored.content)] = stored.content
    if not images:
        return []

    pointers = _constant_pointers(file)
    without_entries = []
    for address, start in pointers.items():
        image = images.get((start, pointers.get(address + _POINTER_SIZE, 0)))
        if image is not None:
            first_entry = pointers.get(address + 2 * _POINTER_SIZE)
            end_of_entries = pointers.get(address + 3 * _POINTER_SIZE)
            if first_entry and first_entry == end_of_entries:
                without_entries.append(image)
    return without_entries


def _constant_pointers(file: ElfFile) -> dict[int, int]:
    """Map the address of each word in the relocated constants to the value that the word has once it is loaded."""
    pointers = {}
    for section in file.sections:
        if section.name == ".data.rel.ro":
            content = file.content(section)
            whole_words = content[: len(content) - len(content) % _POINTER_SIZE]
            for index, (value,) in enumerate(iter_unpack("<Q", whole_words)):
                pointers[section.address + index * _POINTER_SIZE] = value

    for address, _, symbol, addend in file.dynamic_relocations():
        if address in pointers:
            pointers[address] = addend
            if symbol:
                pointers[address] += file.dynamic_symbol_value(symbol)
    return pointers
