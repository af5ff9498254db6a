"""Edits what an ELF image's `.debug_line` says about the state of each source file.

DWARF 5 has each file's checksum as 16 bytes of MD5. NVIDIA's cubins have an earlier version, with a time and a size:

    table        u32 length, u16 version, u32 header length, 4 bytes (5 from version 4 on), u8 opcode base,
                 a byte for each opcode below that, the folders, an empty string, the files, an empty string
    folder       NUL-ended name
    file         NUL-ended name, then as ULEB128 the number of its folder, its modification time and its size

A compressed section starts with u32 method, u32 reserved, u64 size and u64 alignment.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from struct import Struct

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import compression, identify
from pylinkwrap.formats.binary import ByteRange, cut, unpack
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import with_contents

_SHF_COMPRESSED = 0x800
_COMPRESSION_HEADER = Struct("<IIQQ")
_METHODS = {1: compression.ZLIB, 2: compression.ZSTD}
_MD5_DIGITS = 32
_TABLE_HEADER = Struct("<IHI")
_TABLE_SECTIONS = (".debug_line", ".nv.merc.debug_line")


def with_checksums_replaced(image: memoryview, new_checksums: dict[bytes, bytes]) -> bytes | None:
    """Return the image with other checksums, which are given in hexadecimal digits.

    Return None if that would not be what a new link gives, as for an image with a build id.
    """
    if not identify.is_elf(image) or any(len(checksum) != _MD5_DIGITS for checksum in new_checksums):
        return None
    if not new_checksums.keys().isdisjoint(new_checksums.values()):
        return None
    file = ElfFile(image)
    if file.sections_named(".note.gnu.build-id"):
        return None
    section = next((section for section in file.sections if section.name == ".debug_line"), None)
    if section is None:
        return bytes(image)

    stored = file.content(section)
    if not section.flags & _SHF_COMPRESSED:
        edited = bytearray(image)
        edited[section.offset : section.offset + len(stored)] = _replaced(bytes(stored), new_checksums)
        return bytes(edited)

    method, _, size, _ = unpack(_COMPRESSION_HEADER, stored, 0, "the compressed line tables")
    if method not in _METHODS:
        return None
    tables = compression.decompress(_METHODS[method], stored[_COMPRESSION_HEADER.size :], size)
    compressed = compression.compress(_METHODS[method], _replaced(bytes(tables), new_checksums), None)
    return with_contents(file, {section: bytes(stored[: _COMPRESSION_HEADER.size]) + compressed})


def _replaced(tables: bytes, new_checksums: dict[bytes, bytes]) -> bytes:
    """Return the line tables with the bytes of each old checksum replaced by those of the new one."""
    for old, new in new_checksums.items():
        tables = tables.replace(bytes.fromhex(old.decode()), bytes.fromhex(new.decode()))
    return tables


def with_current_file_times(cubin: ByteRange) -> ByteRange:
    """Return a cached cubin with the times and sizes that its sources have now, which ptxas would have recorded."""
    file = ElfFile(cubin.view())
    sections = [section for section in file.sections_mentioning(b".debug_line") if section.name in _TABLE_SECTIONS]
    if not sections:
        return cubin

    edited = bytearray(cubin.view())
    for section in sections:
        for path, fields in _files_in(bytes(file.content(section))):
            try:
                status = os.stat(path)
            except OSError:
                continue
            for field, value in zip(fields, (int(status.st_mtime), status.st_size), strict=True):
                edited[section.offset + field.start : section.offset + field.stop] = _as_uleb(value, len(field))
    return ByteRange.of_bytes(bytes(edited))


def _files_in(tables: bytes) -> Iterator[tuple[bytes, tuple[range, range]]]:
    """Yield the path of each file that has a time in line tables before DWARF 5, and where its time and size are."""
    start = 0
    while start < len(tables):
        length, version, header_length = unpack(_TABLE_HEADER, memoryview(tables), start, "a line table")
        at = start + _TABLE_HEADER.size
        header = bytes(cut(memoryview(tables), at, header_length, "a line table"))
        start += 4 + length
        if version > 4:
            continue
        try:
            for path, time, size in _files_in_header(header, 5 if version == 4 else 4):
                yield path, (range(at + time.start, at + time.stop), range(at + size.start, at + size.stop))
        except (IndexError, ValueError):
            raise FormatError("a line table's header is cut short") from None


def _files_in_header(header: bytes, opcode_base_at: int) -> Iterator[tuple[bytes, range, range]]:
    """Do what `_files_in` does, for the part of one table's header that follows its length."""
    at = opcode_base_at + header[opcode_base_at]
    folders = [b""]
    while header[at]:
        end = header.index(0, at)
        folders.append(header[at:end])
        at = end + 1

    at += 1
    while header[at]:
        end = header.index(0, at)
        folder = _uleb_at(header, end + 1)
        time = _uleb_at(header, folder.stop)
        size = _uleb_at(header, time.stop)
        folder_number = sum((header[byte] & 0x7F) << 7 * position for position, byte in enumerate(folder))
        if any(header[byte] & 0x7F for byte in time):
            yield os.path.join(folders[folder_number], header[at:end]), time, size
        at = size.stop


def _uleb_at(data: bytes, start: int) -> range:
    """Return the offsets of the bytes of a ULEB128 number."""
    last = start
    while data[last] & 0x80:
        last += 1
    return range(start, last + 1)


def _as_uleb(value: int, length: int) -> bytes:
    """Return a ULEB128 number of exactly this length. A value that does not fit becomes 0, which means unknown."""
    if value < 0 or value >> 7 * length:
        value = 0
    groups = [value >> 7 * position & 0x7F for position in range(length)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
