"""This module searches a shared library's hash tables, by which the loader finds a symbol.

.gnu.hash  u32 bucket count, u32 first hashed symbol, u32 filter words, u32 filter shift, the filter's u64 words,
           u32 first symbol of each bucket, u32 hash of each hashed symbol; its lowest bit ends a bucket
.hash      u32 bucket count, u32 symbol count, u32 first symbol of each bucket, u32 next of each symbol; 0 ends a bucket
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats.binary import unpack

_HEADER = Struct("<III4x")
_WORD = Struct("<I")


def in_gnu(table: memoryview, name: bytes) -> list[int]:
    """Return the indexes of the dynamic symbols whose hash in `.gnu.hash` is the name's."""
    bucket_count, first_hashed, filter_words = unpack(_HEADER, table, 0, "the hash table")
    if not bucket_count:
        return []
    name_hash = 5381
    for byte in name:
        name_hash = (name_hash * 33 + byte) & 0xFFFFFFFF
    buckets = _HEADER.size + 8 * filter_words
    hashes = buckets + 4 * (bucket_count - first_hashed)
    (index,) = unpack(_WORD, table, buckets + 4 * (name_hash % bucket_count), "the hash table")
    indexes = []
    while index >= max(first_hashed, 1):
        (stored,) = unpack(_WORD, table, hashes + 4 * index, "the hash table")
        if stored | 1 == name_hash | 1:
            indexes.append(index)
        if stored & 1:
            break
        index += 1
    return indexes


def in_system_v(table: memoryview, name: bytes) -> list[int]:
    """Return the indexes of the dynamic symbols in the name's bucket of `.hash`."""
    (bucket_count,) = unpack(_WORD, table, 0, "the hash table")
    name_hash = 0
    for byte in name:
        name_hash = (name_hash << 4) + byte & 0xFFFFFFFF
        name_hash = (name_hash ^ name_hash >> 24 & 0xF0) & 0x0FFFFFFF
    indexes: dict[int, None] = {}
    (index,) = unpack(_WORD, table, 8 + 4 * (name_hash % bucket_count), "the hash table") if bucket_count else (0,)
    while index and index not in indexes:
        indexes[index] = None
        (index,) = unpack(_WORD, table, 8 + 4 * (bucket_count + index), "the hash table")
    return list(indexes)
