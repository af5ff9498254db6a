"""Reads and writes the section `.pylinkwrap.code`, in which a module records shared device code. This is version 1.

    header   "PLWSHARE", u32 version, u32 unit count, u64 size of all
    unit     20 B id, u32 flags, u32 runtimes, u32 offset of its NUL-ended name, u64 offset and u64 size of its details
    details  MessagePack: {"llvm", "layout", "state", "libraries", "pieces"}; "state" is not used
    piece    one device object: [label, runtime, triple, arch, is lazy, offset, size]

If the first unit's flags say so, the section ends with the symbol summaries of the module's images:

    texts    NUL-ended
    summary  u64 key, u64 origin, u32 text, u16 definitions, u16 references; sorted by key
    trailer  u64 offset of the texts, u32 summary count, u32 text for a symbol that the images leave undefined

The first unit is the module's own, and the others are the libraries that it imported. Offsets count from the header,
and a text's offset from the first text, which is empty. `runtimes` has bit N for the runtime whose entries have the
number N, and bit 16 for nvcc's code. A piece of nvcc's is a whole fat binary: its runtime is "nvcc", and its arch is
empty. Text is bytes. `runtimes/sharing.h` reads all but the details when the module is loaded.
"""

from __future__ import annotations

from struct import Struct
from typing import NamedTuple

import msgpack

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import (
    ByteRange,
    align,
    c_string,
    cut,
    decode,
    encode,
    padding,
    read_file,
    total_size,
    unpack,
)
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION

MAGIC = b"PLWSHARE"
VERSION = 1
_HEADER = Struct("<8sIIQ")
_UNIT = Struct("<20sIIIQQ")
_SUMMARY = Struct("<QQIHH")
_TRAILER = Struct("<QII")

# The bits in a unit's flags.
_HAS_STATE = 1
_IS_REQUIRED = 2
_IS_EXPORTED = 4
_HAS_TRAILER = 8

_ALIGNMENT = 16


class ExportedObject(NamedTuple):
    """One device object of a unit."""

    label: str
    runtime: str
    triple: str
    arch: str
    lazy: bool
    content: ByteRange


class SymbolSummary(NamedTuple):
    """What an image has for one name, and which definitions in another image would have changed that."""

    key: int  # a digest of the name
    origin: int  # a digest of the defining code; 0 if even the same code must not exist twice
    definitions: int  # bits, which shared_libraries/symbol_summaries.py explains
    references: int
    title: str  # for a message

    def clashes_with(self, other: SymbolSummary) -> bool:
        """Tell whether two images with these summaries of one name have to become one image."""
        is_the_same = self.origin != 0 and self.origin == other.origin
        return not is_the_same and bool(self.references & other.definitions or other.references & self.definitions)


class SharedUnit(NamedTuple):
    """One module's own device code."""

    id: str  # a digest of that code
    name: str
    runtime_bits: int
    has_state: bool
    is_exported: bool  # its device objects are in this section
    is_required: bool = True  # the module's code depends on it, so it must be loaded
    llvm: int = 0
    layout: int = -1  # of its entries, as `EntryLayout.llvm` tells them apart; -1 if it has none
    libraries: tuple[str, ...] = ()  # the device linker's, as [TRIPLE=]-lNAME and as TRIPLE=PATH
    objects: tuple[ExportedObject, ...] = ()
    # The summaries of the module's images, including all that it imported; None if they are unknown.
    summaries: tuple[SymbolSummary, ...] | None = None
    undefined_symbol: str = ""  # a symbol that another module has to define, so that this one has no images


def write_units(units: list[SharedUnit]) -> list[ByteRange]:
    """Return the content of the section. The device objects come before the details, which have their offsets."""
    start = _HEADER.size + len(units) * _UNIT.size
    names = [encode(unit.name) + b"\0" for unit in units]
    parts = [ByteRange.of_bytes(b"".join(names))]
    details = []
    size = start + total_size(parts)
    for unit in units:
        descriptions = []
        for exported in unit.objects:
            parts += [padding(size, _ALIGNMENT), exported.content]
            size = align(size, _ALIGNMENT)
            descriptions.append([*map(encode, exported[:4]), exported.lazy, size, exported.content.size])
            size += exported.content.size
        texts = {"state": [], "libraries": list(map(encode, unit.libraries))}
        details.append(msgpack.packb({"llvm": unit.llvm, "layout": unit.layout, **texts, "pieces": descriptions}))

    first_unit = units[0]
    rows: list[bytes] = []
    for unit, name, packed in zip(units, names, details, strict=True):
        flags = unit.has_state * _HAS_STATE | unit.is_required * _IS_REQUIRED | unit.is_exported * _IS_EXPORTED
        if not rows and first_unit.summaries is not None:
            flags |= _HAS_TRAILER
        rows.append(_UNIT.pack(bytes.fromhex(unit.id), flags, unit.runtime_bits, start, size, len(packed)))
        start += len(name)
        size += len(packed)

    trailer = b""
    if first_unit.summaries is not None:
        trailer = _written_summaries(first_unit.summaries, first_unit.undefined_symbol, size)
    head = _HEADER.pack(MAGIC, VERSION, len(units), size + len(trailer)) + b"".join(rows)
    return [ByteRange.of_bytes(head), *parts, ByteRange.of_bytes(b"".join(details) + trailer)]


