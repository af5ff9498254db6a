"""This module reads and writes clang's offload bundle, which is the fat binary of HIP.

    "__CLANG_OFFLOAD_BUNDLE__", u64 count, then for each: u64 offset, u64 size, u64 id size, id

An id is KIND-ARCH-VENDOR-OS-ENVIRONMENT-PROCESSOR, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`.
A compressed bundle wraps all that:

    "CCOB", u16 version, u16 method (0 zlib, 1 zstd), total size, plain size, u64 hash, data

The sizes are u32 in version 2 and u64 in version 3; version 1 has no total size.
"""

from __future__ import annotations

from struct import Struct, pack

from pylinkwrap.errors import FormatError, TooNew
from pylinkwrap.formats import offload
from pylinkwrap.formats.binary import ByteRange, align, cut, decode, encode, padding, total_size, unpack
from pylinkwrap.formats.compression import ZLIB, ZSTD, compress, decompress_shared

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container

    from pylinkwrap.formats.sections import Sections

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
SECTION_PREFIX = MAGIC.decode()  # in a host object, each image has a section named with this and its id
COMPRESSED_MAGIC = b"CCOB"
ALIGNMENT = 4096
HOST_ID = "host-x86_64-unknown-linux-gnu-"  # a placeholder that every bundle has, whatever the host

_MAX_IMAGES = 4096
_LONGEST_ID = 1024
_HEADER = Struct("<24sQ")
_ENTRY = Struct("<QQQ")
_COMPRESSED = Struct("<4sHH")
_METHODS = (ZLIB, ZSTD)  # by their number in the header
_HASH_SIZE = 8
_SIZES = {1: Struct("<I8x"), 2: Struct("<II8x"), 3: Struct("<QQ8x")}


def write_bundle(images: list[tuple[str, ByteRange]]) -> list[ByteRange]:
    """Return the parts of a bundle that holds these pairs of an id and an image."""
    entries = [(encode(HOST_ID), ByteRange.of_bytes(b""))] + [(encode(name), image) for name, image in images]
    head = _HEADER.pack(MAGIC, len(entries))
    start = _HEADER.size + sum(_ENTRY.size + len(name) for name, _ in entries)
    parts: list[ByteRange] = []
    for name, image in entries:
        offset = start + total_size(parts)
        head += _ENTRY.pack(align(offset, ALIGNMENT), image.size, len(name)) + name
        parts += [padding(offset, ALIGNMENT), image]
    return [ByteRange.of_bytes(head), *parts]


def join_id(kind: str, triple: str, arch: str) -> str:
    """Return the id of an image. The triple's environment is left empty, because HIP loads no image that has one."""
    without_environment = "-".join(triple.split("-")[:3])
    return f"{kind}-{without_environment}--{arch}"


def split_id(name: str) -> tuple[str, str, str]:
    """Return an id's offload kind, the triple without its environment, and the processor with its features."""
    offload_kind, *words = name.split("-")
    triple = "-".join(words[:3])

    rest = "-".join(words[3:])
    if rest.startswith(("gfx", "amdgcnspirv")):  # Older compilers omit the environment field.
        return offload_kind, triple, rest
    _environment, _, arch = rest.partition("-")
    return offload_kind, triple, arch


class StoredBundle:
    """The bundle at the start of some bytes. It does not hold on to its decompressed content."""

    def __init__(self, view: memoryview) -> None:
        self.version = 0  # of its compression, if it is compressed
        if is_compressed(view):
            self.version = unpack(_COMPRESSED, view, 0, "the compressed bundle")[1]
            plain, size = _decompress(view)
            images, _ = _read_bundle(plain)
        else:
            images, size = _read_bundle(view)
        self.content = view[:size]
        self.images = [(image.triple, image.arch, len(image.content)) for image in images]
        self._offsets = [image.offset for image in images]
        self._view = view

    def loader(self, number: int) -> Callable[[], memoryview]:
        """Return a function that gives the content of the image with this index."""
        _, _, size = self.images[number]
        return lambda: _plain_bundle(self._view)[self._offsets[number] :][:size]


def with_images_of(stored: memoryview, kept: Container[int]) -> bytes:
    """Return an uncompressed bundle with just the device images at these positions. They keep their ids."""
    device_images = [row for row in _images_with_ids(_plain_bundle(stored)) if row[0].partition("-")[0] != "host"]
    wanted = []
    for position, (name, image) in enumerate(device_images):
        if position in kept:
            wanted.append((name, ByteRange("", 0, len(image.content), image.content)))
    return b"".join(part.view() for part in write_bundle(wanted))


def is_compressed(view: memoryview) -> bool:
    """Tell whether a bundle is compressed."""
    return bytes(view[:4]) == COMPRESSED_MAGIC


def _plain_bundle(view: memoryview) -> memoryview:
    """Return the bundle, decompressed if need be."""
    return _decompress(view)[0] if is_compressed(view) else view


