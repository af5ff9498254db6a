"""This module reads LLVM's bitstream container: nested blocks of records, packed from the low bit up.

Each item starts with an id of the block's own width:

    0  end of block, then padding to 32 bits
    1  block: vbr8 kind, vbr4 id width, padding to 32 bits, u32 length in words
    2  abbreviation: vbr5 count, then operands (literal, fixed, vbr, array, char6, blob)
    3  record: vbr6 code, vbr6 count, vbr6 values
    4+ record in the shape of an abbreviation

vbrN is a number in N-bit groups whose top bit means "more". Block 0 defines abbreviations for others.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import cut
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    Abbreviation = list[tuple[int, int]]

_LITERAL, _FIXED, _VBR, _ARRAY, _CHAR6, _BLOB = range(6)
_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._"

# The id of the BLOCKINFO block, and the code of its SETBID record.
_BLOCK_INFO = 0
_SET_BLOCK = 1

FILE_START = b"BC\xc0\xde\x35\x14\0\0"  # the magic number, and the header of the identification block
_MAGIC_SIZE = 4
_BLOCK_HEADER_SIZE = 8  # at the top level


class Block(Record):
    """A block that has not been read yet."""

    kind: int  # LLVM's block id
    width: int  # the number of bits in the id of each item
    content: memoryview


class BitstreamRecord(Record):
    """A record. A closing blob, or array of 8-bit values, is in `data` rather than `values`."""

    code: int
    values: list[int]
    data: bytes | memoryview

    def text(self, skip: int = 0) -> bytes:
        """Return the record as a string of bytes, without its first `skip` values."""
        return bytes(value & 0xFF for value in self.values[skip:]) + self.data


class _Cursor:
    """A position in a stream of bits. Each method reads one thing and moves past it."""

    def __init__(self, view: memoryview) -> None:
        self.view = view
        self.bit = 0
        self.end = 8 * len(view)

    def fixed(self, width: int) -> int:
        """Read an unsigned number of `width` bits."""
        start = self.bit
        self.bit = end = start + width
        if end > self.end:
            raise FormatError("the bitcode is cut short")
        return int.from_bytes(self.view[start >> 3 : end + 7 >> 3], "little") >> (start & 7) & (1 << width) - 1

    def vbr(self, width: int) -> int:
        """Read a variable-width number. It is stored in groups of `width` bits, whose top bit says that more follow."""
        more = 1 << width - 1
        value = 0
        shift = 0
        while shift < 70:
            group = self.fixed(width)
            value |= (group & more - 1) << shift
            if group < more:
                return value
            shift += width - 1
        raise FormatError("a number in the bitcode is too long")

    def count(self, width: int) -> int:
        """Read a number of items. Raise FormatError if there are fewer bits left than that."""
        count = self.vbr(width)
        if count > self.end - self.bit:
            raise FormatError("a count in the bitcode exceeds its block")
        return count

    def aligned(self, size: int) -> memoryview:
        """Read `size` bytes that start at the next multiple of 32 bits, and their padding."""
        start = (self.bit + 31 >> 5) * 4
        self.bit = (start + size + 3 >> 2) * 32
        return cut(self.view, start, size, "a part of the bitcode")

    def shifted(self, size: int) -> bytes:
        """Read `size` bytes from any bit position, in pieces that keep the big integers small."""
        sizes = [min(1 << 16, size - done) for done in range(0, size, 1 << 16)]
        return b"".join([self.fixed(8 * piece).to_bytes(piece, "little") for piece in sizes])

    def scalar(self, encoding: int, value: int) -> int:
        """Read one operand. `value` is the literal itself, or else the operand's width."""
        if encoding == _LITERAL:
            return value
        if encoding == _FIXED:
            return self.fixed(value)
        if encoding == _VBR:
            return self.vbr(value)
        if encoding == _CHAR6:
            return _CHARACTERS[self.fixed(6)]
        raise FormatError("an abbreviation in the bitcode is damaged")

    def abbreviation(self) -> Abbreviation:
        """Read the definition of an abbreviation, as the encoding and the value of each operand."""
        operands = []
        for _ in range(self.count(5)):
            if self.fixed(1):
                operands.append((_LITERAL, self.vbr(8)))
                continue
            encoding = self.fixed(3)
            width = self.vbr(5) if encoding in (_FIXED, _VBR) else 1
            if width > 64 or (encoding == _VBR and width == 1) or not _FIXED <= encoding <= _BLOB:
                raise FormatError("an abbreviation in the bitcode is damaged")
            operands.append((encoding, width) if width else (_LITERAL, 0))
        if len(operands) > 256:
            raise FormatError("an abbreviation in the bitcode is too long")
        return operands

    def row(self, shape: Abbreviation) -> BitstreamRecord:
        """Read a record in the shape of an abbreviation."""
        values: list[int] = []
        data: bytes | memoryview = b""
        for position, (encoding, value) in enumerate(shape):
            if encoding == _BLOB:
                data = self.aligned(self.count(6))
            elif encoding != _ARRAY:
                values.append(self.scalar(encoding, value))
            elif position + 2 != len(shape) or shape[-1][0] == _LITERAL:
                raise FormatError("an array in the bitcode is damaged")
            elif shape[-1] == (_FIXED, 8):
                data = self.shifted(self.count(6))
                break
            else:
                values += [self.scalar(*shape[-1]) for _ in range(self.count(6))]
                break
        if not values:
            raise FormatError("a record in the bitcode has no code")
        return BitstreamRecord(values[0], values[1:], data)


