"""This module reads and writes the three encodings of an ELF relocation table.

    RELA   rows of u64 offset, u32 type, u32 symbol, i64 addend
    REL    the same rows without the addend. Cubins have such tables beside their RELA tables.
    CREL   a stream of LEB128 numbers, from `clang -Wa,--crel`:
           header   count * 8 + (has addends) * 4 + the shift of the offsets
           each     the offset's change above 3 flag bits (2 without addends). Then, for each flag that is set, the
                    signed change of the symbol, the type and the addend.

A relocation is a plain tuple, because a large library has a million of them.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

Relocation = tuple[int, int, int, int]  # offset, type, symbol index, addend

SHT_RELA = 4
SHT_REL = 9
SHT_CREL = 0x40000014
TABLE_TYPES = (SHT_RELA, SHT_REL, SHT_CREL)
# x86-64's PC32, PLT32, GOTPCREL, GOTPCRELX and REX_GOTPCRELX count from the end of their 4 bytes.
X86_RELATIVE_TYPES = (2, 4, 9, 41, 42)
RELA = Struct("<QIIq")
_REL = Struct("<QII")
_RELR = Struct("<Q")
_CREL_HAS_ADDENDS = 4


def read_table(table_type: int, content: memoryview) -> Iterator[Relocation]:
    """Yield the relocations in a table of this section type. The addend is 0 where the table has none."""
    if table_type == SHT_CREL:
        return _read_crel(content)

    layout = RELA if table_type == SHT_RELA else _REL
    rows = layout.iter_unpack(content[: len(content) - len(content) % layout.size])
    if table_type == SHT_RELA:
        return rows
    return ((offset, relocation_type, symbol, 0) for offset, relocation_type, symbol in rows)


def read_relr(content: memoryview) -> Iterator[int]:
    """Yield the addresses of the pointers that a RELR table lists.

    An even word is an address. An odd word is a bitmap, whose other 63 bits stand for the words that come next.
    """
    address = 0
    for (word,) in _RELR.iter_unpack(content[: len(content) - len(content) % _RELR.size]):
        if not word & 1:
            yield word
            address = word + _RELR.size
            continue
        for bit in range(1, word.bit_length()):
            if word >> bit & 1:
                yield address + (bit - 1) * _RELR.size
        address += 63 * _RELR.size


def write_table(table_type: int, relocations: Iterable[Relocation]) -> bytes:
    """Encode relocations as a table of this section type."""
    if table_type == SHT_CREL:
        return _write_crel(relocations)
    if table_type == SHT_RELA:
        return b"".join(RELA.pack(*relocation) for relocation in relocations)
    return b"".join(_REL.pack(*relocation[:3]) for relocation in relocations)


def cleared(relocation: Relocation) -> Relocation:
    """Return a relocation at the same offset that does nothing. Its type is NONE, which is 0 on every machine."""
    return relocation[0], 0, 0, 0


def _read_crel(content: memoryview) -> Iterator[Relocation]:
    """Yield the relocations of a CREL table, in which each field is stored as a difference from the previous row."""
    stream = iter(content)
    header = _read_leb128(stream, signed=False)
    flag_bits = 3 if header & _CREL_HAS_ADDENDS else 2
    shift = header & 3

    offset = symbol = relocation_type = addend = 0
    for _ in range(header >> 3):
        lead = _read_leb128(stream, signed=False)
        offset = (offset + (lead >> flag_bits << shift)) % 2**64
        if lead & 1:
            symbol += _read_leb128(stream, signed=True)
        if lead & 2:
            relocation_type += _read_leb128(stream, signed=True)
        if lead & header & _CREL_HAS_ADDENDS:
            addend += _read_leb128(stream, signed=True)
        yield offset, relocation_type, symbol, addend


def _write_crel(relocations: Iterable[Relocation]) -> bytes:
    """Encode relocations as CREL. Cleared ones are left out, so that clearing one never makes the table longer."""
    kept = [relocation for relocation in relocations if relocation != cleared(relocation)]
    shift = 3
    while any(relocation[0] % (1 << shift) for relocation in kept):
        shift -= 1

    encoded = _leb128(len(kept) * 8 + _CREL_HAS_ADDENDS + shift, signed=False)
    previous = (0, 0, 0, 0)
    for relocation in kept:
        differences = [new - old for new, old in zip(relocation, previous, strict=True)]
        offset, relocation_type, symbol, addend = differences
        changes = (symbol, relocation_type, addend)
        flags = sum(1 << bit for bit, change in enumerate(changes) if change)
        encoded += _leb128(offset % 2**64 >> shift << 3 | flags, signed=False)
        for change in filter(None, changes):
            encoded += _leb128(change, signed=True)
        previous = relocation
    return bytes(encoded)


def _read_leb128(stream: Iterator[int], *, signed: bool) -> int:
    """Read one LEB128 number from a stream of bytes."""
    value = 0
    for shift, byte in zip(range(0, 77, 7), stream, strict=False):
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value - (0x80 << shift) if signed and byte & 0x40 else value
    raise FormatError("a compact relocation is cut short")


def _leb128(value: int, *, signed: bool) -> bytearray:
    """Encode one number as LEB128."""
    encoded = bytearray()
    last_byte = range(-0x40, 0x40) if signed else range(0x80)
    while value not in last_byte:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value & 0x7F)
    return encoded
