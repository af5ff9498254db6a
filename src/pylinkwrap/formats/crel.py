"""ELF's compact relocations (`clang -Wa,--crel`), a stream of LEB128 numbers.

header  count * 8 + (has addends) * 4 + shift of the offsets
each    offset delta above 3 flag bits (2 without addends), then for each flag that is set
        the signed change of the symbol, the type, the addend
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def read_crel(data: memoryview) -> Iterator[tuple[int, int, int, int]]:
    """(offset, type, symbol, addend) of each relocation."""
    stream = iter(data)

    def number(signed: bool) -> int:
        value = 0
        for shift, byte in zip(range(0, 77, 7), stream, strict=False):
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if signed and byte & 0x40 else value
        raise FormatError("a compact relocation is cut short")

    header = number(False)
    flag_bits = 3 if header & 4 else 2
    offset = symbol = kind = addend = 0
    for _ in range(header >> 3):
        lead = number(False)
        offset = (offset + (lead >> flag_bits << (header & 3))) % 2**64
        symbol += number(True) if lead & 1 else 0
        kind += number(True) if lead & 2 else 0
        addend += number(True) if lead & header & 4 else 0
        yield offset, kind, symbol, addend
