"""Defines `HostCode`, which finds the calls that host code makes to a runtime, and reads their arguments.

`object_calls.py` implements it for objects, where relocations tell. `x86_calls.py` implements it for programs and
libraries, where only the machine code is left.
"""

from __future__ import annotations

from pylinkwrap.formats.binary import decode, pattern
from pylinkwrap.record import Record

_SYMBOL_NAME = rb"([A-Za-z_$](?:[\w$.]|[\xc2-\xf4][\x80-\xbf]{1,3})*)\0"


class Signature(Record):
    """The positions, from 0, of the arguments that we read from the calls of one function."""

    name: int | None = None  # a pointer to the name of a device symbol
    size: int | None = None  # the size of the variable that the second argument points to
    wrapper: int | None = None  # a pointer to a fat binary's wrapper
    is_size_of_host: bool = True  # otherwise `size` is the device's, and only the variable's symbol tells the host's


class Call(Record):
    """One call in the host code. An argument is None if the function has none such, or if we cannot be sure of it."""

    function: str
    address: int
    name: str | None = None
    size: int | None = None
    fat_binary: int | None = None  # the offset, in its section, of the fat binary that the wrapper points to


class HostCode:
    """The host code of one object, program or library."""

    def calls_to(self, signatures: dict[str, Signature]) -> list[Call]:
        """Return the calls to these functions, in the order of their addresses."""
        raise NotImplementedError

    def knows(self, function: str) -> bool:
        """Tell whether the file has a symbol for this function, without which we cannot find the calls to it."""
        raise NotImplementedError


def symbol_name_at(content: memoryview, offset: int) -> str | None:
    """Return the string at `offset` if it looks like a symbol's name in UTF-8. Otherwise return None."""
    match = pattern(_SYMBOL_NAME).match(content, offset) if 0 <= offset < len(content) else None
    return decode(match[1]) if match else None
