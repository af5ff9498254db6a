"""This module writes the ELF file in which libomptarget takes SPIR-V for Intel's GPUs.

The file has no segments, and these sections. `elf.py` has the layouts.

    .note.inteloneompoffload  notes of INTELONEOMPOFFLOAD: 1 the version, 3 about each image, 2 the count of images
    __openmp_offload_spirv_0  the module

All three notes are text. That about an image has its number, its format (1 is SPIR-V), and its compile and link
options, separated by NULs.
"""

from __future__ import annotations

from struct import pack

from pylinkwrap.formats import elf_sections
from pylinkwrap.formats.binary import ByteRange, align, padding

SECTION = "__openmp_offload_spirv_0"
_OWNER = b"INTELONEOMPOFFLOAD\0"
_NOTES = ((1, b"1.0"), (3, b"\0".join((b"0", b"1", b"", b""))), (2, b"1"))
_NOTE_SECTION = ".note.inteloneompoffload"
_SHARED = 3  # ET_DYN
_INTEL_GT = 205  # EM_INTELGT
_NAMES = ("", _NOTE_SECTION, ".shstrtab", ".strtab", SECTION)  # in the order that LLVM writes them


def _padded(data: bytes) -> bytes:
    return data.ljust(align(len(data), 4), b"\0")


def write_intel_image(module: ByteRange) -> bytes:
    """Return an ELF image that wraps one SPIR-V module."""
    notes = b"".join(
        pack("<III", len(_OWNER), len(text), type_number) + _padded(_OWNER) + _padded(text)
        for type_number, text in _NOTES
    )
    names = "\0".join((*_NAMES, "")).encode()
    sections = (
        (_NOTE_SECTION, elf_sections.SHT_NOTE, notes, 0),
        (SECTION, elf_sections.SHT_PROGBITS, bytes(module.view()), 0),
        (".strtab", elf_sections.SHT_STRTAB, b"\0", 1),
        (".shstrtab", elf_sections.SHT_STRTAB, names, 1),
    )
    body = b""
    headers = bytes(elf_sections.SECTION.size)
    for name, type_number, content, alignment in sections:
        place = elf_sections.HEADER.size + len(body), len(content)
        headers += elf_sections.SECTION.pack(
            names.index(f"\0{name}\0".encode()) + 1, type_number, 0, 0, *place, 0, 0, alignment, 0
        )
        body += content
    body += bytes(padding(len(body), 8).view())
    table = (
        elf_sections.HEADER.size + len(body),
        0,
        elf_sections.HEADER.size,
        0,
        0,
        elf_sections.SECTION.size,
        len(sections) + 1,
        len(sections),
    )
    return elf_sections.HEADER.pack(b"\x7fELF\2\1\1", _SHARED, _INTEL_GT, 1, 0, 0, *table) + body + headers
