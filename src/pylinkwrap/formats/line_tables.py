"""Edits the checksums of source files in an ELF image's `.debug_line`. DWARF 5 stores each as 16 bytes of MD5.

A compressed section starts with u32 method, u32 reserved, u64 size and u64 alignment.
"""

from __future__ import annotations

from struct import Struct

from pylinkwrap.formats import compression, identify
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_edit import with_contents

_SHF_COMPRESSED = 0x800
_COMPRESSION_HEADER = Struct("<IIQQ")
_METHODS = {1: compression.ZLIB, 2: compression.ZSTD}
_MD5_DIGITS = 32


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

    method, _, size, _ = _COMPRESSION_HEADER.unpack_from(stored)
    tables = compression.decompress(_METHODS[method], stored[_COMPRESSION_HEADER.size :], size)
    compressed = compression.compress(_METHODS[method], _replaced(bytes(tables), new_checksums), None)
    return with_contents(file, {section: bytes(stored[: _COMPRESSION_HEADER.size]) + compressed})


def _replaced(tables: bytes, new_checksums: dict[bytes, bytes]) -> bytes:
    """Return the line tables with the bytes of each old checksum replaced by those of the new one."""
    for old, new in new_checksums.items():
        tables = tables.replace(bytes.fromhex(old.decode()), bytes.fromhex(new.decode()))
    return tables
