"""Defines `Registration`, the result of the phase that writes our registration objects."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.image import Image
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.selection import Selection
from pylinkwrap.record import Record


class Registration(Record):
    """The objects that we add to the host link to register the images, and what they were made from."""

    selection: Selection
    imported: ImportedCode
    entries: list[Entry]  # those that it registers
    shares_code: bool = False  # it agrees with other modules at load time on which image to use
    is_deferred: bool = False  # a library leaves an image to its program, because the code has undefined symbols
    objects: tuple[str, ...] = ()  # the data object is last
    runtimes: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    options: tuple[str, ...] = ()  # the linker options that its objects need
    # The name and size of each section that is too large to lie between the host's code and its data.
    large_sections: tuple[tuple[str, int], ...] = ()
