"""Unix archives: `.a`, `.rlib` and Windows `.lib`.

    "!<arch>\\n" or "!<thin>\\n", then members, each 2-aligned:
    16 B name, 32 B date, owner and mode, 10 B decimal size, "`\\n", content

Names: "NAME/"; "/N" for the string at offset N of the member "//"; BSD's "#1/N" for a name in the
first N bytes of the content. Other names that start with "/" are symbol indexes.
A thin archive stores no content: names are paths from its folder, and "/N:M" is the member at
offset M of the archive with that path.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import ENCODING, cut
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_HEADER = Struct("16s32x10s2s")
MAX_NAME = 1 << 13


class Member(Record):
    name: str
    offset: int  # of the content; meaningless in a thin archive
    size: int


def is_thin(view: memoryview) -> bool:
    return bytes(view[:8]) == b"!<thin>\n"


def read_members(view: memoryview) -> Iterator[Member]:
    thin, long_names, ending, offset, end = is_thin(view), b"", b"/\n", 8, len(view)
    while offset + _HEADER.size <= end:
        name, digits, mark = _HEADER.unpack_from(view, offset)
        name, digits = name.rstrip(), digits.strip()
        if mark != b"`\n" or not digits.isdigit():
            raise FormatError(f"the member header at offset {offset} is damaged")
        start, size = offset + _HEADER.size, int(digits)
        is_indirect = name[:1] == b"/"
        is_special = is_indirect and not name[1:2].isdigit()
        stored = size if is_special or not thin else 0
        if start + stored > end:
            raise FormatError(f"the member at offset {offset} is cut short")
        offset = start + stored + stored % 2
        if is_special:
            if name == b"//":
                long_names = bytes(view[start : start + size])
                ending = b"/\n" if b"/\n" in long_names else b"\0"  # Microsoft's names end in NUL
            continue
        if is_indirect:
            at = _number(name[1:].rstrip(b"/ ").partition(b":")[0])
            stop = long_names.find(ending, at, at + MAX_NAME)
            if stop < 0:
                raise FormatError(f"there is no long member name at offset {at}")
            name = long_names[at:stop]
        elif name[:3] == b"#1/" and name != b"#1/":
            length = _number(name[3:])
            name = bytes(cut(view[start : start + size], 0, length, "a member's name")).rstrip(b"\0")
            start, size = start + length, size - length
        else:
            name = name.removesuffix(b"/")
        yield Member._make((name.partition(b"\0")[0].decode(ENCODING, "surrogateescape"), start, size))


def indexed_symbols(view: memoryview) -> list[bytes] | None:
    """The names in a GNU index (big-endian u32 count, as many offsets, the names); None if there is none."""
    if bytes(view[:2]) != b"!<" or len(view) < 8 + _HEADER.size:
        return None
    name, digits, _ = _HEADER.unpack_from(view, 8)
    if name.rstrip() != b"/" or not digits.strip().isdigit():
        return None
    index = cut(view, 8 + _HEADER.size, int(digits), "the archive's index")
    return bytes(index[4 + 4 * int.from_bytes(index[:4], "big") :]).split(b"\0")


def _number(digits: bytes) -> int:
    if not digits.isdigit():
        raise FormatError("a member's name is damaged")
    return int(digits)
