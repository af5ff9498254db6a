"""What the register phase has made, and from what."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.image import Image
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.selection import Selection
from pylinkwrap.record import Record


class Registration(Record):
    selection: Selection
    imported: ImportedCode
    entries: list[Entry]  # those that it binds
    shares_code: bool = False
    objects: tuple[str, ...] = ()  # the data object is last
    runtimes: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    options: tuple[str, ...] = ()  # the linker options that its objects need
    fat_binaries: int = 0
    large_sections: tuple[tuple[str, int], ...] = ()  # with their sizes
