"""This module reads and edits NVIDIA's fat binary, as `fatbinary` writes it.

The format is undocumented; this is what was observed.

    header  50 ED 55 BA, u16 version, u16 header size, u64 size of the entries
    entry   u16 kind, u16 version, u32 header size, u64 payload size, u32 compressed size, u32 offset of the options,
            u16 minor and u16 major version of the code, u32 SM number,
            u32 offset and u32 size of a name, u64 flags, 8 B, u64 plain size
            The name and the options are part of the header, and the payload follows it.
    options u32 offset, u32 size

Kinds: 1 PTX, 2 cubin, 8 IR for NVIDIA's LTO, 64 relocatable PTX (`nvcc -dlink -reloc-ptx`), 128 Tile IR, and 256
several entries with one payload (`--concat`). The header of the last
goes on with a u32 count, 4 B, and the headers of its entries. In those, the header size is the offset in the payload.
Flags: 2 debug, 0x2000 LZ4, 0x8000 zstd, 0x100000 an `a` architecture, 0x200000 an `f` one.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.cores import usable_cores
from pylinkwrap.errors import FormatError
from pylinkwrap.formats import offload
from pylinkwrap.formats.binary import align, cut, unpack
from pylinkwrap.formats.compression import (
    LZ4,
    MAX_DECOMPRESSED,
    ZSTD,
    Compression,
    compress,
    decompress,
    decompress_shared,
)
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence

MAGIC = b"\x50\xed\x55\xba"
RELOCATABLE_SECTION = "__nv_relfatbin"  # where `nvcc -rdc=true` puts the fat binary

# The kinds of entry.
PTX = 1
CUBIN = 2
LTO_IR = 8
RELOCATABLE_PTX = 64
TILE_IR = 128
READABLE_KINDS = (PTX, CUBIN, RELOCATABLE_PTX, TILE_IR)

SUFFIXES = ("", "f", "a")  # the suffixes of an architecture, from the most portable to the most specific
_HEADER = Struct("<4sHHQ")
_ENTRY = Struct("<HHIQIIHHIIIQQQ")
_PAIR = Struct("<II")
_CONCATENATED = 256

# The bits in an entry's flags.
_DEBUG = 2
_LZ4 = 0x2000
_ZSTD = 0x8000
_SPECIFIC = 0x100000
_FAMILY = 0x200000

# zstd needs driver 550. So do cubins from this version on, which nvcc writes for sm_100 and from CUDA 13, and this PTX.
_FIRST_VERSIONS_WITH_ZSTD = {CUBIN: (1, 8), PTX: (8, 4)}
_WORTH_THREADS = 2 << 20


class _Header(Record):
    """The fixed fields at the start of an entry."""

    kind: int
    version: int
    header_size: int
    size: int
    packed_size: int
    options: int
    minor_version: int
    major_version: int
    number: int
    name: int
    name_size: int
    flags: int
    unknown: int
    plain_size: int


class FatEntry(Record):
    """One entry of a fat binary. Concatenated entries share their payload."""

    kind: int
    arch: str
    is_debug: bool
    payload: memoryview
    compression: str
    plain_size: int
    start: int  # the offset of the entry's own bytes in the decompressed payload
    size: int

    def content(self) -> memoryview:
        """Return the decompressed content. That of the IR for LTO is scrambled, and so of no use."""
        plain = self.payload
        if self.compression and self.size < self.plain_size:
            plain = decompress_shared(self.payload, self.compression, self.payload, self.plain_size)
        elif self.compression:
            plain = decompress(self.compression, self.payload, self.plain_size)
        return cut(plain, self.start, self.size, "an image in the fat binary")


def number_of(arch: str) -> int:
    """Return 90 for `sm_90a` or `compute_90`."""
    return int("".join(filter(str.isdecimal, arch)) or 0)


def suffix_level(arch: str) -> int:
    """Return how specific an architecture is, as an index of `SUFFIXES`."""
    return SUFFIXES.index(arch[-1]) if arch.endswith(("a", "f")) else 0


def is_more_specific(arch: str, other: str) -> bool:
    """Tell whether an architecture's suffix limits it to fewer GPUs than the other's suffix does."""
    return suffix_level(arch) > suffix_level(other)


def list_fatbins(section: memoryview) -> list[list[FatEntry]]:
    """Return the entries of each fat binary in a section. Nothing is decompressed."""
    return [_list_entries(binary[_HEADER.unpack_from(binary)[2] :]) for binary in split_fatbins(section)]


def split_fatbins(section: memoryview) -> list[memoryview]:
    """Return each fat binary of a section."""
    binaries = []
    start = offload.skip_zeros(section, 0)
    while start < len(section):
        binaries.append(fatbin_at(section, start))
        start = offload.skip_zeros(section, start + len(binaries[-1]))
    return binaries


def fatbin_at(section: memoryview, start: int) -> memoryview:
    """Return the fat binary that begins at an offset in a section."""
    magic, _, header_size, size = unpack(_HEADER, section, start, "the fat binary")
    if magic != MAGIC or header_size < _HEADER.size:
        raise FormatError("the fat binary has a damaged header")
    return cut(section, start, header_size + size, "the fat binary")


def _list_entries(view: memoryview) -> list[FatEntry]:
    """Return the entries of one fat binary, given the bytes that follow its header."""
    entries = []
    at = 0
    while at < len(view):
        header = _Header._make(unpack(_ENTRY, view, at, "the fat binary"))
        if header.header_size < _ENTRY.size:
            raise FormatError("an entry of the fat binary is damaged")
        payload = cut(view, at + header.header_size, header.size, "an image in the fat binary")
        method = _compression_of(header)
        plain_size = header.size
        if method:
            payload = payload[: header.packed_size]
            plain_size = header.plain_size
        stored = (payload, method, plain_size)

        if header.kind == _CONCATENATED:
            for inner in _inner_headers(view[at : at + header.header_size]):
                entries.append(FatEntry(*_described(inner), *stored, inner.header_size, inner.size))
        else:
            entries.append(FatEntry(*_described(header), *stored, 0, plain_size))
        at += header.header_size + header.size
    return entries


def _compression_of(header: _Header) -> str:
    """Return the value for `FatEntry.compression`: LZ4, ZSTD, or "" for a payload that is not compressed."""
    if header.flags & _LZ4:
        return LZ4
    return ZSTD if header.flags & _ZSTD else ""


def _described(header: _Header) -> tuple[int, str, bool]:
    """Return an entry's kind, its architecture and whether it has debug information."""
    if header.flags & _SPECIFIC:
        suffix = "a"
    elif header.flags & _FAMILY:
        suffix = "f"
    else:
        suffix = ""
    return header.kind, f"sm_{header.number}{suffix}", bool(header.flags & _DEBUG)


