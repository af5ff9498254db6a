"""Where an ELF library names the libraries that it needs, so that the names can be replaced when it is loaded.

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
_ENTRY, _VERSION_NEED = Struct("<qQ"), Struct("<4xI4xI")
_SHT_DYNAMIC, _SHT_VERSION_NEEDS = 6, 0x6FFFFFFE


class NeededName(Record):
    """All are offsets in the file."""

    name: str
    in_entry: int
    in_version_need: int  # 0 if it has none
    strings: int
    room: int


def needed_names(file: elf.ElfFile) -> list[NeededName]:
    """Empty if it has no room."""
    if file.dynamic_strings(elf.DT_SONAME) != [ROOM]:
        return []
    dynamic = next(section for section in file.sections if section.type == _SHT_DYNAMIC)
    strings, versions = file.section_at(dynamic.link), {}
    for section in (section for section in file.sections if section.type == _SHT_VERSION_NEEDS):
        at = section.offset
        for _ in range(section.info):
            name, step = unpack(_VERSION_NEED, file.view, at, "a version need")
            versions[c_string(file.content(strings), name)], at = at + 4, at + step
    room, found = strings.offset + file.dynamic_values(elf.DT_SONAME)[0], []
    for number, (tag, value) in enumerate(_ENTRY.iter_unpack(file.content(dynamic))):
        if tag == elf.DT_NEEDED:
            name, in_entry = c_string(file.content(strings), value), dynamic.offset + number * _ENTRY.size + 8
            found.append(NeededName(name, in_entry, versions.get(name, 0), strings.offset, room))
    return found
