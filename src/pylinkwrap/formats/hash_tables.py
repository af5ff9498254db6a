"""A shared library's tables by which the loader finds a symbol.

.gnu.hash  u32 bucket count, u32 first hashed symbol, u32 filter words, u32 filter shift, the filter's u64 words,
           u32 first symbol of each bucket, u32 hash of each hashed symbol; its lowest bit ends a bucket
.hash      u32 bucket count, u32 symbol count, u32 first symbol of each bucket, u32 next of each symbol; 0 ends a bucket
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats.binary import unpack

_HEADER, _WORD = Struct("<III4x"), Struct("<I")


def in_gnu(table: memoryview, name: bytes) -> list[int]:
    """The indexes of the dynamic symbols whose hash is the name's."""
    bucket_count, first_hashed, filter_words = unpack(_HEADER, table, 0, "the hash table")
    if not bucket_count:
        return []
    wanted = 5381
    for byte in name:
        wanted = (wanted * 33 + byte) & 0xFFFFFFFF
    buckets = _HEADER.size + 8 * filter_words
    hashes = buckets + 4 * (bucket_count - first_hashed)
    (index,) = unpack(_WORD, table, buckets + 4 * (wanted % bucket_count), "the hash table")
    found = []
    while index >= max(first_hashed, 1):
        (stored,) = unpack(_WORD, table, hashes + 4 * index, "the hash table")
        if stored | 1 == wanted | 1:
            found.append(index)
        if stored & 1:
            break
        index += 1
    return found


def in_system_v(table: memoryview, name: bytes) -> list[int]:
    """The indexes of the dynamic symbols in the name's bucket."""
    (bucket_count,) = unpack(_WORD, table, 0, "the hash table")
    wanted = 0
    for byte in name:
        wanted = (wanted << 4) + byte & 0xFFFFFFFF
        wanted = (wanted ^ wanted >> 24 & 0xF0) & 0x0FFFFFFF
    found: dict[int, None] = {}
    (index,) = unpack(_WORD, table, 8 + 4 * (wanted % bucket_count), "the hash table") if bucket_count else (0,)
    while index and index not in found:
        found[index] = None
        (index,) = unpack(_WORD, table, 8 + 4 * (bucket_count + index), "the hash table")
    return list(found)