def _inner_headers(outer: memoryview) -> list[_Header]:
    """Return the headers inside a concatenated entry's header.

    None of them states its length. Each ends after its last text, with a NUL and padding.
    """
    what = "a concatenated entry of the fat binary"
    count, _ = unpack(_PAIR, outer, _ENTRY.size, what)
    headers = []
    at = _ENTRY.size + _PAIR.size
    for _ in range(count):
        header = _Header._make(unpack(_ENTRY, outer, at, what))
        texts = [
            (header.name, header.name_size),
            unpack(_PAIR, outer, at + header.options, what) if header.options else (),
        ]
        at += align(max(_ENTRY.size, *(sum(text) + 1 for text in texts)), 8)
        headers.append(header)
    if at != len(outer):
        raise FormatError(f"{what} is laid out in an unknown way; compile without --concat")
    return headers


def with_entries_of(binary: memoryview, kept: Container[int]) -> bytes:
    """Return one fat binary with just the entries that have these positions in its list of entries.

    A concatenated entry stays whole if any part of it is kept.
    """
    stored_entries = []
    position = 0
    for stored in _stored_entries(binary):
        positions = range(position, position + len(_list_entries(stored)))
        if any(number in kept for number in positions):
            stored_entries.append(stored)
        position = positions.stop
    return _with_stored_entries(binary, stored_entries)


