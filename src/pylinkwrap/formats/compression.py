"""Decompression of zlib, zstd and LZ4 payloads whose size is declared, never past that size."""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import CHUNK, MAX_DECOMPRESSED

ZLIB, ZSTD, LZ4 = "zlib", "zstd", "lz4"
_LZ4_BEST_RATIO = 255


def decompress(method: str, data: memoryview, size: int) -> bytes:
    import zlib  # late, because a link only ever writes containers

    import lz4.block
    import zstandard

    if size > MAX_DECOMPRESSED:
        raise FormatError(f"compressed device code claims {size} bytes; the limit is {MAX_DECOMPRESSED}")
    try:
        if method == ZLIB:
            result = zlib.decompressobj().decompress(data, size + 1)
        elif method == LZ4:
            result = lz4.block.decompress(data, uncompressed_size=min(size, len(data) * _LZ4_BEST_RATIO, 2**31 - 1))
        else:
            reader, pieces, left = zstandard.ZstdDecompressor().stream_reader(data), [], size + 1
            while left and (piece := reader.read(min(left, CHUNK))):
                pieces.append(piece)
                left -= len(piece)
            result = b"".join(pieces)
    except (zlib.error, zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise FormatError(f"compressed device code is damaged: {error}") from None
    if len(result) != size:
        raise FormatError(f"compressed device code does not have the {size} bytes it claims")
    return result