def _written_summaries(summaries: tuple[SymbolSummary, ...], undefined_symbol: str, start: int) -> bytes:
    """Return the texts, the summaries and the trailer, for a section in which they begin at `start`."""
    texts = bytearray(b"\0" + encode(undefined_symbol) + b"\0")
    rows = []
    for summary in sorted(summaries):
        rows.append(_SUMMARY.pack(summary.key, summary.origin, len(texts), summary.definitions, summary.references))
        texts += encode(summary.title) + b"\0"
    texts += bytes(-(start + len(texts)) % 8)
    return b"".join([texts, *rows, _TRAILER.pack(start, len(rows), 1 if undefined_symbol else 0)])


def units_in(path: str) -> list[SharedUnit]:
    """Return the units of an ELF file, its own first. A file without the section has none."""
    sections = ElfFile(read_file(path)).embedded(SHARED_CODE_SECTION)
    return read_units(ByteRange(path, sections[0].offset or 0, len(sections[0].content))) if sections else []


def read_units(section: ByteRange) -> list[SharedUnit]:
    """Read the units from the content of the section."""
    view = section.view()
    magic, version, count, end = unpack(_HEADER, view, 0, "the header of the shared device code")
    if magic != MAGIC or not count:
        raise FormatError("its shared device code is damaged")
    if version != VERSION:
        raise FormatError(f"its shared device code has version {version}, which needs a newer pylinkwrap")
    units = []
    for digest, flags, kinds, name, offset, size in _UNIT.iter_unpack(
        cut(view, _HEADER.size, count * _UNIT.size, "the units")
    ):
        facts = bool(flags & _HAS_STATE), bool(flags & _IS_EXPORTED), bool(flags & _IS_REQUIRED)
        unit = SharedUnit(digest.hex(), c_string(view, name), kinds, *facts)
        try:
            units.append(_with_details(unit, cut(view, offset, size, "a unit's details"), section, view))
        except (ValueError, TypeError, KeyError, OverflowError, msgpack.UnpackException):
            raise FormatError(f"its description of {unit.name} is damaged") from None
        if len(units) == 1 and flags & _HAS_TRAILER:
            units[0] = _with_summaries(units[0], cut(view, 0, end, "the shared device code"))
    return units


def _with_summaries(unit: SharedUnit, view: memoryview) -> SharedUnit:
    """Return the unit with the summaries that end the section."""
    end = len(view) - _TRAILER.size
    texts, count, undefined = unpack(_TRAILER, view, end, "the trailer of the shared device code")
    rows = cut(view, end - count * _SUMMARY.size, count * _SUMMARY.size, "the symbol summaries")
    summaries = []
    for key, origin, text, definitions, references in _SUMMARY.iter_unpack(rows):
        summaries.append(SymbolSummary(key, origin, definitions, references, c_string(view, texts + text)))
    return unit._replace(summaries=tuple(summaries), undefined_symbol=c_string(view, texts + undefined))


def _with_details(unit: SharedUnit, packed: memoryview, section: ByteRange, view: memoryview) -> SharedUnit:
    """Return the unit with what its MessagePack details say, including its device objects."""
    details = msgpack.unpackb(packed)
    objects = []
    for label, runtime, triple, arch, lazy, offset, size in details["pieces"]:
        content = section.part(offset, cut(view, offset, size, "an exported device object"))
        objects.append(
            ExportedObject(decode(label), decode(runtime), decode(triple), decode(arch), bool(lazy), content)
        )
    return unit._replace(
        llvm=int(details["llvm"]),
        layout=int(details["layout"]),
        libraries=tuple(map(decode, details["libraries"])),
        objects=tuple(objects),
    )
