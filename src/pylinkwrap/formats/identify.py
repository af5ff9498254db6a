"""This module tells files apart by their first bytes, as linkers do.

7F "ELF"                 ELF
"!<arch>\\n" "!<thin>\\n"  archive
"BC" C0 DE, DE C0 17 0B  LLVM bitcode, bare or wrapped
03 02 23 07              SPIR-V
10 FF 10 AD              offload binary
"__CLANG_OFF…" "CCOB"    clang's offload bundle, plain or compressed
u16 machine              COFF object; 00 00 FF FF opens a bigobj or an import
"MZ"                     PE image
"""

from __future__ import annotations

from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.tables import load

# File types.
OBJECT = "object"
ARCHIVE = "archive"
SHARED = "shared"
OFFLOAD_BINARY = "offload binary"
OTHER = "other"

BUNDLE = "bundle"
HEAD_SIZE = 64
_PTX_HEAD_SIZE = 4096

_BITCODE = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_COFF = (b"\x64\x86", b"\x64\xaa", b"\x4c\x01", b"\0\0\xff\xff\2\0")


def identify(head: bytes) -> str:
    """Return the file type that these first bytes show: OBJECT, ARCHIVE, SHARED, OFFLOAD_BINARY, BUNDLE or OTHER."""
    if head.startswith(b"\x7fELF"):
        return OBJECT if head[16:18] in (b"\1\0", b"\0\1") else SHARED
    if head.startswith((b"!<arch>\n", b"!<thin>\n")):
        return ARCHIVE
    if head.startswith(_BITCODE + _COFF):
        return OBJECT
    if head.startswith(b"\x10\xff\x10\xad"):
        return OFFLOAD_BINARY
    if head.startswith((b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")) and b"\0" in head:
        return BUNDLE
    return SHARED if head.startswith(b"MZ") and b"\0" in head else OTHER


def is_elf(view: memoryview) -> bool:
    """Tell whether the bytes start as an ELF file does."""
    return bytes(view[:4]) == b"\x7fELF"


def is_bitcode(view: memoryview) -> bool:
    """Tell whether the bytes start as LLVM bitcode does, bare or wrapped."""
    return bytes(view[:4]) in _BITCODE


def is_spirv(view: memoryview) -> bool:
    """Tell whether the bytes start as a SPIR-V module does."""
    return bytes(view[:4]) == b"\x03\x02\x23\x07"


def is_tile_ir(view: memoryview) -> bool:
    """Tell whether the bytes start as NVIDIA's Tile IR does."""
    return bytes(view[:8]) == b"\x7fTileIR\0"


def is_linked_elf(view: memoryview) -> bool:
    """Tell whether this is an ELF file other than an object. Any other type counts, since Intel's images have none."""
    return is_elf(view) and bytes(view[16:18]) not in (b"\1\0", b"\0\1")


def open_object(view: memoryview) -> ObjectFile | None:
    """Return the reader for these bytes, or None if they are no object.

    Most links need only ELF's reader, so the others are imported on demand.
    """
    if is_elf(view):
        return ElfFile(view)
    if is_bitcode(view):
        return _reader("pylinkwrap.formats.bitcode", "Bitcode", view)
    if bytes(view[:6]).startswith(_COFF):
        return _reader("pylinkwrap.formats.coff", "CoffFile", view)
    return None


def open_device_code(view: memoryview) -> ObjectFile | None:
    """Return a reader as `open_object` does, but for SPIR-V and PTX too."""
    if reader := open_object(view):
        return reader
    if is_spirv(view):
        return _reader("pylinkwrap.formats.spirv", "SpirvModule", view)
    return _reader("pylinkwrap.formats.ptx", "Ptx", view) if b".version" in bytes(view[:_PTX_HEAD_SIZE]) else None


def _reader(module: str, name: str, view: memoryview) -> ObjectFile:
    """Import a reader's class by name, and open the view with it. Most links need only one format's module."""
    reader: ObjectFile = load(module, name)(view)
    return reader