def top_level_blocks(stream: memoryview) -> Iterator[Block]:
    """Yield the blocks that follow the magic number."""
    cursor = _Cursor(stream[4:])
    while cursor.end - cursor.bit >= 64 and cursor.fixed(2) == 1:
        yield _enter(cursor)


def concatenated_files(section: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the offset and the content of each bitcode file in a section, where `ld -r` may have joined several.

    Whatever is not bitcode stays with the file before it, or comes first if the section begins with it.
    """
    start = 0
    while start < len(section):
        end = _start_of_next_file(section, start)
        yield start, section[start:end]
        start = end


def _start_of_next_file(section: memoryview, start: int) -> int:
    """Return the offset of the bitcode file after the one at `start`, or the section's size if there is none."""
    end = start + 1
    if section[start : start + len(FILE_START)] == FILE_START:
        # Skipping whole blocks is quick, and is not misled by a constant that holds bitcode.
        end = start + _MAGIC_SIZE
        try:
            for block in top_level_blocks(section[start:]):
                end += _BLOCK_HEADER_SIZE + len(block.content)
        except FormatError:
            pass  # the file's reader will report the damage

    if section[end : end + len(FILE_START)] == FILE_START:
        return end
    distance = bytes(section[end:]).find(FILE_START)
    return end + distance if distance >= 0 else len(section)


def _enter(cursor: _Cursor) -> Block:
    """Read a block's header, and move the cursor past the whole block."""
    block_id = cursor.vbr(8)
    width = cursor.vbr(4)
    if not 2 <= width <= 32:
        raise FormatError("a block header in the bitcode is damaged")
    word_count = int.from_bytes(cursor.aligned(4), "little")
    return Block(block_id, width, cursor.aligned(4 * word_count))


def read_block(block: Block, shared: dict[int, list[Abbreviation]]) -> Iterator[BitstreamRecord | Block]:
    """Yield the records and the unread sub-blocks of a block. `shared` collects the abbreviations of block 0."""
    cursor = _Cursor(block.content)
    shapes = list(shared.get(block.kind, ()))
    defining = shapes  # the list that the next abbreviation is added to
    while identifier := cursor.fixed(block.width):
        if identifier == 1:
            inner = _enter(cursor)
            if inner.kind != _BLOCK_INFO:
                yield inner
            elif block.kind != _BLOCK_INFO:
                list(read_block(inner, shared))
        elif identifier == 2:
            defining.append(cursor.abbreviation())
        elif identifier == 3:
            row = BitstreamRecord(cursor.vbr(6), [cursor.vbr(6) for _ in range(cursor.count(6))], b"")
            if block.kind == _BLOCK_INFO and row.code == _SET_BLOCK and row.values:
                defining = shared.setdefault(row.values[0], [])
            yield row
        elif identifier - 4 < len(shapes):
            yield cursor.row(shapes[identifier - 4])
        else:
            raise FormatError("a record in the bitcode uses an unknown abbreviation")
