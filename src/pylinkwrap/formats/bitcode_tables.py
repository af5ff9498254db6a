"""This module reads the parts of LLVM bitcode that need no walk through a module, which can take seconds.

    identification (block 13)  record 1: the producer, such as LLVM22.1.2-rust-1.96.0
    symbols (block 25)         u32 version; at 52: u32 offset, u32 size of the source's name; at 28: offset and count of
        symbol                 u32 offset and size of its name, the same of its name in the IR, u32 comdat, u32 flags
    summary                    block 20 for ThinLTO, else 24; alike inside, and right before the module's block 14

The names are in the string table. A block that follows another starts with one word, then its length in words.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats.binary import cut, decode, unpack
from pylinkwrap.formats.bitstream import BitstreamRecord, Block, read_block, top_level_blocks
from pylinkwrap.formats.object_file import Symbol

# Block ids.
_IDENTIFICATION = 13
_THIN_SUMMARY = 20
_FULL_SUMMARY = 24
_VALUE_NAMES = 14

_NEWEST_VERSION = 4

_HEAD = Struct("<I24xII")
_SYMBOL = Struct("<IIII4xI")
_WORD = Struct("<I")

_SOURCE = Struct("<52xII")

# The mask for the visibility in a symbol's flags, and its value for a hidden symbol.
_VISIBILITY = 3
_HIDDEN = 1

# The other bits in a symbol's flags.
_UNDEFINED = 1 << 3
_WEAK = 1 << 4
_COMMON = 1 << 5
_GLOBAL = 1 << 10
_EXECUTABLE = 1 << 13


class BitcodeSymbols:
    """The symbol table that LLVM stores for linkers. `is_usable` is False if it is missing or too new."""

    def __init__(self, table: memoryview, strings: bytes) -> None:
        version, offset, count = unpack(_HEAD, table, 0, "the bitcode's symbols") if table else (0, 0, 0)
        self.is_usable = 0 < version <= _NEWEST_VERSION
        self._rows = cut(table, offset, count * _SYMBOL.size, "the bitcode's symbols") if self.is_usable else table[:0]
        self._table = table
        self._strings = strings

    def _names_and_flags(self) -> list[tuple[str, int]]:
        """Return each symbol's name in the IR, and its flags. A symbol from assembly has only the linker's name."""
        strings = self._strings
        symbols = []
        for offset, size, ir_offset, ir_size, flags in _SYMBOL.iter_unpack(self._rows):
            name = strings[ir_offset : ir_offset + ir_size] or strings[offset : offset + size]
            symbols.append((decode(name).removeprefix("\1"), flags))
        return symbols

    def symbols(self) -> list[Symbol]:
        """Return the global and weak symbols, defined or not."""
        return [
            Symbol._make((name, not flags & _UNDEFINED, bool(flags & (_WEAK | _COMMON)), bool(flags & _EXECUTABLE),
                          bool(flags & _COMMON)))
            for name, flags in self._names_and_flags()
            if flags & _GLOBAL
        ]  # fmt: skip

    def source_file(self) -> str:
        """Return the source file's name, or "" if the table is not usable."""
        offset, size = unpack(_SOURCE, self._table, 0, "the bitcode's symbols") if self.is_usable else (0, 0)
        return decode(self._strings[offset : offset + size])

    def private_names(self) -> set[str]:
        """Return the names that are defined as local or hidden."""
        defined = ((name, flags) for name, flags in self._names_and_flags() if not flags & _UNDEFINED)
        return {name for name, flags in defined if not flags & _GLOBAL or flags & _VISIBILITY == _HIDDEN}


def llvm_version(bitcode: memoryview) -> int:
    """Return the major version of the LLVM that wrote the bitcode, or 0 if it does not tell."""
    for block in top_level_blocks(bitcode):
        if block.kind != _IDENTIFICATION:
            continue
        for item in read_block(block, {}):
            if isinstance(item, BitstreamRecord):
                major = item.text().removeprefix(b"LLVM").partition(b".")[0]
                return int(major) if major.isdigit() else 0
    return 0


def _block_start(block_id: int) -> bytes:
    """Return the word that starts a sub-block of a module.

    It holds ENTER_SUBBLOCK (1) in 3 bits, the block id in 8, and the width of the sub-block's abbreviation ids (4).
    """
    return _WORD.pack(1 | block_id << 3 | 4 << 11)


def _thin_summary_at(data: bytes) -> int:
    """Return the offset of the ThinLTO summary block, or a negative number if there is none."""
    at = len(data)
    while (at := data.rfind(_block_start(_THIN_SUMMARY), 0, at)) >= 0:
        end = at + 8 + 4 * int.from_bytes(data[at + 4 : at + 8], "little")
        if at % 4 == 0 and data[end : end + 4] == _block_start(_VALUE_NAMES):
            break
    return at


def has_thin_summary(module: Block) -> bool:
    """Tell whether a module was compiled for ThinLTO."""
    return _thin_summary_at(bytes(module.content)) >= 0


def for_full_lto(bitcode: memoryview) -> bytes | None:
    """Return the bitcode with its ThinLTO summary relabelled as one for full LTO, or None if it has none."""
    data = bytes(bitcode)
    at = _thin_summary_at(data)
    return data[:at] + _block_start(_FULL_SUMMARY) + data[at + 4 :] if at >= 0 else None
