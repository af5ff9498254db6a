"""This module reads and edits Unix archives: `.a`, `.rlib` and Windows `.lib`.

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
from pylinkwrap.formats.binary import ENCODING, ByteRange, cut, encode, unpack
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_HEADER = Struct("16s32x10s2s")
_MAGIC_SIZE = 8
_SIZE_FIELD = 48  # the offset of the size in a member's header
MAX_NAME = 1 << 13


class Member(Record):
    """One member of an archive, as its header describes it."""

    name: str
    offset: int  # where the content starts; in a thin archive, where the header ends
    size: int


def is_thin(view: memoryview) -> bool:
    """Tell whether this is a thin archive, which only lists the paths of its members."""
    return bytes(view[:8]) == b"!<thin>\n"


def read_members(view: memoryview) -> Iterator[Member]:
    """Yield the members in order, without the index and the table of long names. Raise FormatError at any damage."""
    thin = is_thin(view)
    long_names = b""
    ending = b"/\n"
    offset = _MAGIC_SIZE
    end = len(view)
    while offset + _HEADER.size <= end:
        name, digits, terminator = _HEADER.unpack_from(view, offset)
        name = name.rstrip()
        digits = digits.strip()
        if terminator != b"`\n" or not digits.isdigit():
            raise FormatError(f"the member header at offset {offset} is damaged")
        start = offset + _HEADER.size
        size = int(digits)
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
            start += length
            size -= length
        else:
            name = name.removesuffix(b"/")
        yield Member._make((name.partition(b"\0")[0].decode(ENCODING, "surrogateescape"), start, size))


def indexed_symbols(view: memoryview) -> list[bytes] | None:
    """Return the names in a GNU index, or None if there is no such index.

    The index is a big-endian u32 count, as many offsets, and then the names.
    """
    if bytes(view[:2]) != b"!<" or len(view) < 8 + _HEADER.size:
        return None
    name, digits, _ = _HEADER.unpack_from(view, 8)
    if name.rstrip() != b"/" or not digits.strip().isdigit():
        return None
    index = cut(view, 8 + _HEADER.size, int(digits), "the archive's index")
    return bytes(index[4 + 4 * int.from_bytes(index[:4], "big") :]).split(b"\0")


def with_members_replaced(
    whole: ByteRange, replacements: dict[int, bytes], *, have_no_symbols: bool = False
) -> list[ByteRange]:
    """Return the parts of a copy of the archive. `replacements` has new contents by the offsets of the old.

    A member may change its size. The index lists the same symbols for it, or none if `have_no_symbols` is set.
    """
    view = whole.view()
    parts = []
    moved_headers = {}  # by the old offset of each member's header, the new one
    unlisted = set()
    offset = copied = _MAGIC_SIZE
    growth = 0
    while offset + _HEADER.size <= len(view):
        name, digits, _ = _HEADER.unpack_from(view, offset)
        start = offset + _HEADER.size
        size = _number(digits.strip())
        end = start + size + size % 2
        moved_headers[offset] = offset + growth
        name_size = _number(name[3:].strip()) if name.startswith(b"#1/") else 0
        if start + name_size in replacements:
            content = bytes(view[start : start + name_size]) + replacements[start + name_size]
            header = bytes(view[offset : offset + _SIZE_FIELD]) + b"%-10d`\n" % len(content)
            member = header + content + b"\n" * (len(content) % 2)
            parts += [ByteRange(whole.path, copied, offset - copied), ByteRange.of_bytes(member)]
            growth += len(member) - (end - offset)
            copied = end
            if have_no_symbols:
                unlisted.add(offset)
        offset = end
    parts.append(ByteRange(whole.path, copied, max(len(view) - copied, 0)))

    if unlisted or any(old != new for old, new in moved_headers.items()):
        index = _updated_index(view, moved_headers, unlisted)
        parts[0] = ByteRange(whole.path, _MAGIC_SIZE + len(index), parts[0].size - len(index))
        parts.insert(0, ByteRange.of_bytes(index))
    return [ByteRange.of_bytes(bytes(view[:_MAGIC_SIZE])), *parts]


def with_thin_members(view: memoryview, paths: list[str], sizes: list[int], without_symbols: set[str]) -> bytes:
    """Return a thin archive like this one, whose members are the files with these paths and sizes.

    The index lists nothing for the paths in `without_symbols`.
    """
    long_names = b""
    headers = []
    for path, size in zip(paths, sizes, strict=True):
        headers.append(_header(b"/%d" % len(long_names), size))
        long_names += encode(path) + b"/\n"
    long_names += b"\n" * (len(long_names) % 2)

    name, digits, _ = _HEADER.unpack_from(view, _MAGIC_SIZE)
    index_size = _number(digits.strip()) if name.rstrip() in (b"/", b"/SYM64/") else None
    index_end = _MAGIC_SIZE if index_size is None else _MAGIC_SIZE + _HEADER.size + index_size + index_size % 2
    first_header = index_end + _HEADER.size + len(long_names)
    moved_headers = {}
    unlisted = set()
    for number, member in enumerate(read_members(view)):
        moved_headers[member.offset - _HEADER.size] = first_header + number * _HEADER.size
        if paths[number] in without_symbols:
            unlisted.add(member.offset - _HEADER.size)
    index = _updated_index(view, moved_headers, unlisted)
    padding = bytes(view[_MAGIC_SIZE + len(index) : index_end])
    name_table = _header(b"//", len(long_names)) + long_names
    return b"".join([view[:_MAGIC_SIZE], index, padding, name_table, *headers])


def _header(name: bytes, size: int) -> bytes:
    """Return a member's header. Its date, owner and group are zero, so that the archive is reproducible."""
    return b"%-16s%-12d%-6d%-6d%-8s%-10d`\n" % (name, 0, 0, 0, b"644", size)


