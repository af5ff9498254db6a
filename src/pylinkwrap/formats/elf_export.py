"""Exporting local or hidden symbols of an ELF object, without renumbering any.

Locals must come first in a symbol table, so each gets a global twin at the table's end. The longer table
is appended to the file, and its section header is pointed there. `elf.py` has the layouts.
"""

from __future__ import annotations

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import align

_VISIBILITY, _HIDDEN = 3, (1, 2)


def unexported_symbols(file: elf.ElfFile) -> list[elf.ElfSymbol]:
    return [
        each
        for each in file.symbol_table()
        if 0 < each.section < 0xFF00
        and each.type in (elf.STT_FUNC, elf.STT_OBJECT)
        and (each.binding == elf.STB_LOCAL or each.other & _VISIBILITY in _HIDDEN)
    ]


def with_exported(file: elf.ElfFile, names: set[str]) -> bytes:
    table = next(section for section in file.sections if section.type == elf.SHT_SYMTAB)
    rows = [
        list(row) for row in elf.SYMBOL.iter_unpack(file.content(table)[: len(file.symbol_table()) * elf.SYMBOL.size])
    ]
    wanted = {each for each in unexported_symbols(file) if each.name in names}
    for row, symbol in zip(list(rows), file.symbol_table(), strict=True):
        if symbol in wanted:
            row[2] &= ~_VISIBILITY
            if symbol.binding == elf.STB_LOCAL:
                rows.append([row[0], elf.STB_GLOBAL << 4 | symbol.type, *row[2:]])
    result = bytearray(file.view).ljust(align(len(file.view), 8), b"\0")
    header_at = file.table_offset + table.number * elf.SECTION.size
    header = list(elf.SECTION.unpack_from(result, header_at))
    header[4:6] = len(result), len(rows) * elf.SYMBOL.size
    elf.SECTION.pack_into(result, header_at, *header)
    return bytes(result) + b"".join(elf.SYMBOL.pack(*row) for row in rows)
