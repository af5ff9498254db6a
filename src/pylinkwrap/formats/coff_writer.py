"""This module writes a data object as COFF: header, section table, each section with its relocations, symbols, strings.

`coff.py` has the layouts.
"""

from __future__ import annotations

from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import coff
from pylinkwrap.formats.binary import ByteRange, encode, padding, total_size
from pylinkwrap.formats.data_object import LOCAL, DataSection, external_symbols

MACHINES = {"x86_64": (0x8664, 1), "aarch64": (0xAA64, 14)}  # number, 64-bit address relocation
_READABLE_DATA, _WRITABLE = 0x40000040, 0x80000000
_MAX_SIZE = 2**32 - 2**24


def write_coff(machine_name: str, sections: list[DataSection]) -> list[ByteRange]:
    """Return the parts of a COFF object for this machine that holds the sections."""
    machine, pointer_relocation = MACHINES[machine_name]
    if sum(section.size for section in sections) > _MAX_SIZE:
        raise Unsupported("the device images exceed the 4 GiB that a COFF object can hold")
    strings = bytearray()

    def string(text: str) -> int:
        offset = 4 + len(strings)
        strings.extend(encode(text) + b"\0")
        return offset

    names = [encode(section.name) if len(section.name) <= 8 else b"/%d" % string(section.name) for section in sections]
    symbol_rows = [(label.name, label.offset, home, coff.STATIC if label.scope == LOCAL else coff.EXTERNAL)
              for home, section in enumerate(sections, 1) for label in section.labels]  # fmt: skip
    symbol_rows += [(name, 0, 0, coff.EXTERNAL) for name in external_symbols(sections)]
    numbers = {name: number for number, (name, *_) in enumerate(symbol_rows)}
    symbols = b"".join(coff.SYMBOL.pack((string(name) << 32).to_bytes(8, "little"), value, home, 0, storage, 0)
                       for name, value, home, storage in symbol_rows)  # fmt: skip

    start = coff.HEADER.size + coff.SECTION.size * len(sections)
    parts: list[ByteRange] = []
    headers = b""
    for name, section in zip(names, sections, strict=True):
        parts.append(padding(start + total_size(parts), 16))
        offset = start + total_size(parts)
        rows = [coff.RELOCATION.pack(at, numbers[symbol], pointer_relocation) for at, symbol, _ in section.pointers]
        flags = _READABLE_DATA | (_WRITABLE if section.writable else 0) | section.alignment.bit_length() << 20
        if len(rows) >= 0xFFFF:
            rows.insert(0, coff.RELOCATION.pack(len(rows) + 1, 0, 0))
            flags |= coff.MANY_RELOCATIONS
        table = offset + section.size if rows else 0
        headers += coff.SECTION.pack(name, 0, 0, section.size, offset, table, 0, min(len(rows), 0xFFFF), 0, flags)
        parts += [*section.parts, ByteRange.of_bytes(b"".join(rows))]
    header = coff.HEADER.pack(machine, len(sections), 0, start + total_size(parts), len(symbol_rows), 0, 0)
    tail = symbols + (4 + len(strings)).to_bytes(4, "little") + strings
    return [ByteRange.of_bytes(header + headers), *parts, ByteRange.of_bytes(tail)]
