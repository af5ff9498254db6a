"""This module reads and edits what an AMDGPU code object says about itself.

    e_flags, low byte   the processor
    note "AMDGPU", 32   MessagePack: {"amdhsa.target": ..., "amdhsa.kernels": [{".name", ".symbol", ...}]}
    NAME.kd             64 bytes: u32 LDS, u32 scratch, u32 argument size, 4 B, i64 offset to the code, ...

A linked image has one note for each object that went in.
"""

from __future__ import annotations

from struct import Struct

import msgpack

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import unpack
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.record import Record

DESCRIPTOR_SUFFIX = ".kd"
DESCRIPTOR_SIZE = 64
_NOTE = (b"AMDGPU", 32)  # the owner and the type of the metadata note
_NOTE_HEAD = Struct("<III8s")

_PROCESSORS = {
    0x20: "600", 0x21: "601", 0x22: "700", 0x23: "701", 0x24: "702", 0x25: "703", 0x26: "704", 0x28: "801",
    0x29: "802", 0x2A: "803", 0x2B: "810", 0x2C: "900", 0x2D: "902", 0x2E: "904", 0x2F: "906", 0x30: "908",
    0x31: "909", 0x32: "90c", 0x33: "1010", 0x34: "1011", 0x35: "1012", 0x36: "1030", 0x37: "1031", 0x38: "1032",
    0x39: "1033", 0x3A: "602", 0x3B: "705", 0x3C: "805", 0x3D: "1035", 0x3E: "1034", 0x3F: "90a", 0x41: "1100",
    0x42: "1013", 0x43: "1150", 0x44: "1103", 0x45: "1036", 0x46: "1101", 0x47: "1102", 0x48: "1200", 0x49: "1250",
    0x4A: "1151", 0x4C: "942", 0x4E: "1201", 0x4F: "950", 0x51: "9-generic", 0x52: "10-1-generic",
    0x53: "10-3-generic", 0x54: "11-generic", 0x55: "1152", 0x58: "1153", 0x59: "12-generic", 0x5A: "1251",
    0x5F: "9-4-generic",
}  # fmt: skip
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, msgpack.UnpackException)
_DAMAGED = "the AMDGPU metadata note is damaged"


class KernelNote(Record):
    """One kernel's symbols and use of resources."""

    name: str
    descriptor: str
    vgprs: int
    sgprs: int
    lds: int
    scratch: int
    spills: int = 0  # the spilled VGPRs and SGPRs together


class Metadata(Record):
    """The target and the kernels of one code object."""

    processor: str  # from the ELF header: "none" if it names none, empty if it names one we do not know
    target_ids: list[str]  # from the notes, such as gfx90a:xnack+
    kernels: list[KernelNote]


def read_metadata(image: ElfFile) -> Metadata:
    """Return the metadata of a code object. Raise FormatError if a note is damaged."""
    target_ids = []
    kernels = []
    for owner, note_type, content in image.notes():
        if (owner, note_type) != _NOTE:
            continue
        try:
            note = msgpack.unpackb(content, unicode_errors="surrogateescape")
            if "amdhsa.target" in note:
                target_ids.append(note["amdhsa.target"].split("-", 4)[4])
            for kernel in note.get("amdhsa.kernels", ()):
                spills = int(kernel.get(".vgpr_spill_count", 0)) + int(kernel.get(".sgpr_spill_count", 0))
                vgprs = int(kernel[".vgpr_count"])
                sgprs = int(kernel[".sgpr_count"])
                lds = int(kernel[".group_segment_fixed_size"])
                scratch = int(kernel[".private_segment_fixed_size"])
                kernels.append(
                    KernelNote(str(kernel[".name"]), str(kernel[".symbol"]), vgprs, sgprs, lds, scratch, spills)
                )
        except _DAMAGE:
            raise FormatError(_DAMAGED) from None

    number = image.flags & 0xFF  # EF_AMDGPU_MACH
    if number in _PROCESSORS:
        processor = "gfx" + _PROCESSORS[number]
    elif number:
        processor = ""
    else:
        processor = "none"
    return Metadata(processor, target_ids, kernels)


def with_kernels_renamed(notes: memoryview, names: dict[str, str]) -> bytes:
    """Return the content of an object's note section with kernels renamed. The section holds just one note."""
    head = _NOTE_HEAD.size
    _, size, note_type, owner = unpack(_NOTE_HEAD, notes, 0, "the AMDGPU metadata note")
    if (owner.rstrip(b"\0"), note_type) != _NOTE:
        return bytes(notes)
    try:
        note = msgpack.unpackb(notes[head : head + size], unicode_errors="surrogateescape")
        for kernel in note.get("amdhsa.kernels", ()):
            kernel |= {key: names.get(kernel[key], kernel[key]) for key in (".name", ".symbol")}
        content: bytes = msgpack.packb(note, unicode_errors="surrogateescape")
    except _DAMAGE:
        raise FormatError(_DAMAGED) from None
    return _NOTE_HEAD.pack(len(_NOTE[0]) + 1, len(content), note_type, owner) + content + bytes(-len(content) % 4)


def why_notes_clash(image: ElfFile) -> str | None:
    """Return why the image's notes cannot be merged, or None if they can.

    AMD's comgr merges the notes, and loads nothing if that fails.
    """
    contents = (content for owner, note_type, content in image.notes() if (owner, note_type) == _NOTE)
    try:
        notes = [msgpack.unpackb(content, unicode_errors="surrogateescape") for content in contents]
        if any(not {"amdhsa.version", "amdhsa.kernels"} <= note.keys() for note in notes):
            return "a note lacks its version or its kernels"
        if len({(*note["amdhsa.version"], note.get("amdhsa.target")) for note in notes}) > 1:
            return "the notes are for different versions or targets"
    except _DAMAGE:
        return "a note is damaged"

    other_keys = []
    for note in notes:
        other_keys += [key for key in note if key not in ("amdhsa.version", "amdhsa.kernels", "amdhsa.target")]
    if len(other_keys) > len(set(other_keys)):
        return f"two notes have {other_keys[0]}"
    return None