def compressed(content: bytes, level: int | None) -> bytes:
    """Return a bundle compressed with zstd, in version 2 of the format, which is the first that states its size."""
    import hashlib

    packed = compress(ZSTD, content, level)
    checksum = hashlib.md5(content, usedforsecurity=False).digest()[:_HASH_SIZE]
    sizes = pack("<II", _COMPRESSED.size + _SIZES[2].size + len(packed), len(content))
    return _COMPRESSED.pack(COMPRESSED_MAGIC, 2, _METHODS.index(ZSTD)) + sizes + checksum + packed


def read_fat_object(view: memoryview) -> tuple[memoryview, list[offload.OffloadImage]]:
    """Return the host part and the device images of a bundle that is a whole file. A fat binary has no host part."""
    view = _plain_bundle(view)
    hosts, _ = _read_bundle(view, wants_the_host=True)
    images, _ = _read_bundle(view)
    host_part = hosts[0].content if hosts else view[:0]
    return host_part, images


def ids_in(view: memoryview) -> list[str]:
    """Return the ids in one bundle, including the host's."""
    return [name for name, _ in _images_with_ids(_plain_bundle(view))]


def in_oldest_format(compressed: ByteRange) -> list[ByteRange]:
    """Return a compressed bundle of version 3 as version 2, if its sizes fit that.

    ROCm up to 6.3 loads no later version. Only the header differs.
    """
    view = compressed.view()
    sizes = _SIZES[3]
    _, version, method = unpack(_COMPRESSED, view, 0, "the compressed bundle")
    if version != 3:
        return [compressed]
    total, plain_size = unpack(sizes, view, _COMPRESSED.size, "the compressed bundle")
    if max(total, plain_size) >> 32:
        return [compressed]
    head = _COMPRESSED.pack(COMPRESSED_MAGIC, 2, method) + pack("<II", total - sizes.size + _SIZES[2].size, plain_size)
    hash_offset = _COMPRESSED.size + sizes.size - _HASH_SIZE
    return [ByteRange.of_bytes(head), compressed.part(hash_offset, view[hash_offset:])]


def _read_bundle(view: memoryview, *, wants_the_host: bool = False) -> tuple[list[offload.OffloadImage], int]:
    """Return the device images of a plain bundle, or else its host parts, and the bundle's size."""
    rows = _images_with_ids(view)
    end = _HEADER.size + sum(_ENTRY.size + len(encode(name)) for name, _ in rows)
    images = []
    for name, image in rows:
        if len(image.content) and image.offset is not None:
            end = max(end, image.offset + len(image.content))
        is_host = name.partition("-")[0] == "host"
        if is_host == wants_the_host:
            images.append(image)
    return images, end


def _images_with_ids(view: memoryview) -> list[tuple[str, offload.OffloadImage]]:
    """Return the id and the image of each entry of a plain bundle, including the host's."""
    magic, count = unpack(_HEADER, view, 0, "the offload bundle")
    if magic != MAGIC:
        raise FormatError("the offload bundle has a wrong magic number")
    if count > _MAX_IMAGES:
        raise FormatError(f"the offload bundle claims {count} images; the limit is {_MAX_IMAGES}")

    rows = []
    at = _HEADER.size
    for _ in range(count):
        offset, size, length = unpack(_ENTRY, view, at, "the offload bundle")
        if length > _LONGEST_ID:
            raise FormatError(f"a bundle's id has {length} bytes; the limit is {_LONGEST_ID}")
        name = decode(cut(view, at + _ENTRY.size, length, "a bundle's id"))
        at += _ENTRY.size + length

        _, triple, arch = split_id(name)
        content = cut(view, offset, size, "a bundled image") if size else view[:0]
        rows.append((name, offload.OffloadImage(0, offload.OBJECT, triple, arch, offset, content)))
    return rows


def _decompress(view: memoryview) -> tuple[memoryview, int]:
    """Return the plain bundle inside a compressed one, and the size of the compressed one."""
    _, version, method = unpack(_COMPRESSED, view, 0, "the compressed bundle")
    if version not in _SIZES or method >= len(_METHODS):
        problem = f"compressed bundle version {version} with method {method} is not known"
        raise TooNew(f"{problem}; it is too new for this pylinkwrap") if version else FormatError(problem)
    *stated, plain_size = unpack(_SIZES[version], view, _COMPRESSED.size, "the compressed bundle")
    total = stated[0] if stated else len(view)  # version 1 does not state it
    start = _COMPRESSED.size + _SIZES[version].size
    data = cut(view, start, total - start, "the compressed bundle")
    return decompress_shared(view, _METHODS[method], data, plain_size), total


def section_names(reader: Sections) -> list[str]:
    """Return the names of the sections in which an object from HIP's default driver has one image each."""
    return [
        name for name in dict.fromkeys(reader.section_names(SECTION_PREFIX.encode())) if name.startswith(SECTION_PREFIX)
    ]
