"""This module reads and writes LLVM's offload binary: device code with its target, as in `.llvm.offloading`.

    header  10 FF 10 AD, u32 version, u64 size, u64 entry offset, u64 entry size (from version 2 on: entry count)
            Version 3 adds the u64 size after decompression, with the header. Unless that is 0, all that follows
            the header is one zstd or zlib stream.
    entry   u16 image kind, u16 offload kind, u32 flags, u64 string offset, string count,
            image offset, image size
    string  u64 key offset, u64 value offset (version 2 adds u64 value size)

Little-endian and 8-aligned; offsets count from the header. A section holds any number of them.
From LLVM 23 on, OpenMP's image for Intel's GPUs is itself an offload binary, and so is all that a SYCL runtime gets.
Among them LLVM 22's wrapper puts its SYCL images, as bare SPIR-V. An object that registers its own image may have that
bare too, as ELF, bitcode or PTX; only the image itself then tells its target.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.errors import FormatError, TooNew
from pylinkwrap.formats.binary import CHUNK, ByteRange, align, c_string, cut, decode, encode, padding, unpack
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.identify import is_bitcode, is_elf, is_spirv, open_device_code
from pylinkwrap.record import Record
from pylinkwrap.tables import load

MAGIC = b"\x10\xff\x10\xad"
OBJECT, BITCODE, CUBIN, FATBINARY, PTX, SPIRV = range(1, 7)

_HEADER = Struct("<4sIQQQ")
_ENTRY = Struct("<HHIQQQQ")
_STRINGS = {1: Struct("<QQ"), 2: Struct("<QQQ"), 3: Struct("<QQQ")}
_INFLATED_SIZE = Struct("<Q")
_NO_IMAGE = 1  # a flag of an entry, from version 2 on
_SYCL = 8  # an offload kind
_MAX_STRINGS = 1024


class OffloadImage(Record):
    """The device code in one entry of an offload binary, or a bare image between offload binaries."""

    kind_number: int  # LLVM's number for the runtime; 0 if the producer gave none
    image_kind: int  # OBJECT, BITCODE and so on
    triple: str  # empty for a bare image
    arch: str
    offset: int | None  # where the content starts in the section; None if it is stored compressed
    content: memoryview


def read_offload_binaries(section: memoryview) -> list[OffloadImage]:
    """Return all images in a section, in order. Raise FormatError if one is damaged."""
    images: list[OffloadImage] = []
    start = skip_zeros(section, 0)
    while start < len(section):
        if is_spirv(section[start:]):
            module = section[start : start + load("pylinkwrap.formats.spirv", "module_size")(section[start:])]
            images.append(OffloadImage(_SYCL, SPIRV, "spirv64-unknown-unknown", "", start, module))
            start = skip_zeros(section, start + len(module))
            continue
        if size := _size_of_bare_image(section[start:]):
            images.append(OffloadImage(0, OBJECT, "", "", start, cut(section, start, size, "a device image")))
            start = skip_zeros(section, start + size)
            continue
        magic, version, size, table, count = unpack(_HEADER, section, start, "an offload binary's header")
        if magic != MAGIC:
            raise FormatError(f"no offload binary starts at offset {start} (wrong magic number)")
        if version not in _STRINGS:
            raise _unknown_version(version)
        if size < _HEADER.size:
            raise FormatError(f"an offload binary claims to have {size} bytes")
        binary = cut(section, start, size, "an offload binary")
        inflated = _inflated(binary) if version >= 3 else None
        binary = inflated or binary
        rows = cut(binary, table, _ENTRY.size * (count if version >= 2 else 1), "the offload entry")
        for image_kind, kind_number, flags, strings, string_count, offset, length in _ENTRY.iter_unpack(rows):
            if version >= 2 and flags & _NO_IMAGE:
                continue
            keys = _read_strings(binary, _STRINGS[version], strings, string_count)
            if not keys.get("triple"):
                raise FormatError("an offload binary names no target triple")
            content = cut(binary, offset, length, "the device image")
            triple = keys["triple"]
            arch = keys.get("arch", "")
            position = None if inflated else start + offset
            images.append(OffloadImage(kind_number, image_kind, triple, arch, position, content))
        start = skip_zeros(section, start + size)
    return images


def _unknown_version(version: int) -> FormatError:
    """Return the error for an offload binary whose version we cannot read."""
    if version < 1:
        return FormatError(f"an offload binary claims to have version {version}")
    problem = f"offload binary version {version} is too new; this pylinkwrap reads versions 1 to {max(_STRINGS)}"
    return TooNew(f"{problem}. Update pylinkwrap, or link with the compiler's own wrapper")


def _inflated(binary: memoryview) -> memoryview | None:
    """Return a compressed offload binary of version 3 with its header and its decompressed content, or else None."""
    (size,) = unpack(_INFLATED_SIZE, binary, _HEADER.size, "an offload binary's header")
    if not size:
        return None
    from pylinkwrap.formats import compression  # few objects are compressed

    header_size = _HEADER.size + _INFLATED_SIZE.size
    if size < header_size:
        raise FormatError(f"an offload binary claims to expand to {size} bytes")
    stream = binary[header_size:]
    if bytes(stream[:4]) == compression.ZSTD_MAGIC:
        content, _ = compression.first_zstd_frame(stream)  # padding may follow
    else:
        content = compression.decompress(compression.ZLIB, stream, size - header_size)
    return memoryview(bytes(binary[:header_size]) + content)


def _size_of_bare_image(view: memoryview) -> int:
    """Return the size of the ELF file, bitcode or PTX at the start of the view, or 0 if none starts there."""
    if bytes(view[:4]) == MAGIC:
        return 0
    if is_elf(view):
        return ElfFile(view).stated_size
    if is_bitcode(view):
        return len(view)
    is_ptx = bytes(view[:1]) in (b"/", b".", b"\n") and open_device_code(view)
    return len(bytes(view).partition(b"\0")[0]) if is_ptx else 0


def find_offload_binaries(mixed: memoryview) -> list[memoryview]:
    """Return the offload binaries that lie among other data, found by their magic number."""
    data = bytes(mixed)
    binaries = []
    start = data.find(MAGIC)
    while start >= 0:
        _, _, size, _, _ = unpack(_HEADER, mixed, start, "an offload binary's header")
        size = max(size, _HEADER.size)
        binaries.append(cut(mixed, start, size, "an offload binary"))
        start = data.find(MAGIC, start + size)
    return binaries


def skip_zeros(view: memoryview, offset: int) -> int:
    """Return the next offset past the padding that linkers put between concatenated sections."""
    while offset < len(view) and not view[offset]:
        window = bytes(view[offset : offset + CHUNK // 256])
        offset += len(window) - len(window.lstrip(b"\0"))
    return offset


def _read_strings(binary: memoryview, layout: Struct, offset: int, count: int) -> dict[str, str]:
    """Return the keys and values of an offload binary, such as its triple. Only some layouts store a value's size."""
    if count > _MAX_STRINGS:
        raise FormatError(f"an offload binary claims {count} strings; the limit is {_MAX_STRINGS}")
    strings = {}
    for key, value, *size in layout.iter_unpack(cut(binary, offset, count * layout.size, "the string table")):
        text = decode(cut(binary, value, size[0], "a string")) if size else c_string(binary, value)
        strings[c_string(binary, key)] = text.partition("\0")[0]
    return strings


