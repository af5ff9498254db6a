"""NVIDIA's fat binary, as `fatbinary` writes it. The format is undocumented; this is what was observed.

    header  50 ED 55 BA, u16 version, u16 header size, u64 size of the entries
    entry   u16 kind (1 PTX, 2 cubin), u16 version, u32 header size, u64 payload size, u32 compressed size,
            8 B, u32 SM number, 8 B, u64 flags, 8 B, u64 plain size; the payload follows the header

Flags: 0x2000 LZ4, 0x8000 zstd, 0x100000 an `a` architecture, 0x200000 an `f` one.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import offload
from pylinkwrap.formats.binary import cut, unpack
from pylinkwrap.formats.compression import LZ4, ZSTD, decompress
from pylinkwrap.formats.ptx import TRIPLE

MAGIC = b"\x50\xed\x55\xba"
RELOCATABLE_SECTION = "__nv_relfatbin"  # of `nvcc -rdc=true`
_HEADER = Struct("<4sHHQ")
_ENTRY = Struct("<HHIQI8xI8xQ8xQ")
_IMAGE_KINDS = {1: offload.PTX, 2: offload.CUBIN}
_LZ4, _ZSTD, _SPECIFIC, _FAMILY = 0x2000, 0x8000, 0x100000, 0x200000


def read_fatbins(section: memoryview) -> list[list[offload.OffloadImage]]:
    """The device images of each fat binary in a section."""
    binaries = []
    start = offload.skip_zeros(section, 0)
    while start < len(section):
        magic, _, header_size, size = unpack(_HEADER, section, start, "the fat binary")
        if magic != MAGIC or header_size < _HEADER.size:
            raise FormatError("the fat binary has a damaged header")
        binaries.append(_read_entries(cut(section, start + header_size, size, "the fat binary")))
        start = offload.skip_zeros(section, start + header_size + size)
    return binaries


def _read_entries(view: memoryview) -> list[offload.OffloadImage]:
    images, at = [], 0
    while at < len(view):
        kind, _, header_size, size, packed, number, flags, plain = unpack(_ENTRY, view, at, "the fat binary")
        if header_size < _ENTRY.size:
            raise FormatError("an entry of the fat binary is damaged")
        content = cut(view, at + header_size, size, "an image in the fat binary")
        at += header_size + size
        if kind not in _IMAGE_KINDS:
            continue
        if flags & (_LZ4 | _ZSTD):
            content = decompress(LZ4 if flags & _LZ4 else ZSTD, content[:packed], plain)
        arch = f"sm_{number}" + ("a" if flags & _SPECIFIC else "f" if flags & _FAMILY else "")
        images.append(offload.OffloadImage(0, _IMAGE_KINDS[kind], TRIPLE, arch, 0, content))
    return images
