"""This module reads the kernels' names from NVIDIA's Tile IR, the bytecode that `nvcc -enable-tile` writes.

    header     7F "TileIR" 00, u8 major, u8 minor, u16 tag
    section    u8 id, its top bit set if an alignment follows the size; size; the content, after padding. Id 0 ends.
    strings    section 1: count, padding to 4, u32 offset of each, the bytes
    functions  section 2: count; for each its name's index, type, u8 flags, location, attributes, size and code

Numbers without a stated width are LEB128. A kernel has one attribute if its flags say so, and from version 13.5 on
always. From 13.5 on, every function also has one for its parameters.
"""

from __future__ import annotations

from struct import unpack_from

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import align, cut, decode

_VERSION = slice(8, 10)
_HEADER_SIZE = 12
_STRINGS = 1
_FUNCTIONS = 2
_IS_ALIGNED = 0x80
_IS_KERNEL = 2
_HAS_HINTS = 4

# The tags of the attributes that we can step over.
_INTEGER = 1
_BOOLEAN = 3
_STRING = 5
_ARRAY = 6
_DICTIONARIES = (10, 11)


class _Cursor:
    """A position in some bytes, which moves on as they are read."""

    def __init__(self, view: memoryview, at: int = 0) -> None:
        self.view = view
        self.at = at

    def take(self, size: int) -> memoryview:
        """Read `size` bytes. Raise FormatError if there are fewer."""
        self.at += size
        return cut(self.view, self.at - size, size, "the Tile IR")

    def number(self) -> int:
        """Read one LEB128 number."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value


def kernel_names(module: memoryview) -> list[str]:
    """Return the names of a module's kernels. Raise FormatError if it is damaged, or has something we do not know."""
    sections = _sections(module)
    if _FUNCTIONS not in sections or _STRINGS not in sections:
        return []
    strings = _strings(sections[_STRINGS])
    has_fixed_attributes = tuple(module[_VERSION]) >= (13, 5)

    names = []
    functions = _Cursor(sections[_FUNCTIONS])
    for _ in range(functions.number()):
        name = functions.number()
        functions.number()
        flags = functions.take(1)[0]
        functions.number()
        if flags & (_IS_KERNEL if has_fixed_attributes else _HAS_HINTS):
            _skip_attribute(functions)
        if has_fixed_attributes:
            _skip_attribute(functions)
        functions.take(functions.number())
        if name >= len(strings):
            raise FormatError("a function of the Tile IR has no name")
        if flags & _IS_KERNEL:
            names.append(strings[name])
    return names


def _sections(module: memoryview) -> dict[int, memoryview]:
    """Map the id of each section to its content."""
    sections = {}
    cursor = _Cursor(module, _HEADER_SIZE)
    while section_id := cursor.take(1)[0]:
        size = cursor.number()
        if section_id & _IS_ALIGNED:
            alignment = max(cursor.number(), 1)
            cursor.at = align(cursor.at, alignment)
        sections[section_id & ~_IS_ALIGNED] = cursor.take(size)
    return sections


def _strings(section: memoryview) -> list[str]:
    """Return the strings of the string section."""
    cursor = _Cursor(section)
    count = cursor.number()
    cursor.at = align(cursor.at, 4)
    starts = unpack_from(f"<{count}I", cursor.take(4 * count))
    text = section[cursor.at :]
    return [decode(text[start:end]) for start, end in zip(starts, [*starts[1:], len(text)], strict=False)]


def _skip_attribute(cursor: _Cursor, depth: int = 0) -> None:
    """Move the cursor past one attribute."""
    tag = cursor.number()
    if tag == _INTEGER:
        cursor.number()
        cursor.number()
    elif tag in (_BOOLEAN, _STRING):
        cursor.number()
    elif tag in (_ARRAY, *_DICTIONARIES) and depth < 16:
        for _ in range(cursor.number()):
            if tag != _ARRAY:
                cursor.number()  # the key
            _skip_attribute(cursor, depth + 1)
    else:
        raise FormatError(f"the Tile IR has an attribute of kind {tag}, which pylinkwrap does not know")