def with_code_changed(binary: memoryview, change: Callable[[FatEntry], bytes | None]) -> bytes:
    """Return one fat binary with the content that `change` returns for each entry. None leaves an entry out."""
    stored_entries = []
    for stored in _stored_entries(binary):
        header = _Header._make(_ENTRY.unpack_from(stored))
        if header.kind == _CONCATENATED:
            raise FormatError("pylinkwrap cannot edit the fat binary of an object that was compiled with --concat")
        content = change(_list_entries(stored)[0])
        if content is not None:
            size = align(len(content), 8)
            header = header._replace(size=size, packed_size=0, flags=header.flags & ~(_LZ4 | _ZSTD), plain_size=0)
            texts = bytes(stored[_ENTRY.size : header.header_size])
            stored_entries.append(_ENTRY.pack(*header) + texts + content.ljust(size, b"\0"))
    return _with_stored_entries(binary, stored_entries)


def compressed(binary: memoryview, compression: Compression) -> bytes:
    """Return one fat binary with its cubins and its PTX compressed."""
    stored_entries = _stored_entries(binary)
    method = compression.method or (ZSTD if _needs_driver_with_zstd(stored_entries) else LZ4)

    def compress_entry(stored: memoryview) -> bytes | memoryview:
        return _compressed_entry(stored, method, compression)

    if len(binary) < _WORTH_THREADS:
        return _with_stored_entries(binary, list(map(compress_entry, stored_entries)))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(usable_cores()) as threads:
        return _with_stored_entries(binary, list(threads.map(compress_entry, stored_entries)))


def _needs_driver_with_zstd(stored_entries: list[memoryview]) -> bool:
    """Tell whether every driver that can run one of these entries can also read zstd."""
    for stored in stored_entries:
        header = _Header._make(_ENTRY.unpack_from(stored))
        if (header.major_version, header.minor_version) < _FIRST_VERSIONS_WITH_ZSTD.get(header.kind, (0, 0)):
            return False
    return True


def _compressed_entry(stored: memoryview, method: str, compression: Compression) -> bytes | memoryview:
    """Return an entry with its payload compressed, or the entry as it is if that would gain nothing."""
    header = _Header._make(_ENTRY.unpack_from(stored))
    present_method = _compression_of(header)
    is_of_unknown_form = header.packed_size and not present_method
    if header.kind not in (PTX, CUBIN) or is_of_unknown_form or not 0 < header.size < MAX_DECOMPRESSED // 2:
        return stored
    must_change = bool(present_method and compression.method) and present_method != method
    is_good_enough = present_method in (method, ZSTD) and compression.level is None
    if not must_change and (is_good_enough or (present_method, method) == (ZSTD, LZ4)):
        return stored

    (entry,) = _list_entries(stored)
    content = entry.content()
    payload = compress(method, content, compression.level)
    size = align(len(payload), 8)
    if size >= header.size and not must_change:
        return stored
    flags = header.flags & ~(_LZ4 | _ZSTD) | (_ZSTD if method == ZSTD else _LZ4)
    new_header = header._replace(size=size, packed_size=len(payload), flags=flags, plain_size=len(content))
    return b"".join([_ENTRY.pack(*new_header), stored[_ENTRY.size : header.header_size], payload.ljust(size, b"\0")])


def _stored_entries(binary: memoryview) -> list[memoryview]:
    """Return the bytes of each entry of one fat binary, with the entry's header."""
    _, _, at, _ = _HEADER.unpack_from(binary)
    stored_entries = []
    while at < len(binary):
        header = _Header._make(unpack(_ENTRY, binary, at, "the fat binary"))
        stored_entries.append(cut(binary, at, max(header.header_size, _ENTRY.size) + header.size, "an entry"))
        at += len(stored_entries[-1])
    return stored_entries


def _with_stored_entries(binary: memoryview, stored_entries: Sequence[bytes | memoryview]) -> bytes:
    """Return a fat binary with the header of this one, and with other entries."""
    magic, version, header_size, _ = _HEADER.unpack_from(binary)
    header = _HEADER.pack(magic, version, header_size, sum(map(len, stored_entries)))
    return b"".join([header, binary[_HEADER.size : header_size], *stored_entries])
