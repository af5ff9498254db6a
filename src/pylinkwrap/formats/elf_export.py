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
        symbol
        for symbol in file.symbol_table()
        if 0 < symbol.section < 0xFF00
        and symbol.type in (elf.STT_FUNC, elf.STT_OBJECT)
        and (symbol.binding == elf.STB_LOCAL or symbol.other & _VISIBILITY in _HIDDEN)
    ]


def with_exported(file: elf.ElfFile, names: set[str]) -> bytes:
    table = next(section for section in file.sections if section.type == elf.SHT_SYMTAB)
    symbols, wanted = file.symbol_table(), {symbol for symbol in unexported_symbols(file) if symbol.name in names}
    stored = elf.SYMBOL.iter_unpack(file.content(table)[: len(symbols) * elf.SYMBOL.size])
    rows, twins = [], []
    for (name, info, other, *place), symbol in zip(stored, symbols, strict=True):
        if symbol in wanted:
            other &= ~_VISIBILITY
            if symbol.binding == elf.STB_LOCAL:
                twins.append(elf.SYMBOL.pack(name, elf.STB_GLOBAL << 4 | symbol.type, other, *place))
        rows.append(elf.SYMBOL.pack(name, info, other, *place))
    result, longer = bytearray(file.view).ljust(align(len(file.view), 8), b"\0"), b"".join(rows + twins)
    header = file.table_offset + table.number * elf.SECTION.size
    name, kind, flags, address, _, _, *rest = elf.SECTION.unpack_from(result, header)
    elf.SECTION.pack_into(result, header, name, kind, flags, address, len(result), len(longer), *rest)
    return bytes(result) + longer
