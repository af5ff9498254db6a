"""The parts of LLVM bitcode that can be read without walking through a module, which takes seconds for a large one.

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

_IDENTIFICATION, _THIN_SUMMARY, _FULL_SUMMARY, _VALUE_NAMES = 13, 20, 24, 14
_NEWEST_VERSION = 4
_HEAD, _SYMBOL, _WORD = Struct("<I24xII"), Struct("<IIII4xI"), Struct("<I")
_SOURCE = Struct("<52xII")
_VISIBILITY, _HIDDEN = 3, 1
_UNDEFINED, _WEAK, _COMMON, _GLOBAL, _EXECUTABLE = 1 << 3, 1 << 4, 1 << 5, 1 << 10, 1 << 13


class BitcodeSymbols:
    def __init__(self, table: memoryview, strings: bytes) -> None:
        version, offset, count = unpack(_HEAD, table, 0, "the bitcode's symbols") if table else (0, 0, 0)
        self.is_usable = 0 < version <= _NEWEST_VERSION
        self._rows = cut(table, offset, count * _SYMBOL.size, "the bitcode's symbols") if self.is_usable else table[:0]
        self._table, self._strings = table, strings

    def _names_and_flags(self) -> list[tuple[str, int]]:
        """A symbol from assembly has no name in the IR."""
        strings = self._strings
        return [
            (decode(strings[own : own + own_size] or strings[linked : linked + size]).removeprefix("\1"), flags)
            for linked, size, own, own_size, flags in _SYMBOL.iter_unpack(self._rows)
        ]

    def symbols(self) -> list[Symbol]:
        return [
            Symbol._make((name, not flags & _UNDEFINED, bool(flags & (_WEAK | _COMMON)), bool(flags & _EXECUTABLE),
                          bool(flags & _COMMON)))
            for name, flags in self._names_and_flags()
            if flags & _GLOBAL
        ]  # fmt: skip

    def source_file(self) -> str:
        offset, size = unpack(_SOURCE, self._table, 0, "the bitcode's symbols") if self.is_usable else (0, 0)
        return decode(self._strings[offset : offset + size])

    def private_names(self) -> set[str]:
        defined = ((name, flags) for name, flags in self._names_and_flags() if not flags & _UNDEFINED)
        return {name for name, flags in defined if not flags & _GLOBAL or flags & _VISIBILITY == _HIDDEN}


def llvm_version(bitcode: memoryview) -> int:
    """The major version that wrote it; 0 if it does not tell."""
    blocks = (block for block in top_level_blocks(bitcode) if block.kind == _IDENTIFICATION)
    rows = (item for block in blocks for item in read_block(block, {}) if isinstance(item, BitstreamRecord))
    major = next((row.text() for row in rows), b"").removeprefix(b"LLVM").partition(b".")[0]
    return int(major) if major.isdigit() else 0


def _block_start(kind: int) -> bytes:
    """Within a module, whose ids have 3 bits. These blocks' own have 4."""
    return _WORD.pack(1 | kind << 3 | 4 << 11)


def _thin_summary_at(data: bytes) -> int:
    """Negative if there is none."""
    at = len(data)
    while (at := data.rfind(_block_start(_THIN_SUMMARY), 0, at)) >= 0:
        end = at + 8 + 4 * int.from_bytes(data[at + 4 : at + 8], "little")
        if at % 4 == 0 and data[end : end + 4] == _block_start(_VALUE_NAMES):
            break
    return at


def has_thin_summary(module: Block) -> bool:
    return _thin_summary_at(bytes(module.content)) >= 0


def for_full_lto(bitcode: memoryview) -> bytes | None:
    """With its ThinLTO summary relabelled; None if it has none."""
    data = bytes(bitcode)
    at = _thin_summary_at(data)
    return data[:at] + _block_start(_FULL_SUMMARY) + data[at + 4 :] if at >= 0 else None
