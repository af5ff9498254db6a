"""Unix archives: `.a`, `.rlib` and Windows `.lib`.

    "!<arch>\\n" or "!<thin>\\n", then members, each 2-aligned:
    16 B name, 32 B date, owner and mode, 10 B decimal size, "`\\n", content

Names: "NAME/"; "/N" for the string at offset N of the member "//"; BSD's "#1/N" for a name in the
first N bytes of the content. Other names that start with "/" are symbol indexes.
A thin archive stores no content: names are paths from its folder, and "/N:M" is the member at
offset M of the archive with that path.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import cut, decode
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

HEADER_SIZE = 60


class Member(Record):
    name: str
    offset: int  # of the content; in a thin archive, of the header in the nested archive, else 0
    size: int


def is_thin(view: memoryview) -> bool:
    return bytes(view[:8]) == b"!<thin>\n"


def read_members(view: memoryview) -> Iterator[Member]:
    thin, long_names, offset = is_thin(view), b"", 8
    while offset + HEADER_SIZE <= len(view):
        header = bytes(view[offset : offset + HEADER_SIZE])
        name, digits = header[:16].rstrip(), header[48:58].strip()
        if header[58:] != b"`\n" or not digits.isdigit():
            raise FormatError(f"the member header at offset {offset} is damaged")
        start, size = offset + HEADER_SIZE, int(digits)
        special = name.startswith(b"/") and not name[1:2].isdigit()
        stored = size if special or not thin else 0
        if start + stored > len(view):
            raise FormatError(f"the member at offset {offset} is cut short")
        offset = start + stored + stored % 2
        if special:
            if name == b"//":
                long_names = bytes(view[start : start + size])
            continue
        origin = b"0"
        if name.startswith(b"/"):
            at, _, nested = name[1:].rstrip(b"/ ").partition(b":")
            name, origin = _long_name(long_names, _number(at)), nested or origin
        elif name.startswith(b"#1/") and name != b"#1/":
            length = _number(name[3:])
            name = bytes(cut(view[start : start + size], 0, length, "a member's name")).rstrip(b"\0")
            start, size = start + length, size - length
        else:
            name = name.removesuffix(b"/")
        yield Member(decode(name), _number(origin) if thin else start, size)


def _number(digits: bytes) -> int:
    if not digits.isdigit():
        raise FormatError("a member's name is damaged")
    return int(digits)


def _long_name(table: bytes, start: int) -> bytes:
    end = table.find(b"\0" if table.rstrip(b"\n").endswith(b"\0") else b"/\n", start)
    if end < 0 or b"\0" in table[start:end]:
        raise FormatError(f"there is no long member name at offset {start}")
    return table[start:end]
