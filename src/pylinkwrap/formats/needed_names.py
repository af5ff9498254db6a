"""This module finds where an ELF library names the libraries that it needs, so they can be renamed at load time.

    dynamic entry   i64 tag, u64 offset of the name in the strings
    version need    u16 version, u16 count, u32 offset of the name, u32 offset of its versions, u32 offset of the next

New names go where the library's own name is, which is made long for that.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import c_string, unpack
from pylinkwrap.record import Record

ROOM = "room for the names of renamed libraries".ljust(511, ".")
_ENTRY = Struct("<qQ")
_VERSION_NEED = Struct("<4xI4xI")
_SHT_DYNAMIC = 6
_SHT_VERSION_NEEDS = 0x6FFFFFFE


class NeededName(Record):
    """The places that refer to one needed library. All numbers are offsets in the file."""

    name: str
    in_entry: int  # the field of the DT_NEEDED entry that points to the name
    in_version_need: int  # the same field of the version need; 0 if the library has none
    strings: int  # the dynamic string table
    room: int  # the soname, which new names overwrite


def needed_names(file: elf.ElfFile) -> list[NeededName]:
    """Return the places of each needed library's name, or none if the file's soname is not `ROOM`."""
    if file.dynamic_strings(elf.DT_SONAME) != [ROOM]:
        return []
    dynamic = next(section for section in file.sections if section.type == _SHT_DYNAMIC)
    strings = file.section_at(dynamic.link)

    version_needs = {}
    for section in file.sections:
        if section.type != _SHT_VERSION_NEEDS:
            continue
        at = section.offset
        for _ in range(section.info):
            name_offset, step = unpack(_VERSION_NEED, file.view, at, "a version need")
            version_needs[c_string(file.content(strings), name_offset)] = at + 4
            at += step

    room = strings.offset + file.dynamic_values(elf.DT_SONAME)[0]
    needed = []
    for number, (tag, value) in enumerate(_ENTRY.iter_unpack(file.content(dynamic))):
        if tag == elf.DT_NEEDED:
            name = c_string(file.content(strings), value)
            in_entry = dynamic.offset + number * _ENTRY.size + 8
            needed.append(NeededName(name, in_entry, version_needs.get(name, 0), strings.offset, room))
    return needed
