"""This module reads and writes lists of device symbols.

`.pylinkwrap.names` lists the functions and variables that a shared library has for the CPU device too. Version 1 is:

    "PYLWDEF\\0", u32 version, u32 size of the names, then the names, each ended by NUL

Only those from bitcode are listed, since LTO may leave no trace of them in the image.
A `-r` object has such a list too, of all that its device code defines for any target.
`.pylinkwrap.dropped` lists in the same way the kernels that --gc-kernels has dropped.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import cut, decode, encode, unpack
from pylinkwrap.formats.offload import skip_zeros

SECTION = ".pylinkwrap.names"
DROPPED_SECTION = ".pylinkwrap.dropped"
_MAGIC = b"PYLWDEF\0"
_VERSION = 1
_HEADER = Struct("<8sII")


def write_names(names: set[str]) -> bytes:
    """Return the bytes of one list of these names."""
    content = b"".join(encode(name) + b"\0" for name in sorted(names))
    return _HEADER.pack(_MAGIC, _VERSION, len(content)) + content


def read_names(section: memoryview) -> set[str]:
    """Return the names in all lists of a section. Each `-r` object that went into the file has added a list."""
    names: set[str] = set()
    start = 0
    while start < len(section):
        magic, version, size = unpack(_HEADER, section, start, "the list of device symbols")
        if (magic, version) != (_MAGIC, _VERSION):
            raise FormatError("the list of device symbols is damaged, or a newer pylinkwrap wrote it")
        names.update(decode(cut(section, start + _HEADER.size, size, "the list of device symbols")).split("\0"))
        start = skip_zeros(section, start + _HEADER.size + size)
    return names - {""}