def _updated_index(view: memoryview, moved_headers: dict[int, int], unlisted: set[int]) -> bytes:
    """Return the archive's index with its header, or nothing if there is none. The index keeps its size.

    `moved_headers` maps the old offset of each member's header to the new one.
    The members in `unlisted` lose their symbols.
    """
    name, digits, _ = _HEADER.unpack_from(view, _MAGIC_SIZE)
    name = name.rstrip()
    start = _MAGIC_SIZE + _HEADER.size
    if name.startswith(b"__.SYMDEF") or bytes(view[start : start + 9]) == b"__.SYMDEF":
        raise FormatError("its index is in BSD's format, which pylinkwrap cannot rewrite")
    if name not in (b"/", b"/SYM64/"):
        return b""

    old_index = cut(view, start, _number(digits.strip()), "the archive's index")
    word = Struct(">I" if name == b"/" else ">Q")
    (count,) = unpack(word, old_index, 0, "the archive's index")
    old_offsets = cut(old_index, word.size, count * word.size, "the archive's index")
    old_names = bytes(old_index[word.size + len(old_offsets) :]).split(b"\0")
    if len(old_names) <= count:
        raise FormatError("its index has too few names")

    offsets = []
    names = []
    for (old,), symbol in zip(word.iter_unpack(old_offsets), old_names, strict=False):
        if old not in moved_headers or moved_headers[old] >> 8 * word.size:
            raise FormatError("its index is damaged, or the archive would outgrow it")
        if old not in unlisted:
            offsets.append(word.pack(moved_headers[old]))
            names.append(symbol + b"\0")
    new_index = b"".join([word.pack(len(offsets)), *offsets, *names])
    return bytes(view[_MAGIC_SIZE:start]) + new_index.ljust(len(old_index), b"\0")


def _number(digits: bytes) -> int:
    """Parse the decimal number in a member's name field. Raise FormatError if it is not one."""
    if not digits.isdigit():
        raise FormatError("a member's name is damaged")
    return int(digits)
