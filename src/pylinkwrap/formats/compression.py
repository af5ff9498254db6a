"""This module compresses and decompresses device code. Decompression never goes past the size that is declared."""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import CHUNK, Expanded
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


ZLIB = "zlib"
ZSTD = "zstd"
LZ4 = "lz4"

MAX_DECOMPRESSED = 2 << 30
_ZSTD_LEVEL = 12
_LOWEST_ZSTD_LEVEL = -100
_WINDOW_BITS = 27  # the most that every decoder accepts
_LARGE = 4 << 20
_LZ4_LEVEL = 9
_HIGHEST_LZ4_LEVEL = 12
_LZ4_BEST_RATIO = 255
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK_HEADER = 3
_REPEATED_BYTE = 1
_last_shared: list[tuple[object, memoryview]] = []


class Compression(Record):
    """What the user has said about how to compress."""

    method: str | None = None  # ZSTD or LZ4; None leaves the choice to us
    level: int | None = None


def compress(method: str, data: bytes | memoryview, level: int | None) -> bytes:
    """Compress data as one zstd frame, LZ4 block or zlib stream.

    A level beyond the method's range counts as its nearest one. zlib always gets its default level.
    """
    if method == ZLIB:
        import zlib

        return zlib.compress(data)

    if method == LZ4:
        import lz4.block

        lz4_level = _LZ4_LEVEL if level is None else max(1, min(level, _HIGHEST_LZ4_LEVEL))
        return bytes(lz4.block.compress(data, mode="high_compression", compression=lz4_level, store_size=False))

    import zstandard

    # The code for two GPUs is much alike, and may lie megabytes apart. So the window has to be large.
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _ZSTD_LEVEL if level is None else max(_LOWEST_ZSTD_LEVEL, min(level, zstandard.MAX_COMPRESSION_LEVEL)),
        source_size=len(data),
        window_log=_WINDOW_BITS,
        enable_ldm=len(data) > _LARGE,
        threads=-1 if len(data) > _LARGE else 0,  # the result does not depend on the number of cores
    )
    return zstandard.ZstdCompressor(compression_params=parameters).compress(data)


def decompress(method: str, data: memoryview, size: int) -> memoryview:
    """Return the `size` bytes that the data expands to. Raise FormatError if it is damaged or too large.

    The memory is reserved first and filled piece by piece, so the result exists only once and a refusal is quick.
    """
    claim = f"its compressed device code expands to {size >> 20} MiB"
    if size > MAX_DECOMPRESSED:
        raise FormatError(f"{claim}; the limit is {MAX_DECOMPRESSED >> 20} MiB")
    try:
        result = Expanded(-1, size + 1)
        for piece in _pieces(method, data, size):
            result.write(piece[: size + 1 - result.tell()])
            if result.tell() > size:
                break
    except (OSError, MemoryError):
        raise FormatError(f"{claim}, which is past the memory limit of this process") from None
    if result.tell() != size:
        raise FormatError(f"compressed device code does not have the {size} bytes it claims")
    return memoryview(result)[:size].toreadonly()


def decompress_shared(container: object, method: str, data: memoryview, size: int) -> memoryview:
    """Decompress data that holds several images, which callers ask for one by one.

    The last result is kept, and is returned again as long as `container` is the same object.
    """
    for last_container, result in list(_last_shared):
        if last_container is container:
            return result
    _last_shared.clear()
    result = decompress(method, data, size)
    _last_shared.append((container, result))
    return result


def first_zstd_frame(data: memoryview) -> tuple[memoryview, int]:
    """Return the content of the first zstd frame, and the size of that frame in `data`.

    A block's header has a bit for the last block, two bits for the block's type, and then its size.
    """
    import zstandard

    try:
        frame = zstandard.get_frame_parameters(data)
        end = zstandard.frame_header_size(data)
    except zstandard.ZstdError as error:
        raise FormatError(f"compressed device code is damaged: {error}") from None

    is_last = False
    while not is_last and end < len(data):
        header = int.from_bytes(data[end : end + _BLOCK_HEADER], "little")
        is_last = bool(header & 1)
        end += _BLOCK_HEADER + (1 if header >> 1 & 3 == _REPEATED_BYTE else header >> 3)
    end += 4 * frame.has_checksum
    return decompress(ZSTD, data[:end], frame.content_size), end


def _pieces(method: str, data: memoryview, size: int) -> Iterator[bytes]:
    """Yield the decompressed data in pieces."""
    import zlib  # imported late, because most links decompress nothing

    import lz4.block
    import zstandard

    try:
        if method == ZLIB:
            stream = zlib.decompressobj()
            for start in range(0, len(data), CHUNK):
                yield stream.decompress(data[start : start + CHUNK], CHUNK)
                while piece := stream.decompress(stream.unconsumed_tail, CHUNK):
                    yield piece
        elif method == LZ4:
            yield lz4.block.decompress(data, uncompressed_size=min(size, len(data) * _LZ4_BEST_RATIO, 2**31 - 1))
        else:
            reader = zstandard.ZstdDecompressor().stream_reader(data)
            while piece := reader.read(CHUNK):
                yield piece
    except (zlib.error, zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise FormatError(f"compressed device code is damaged: {error}") from None