def write_offload_binary(
    kind_number: int, image_kind: int, triple: str, arch: str, image: ByteRange
) -> list[ByteRange]:
    """Return an offload binary of version 1, in three parts: everything before the image, the image, and padding."""
    words = [b"triple\0", encode(triple) + b"\0", b"arch\0", encode(arch) + b"\0"]
    table = _HEADER.size + _ENTRY.size
    offsets = [table + 2 * _STRINGS[1].size]
    for word in words:
        offsets.append(offsets[-1] + len(word))
    start = align(offsets[-1], 16)
    head = _HEADER.pack(MAGIC, 1, align(start + image.size, 16), _HEADER.size, _ENTRY.size)
    head += _ENTRY.pack(image_kind, kind_number, 0, table, 2, start, image.size)
    head += _STRINGS[1].pack(*offsets[:2]) + _STRINGS[1].pack(*offsets[2:4]) + b"".join(words)
    return [ByteRange.of_bytes(head.ljust(start, b"\0")), image, padding(image.size, 16)]


def write_with_strings(kind_number: int, image_kind: int, strings: dict[str, str], image: ByteRange) -> bytes:
    """Return an offload binary of version 2, with one image and these keys and values."""
    table = _HEADER.size + _ENTRY.size
    first = table + len(strings) * _STRINGS[2].size
    offsets = {}
    texts = b"\0"
    for text in sorted({*strings, *strings.values()}, key=lambda text: text[::-1], reverse=True):  # LLVM's order
        offsets[text] = first + len(texts)
        texts += encode(text) + b"\0"
    rows = b"".join(
        _STRINGS[2].pack(offsets[key], offsets[value], len(encode(value))) for key, value in strings.items()
    )
    start = align(first + len(texts), 8)
    size = align(start + image.size, 8)
    head = _HEADER.pack(MAGIC, 2, size, _HEADER.size, 1)
    head += _ENTRY.pack(image_kind, kind_number, 0, table, len(strings), start, image.size)
    return ((head + rows + texts).ljust(start, b"\0") + image.view()).ljust(size, b"\0")


def is_offload_binary(view: memoryview) -> bool:
    """Tell whether the bytes start as an offload binary does."""
    return bytes(view[:4]) == MAGIC
