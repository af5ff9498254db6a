"""Reads nvcc's objects.

    __nv_relfatbin   under -rdc=true, the object's fat binary; other objects have theirs in .nv_fatbin
    __nv_module_id   the object's id; an object from `nvcc -dlink` has "def ID" for each object that it was made from
    .nvHR*           patterns for the kernels and variables that the host code uses

The constructor of a relocatable object calls the registration function __cudaRegisterLinkedBinaryID, which the device
link defines. The device link refers back to __fatbinwrapID, a wrapper that points at the object's fat binary.

`ld -r`, `nvcc -r` and a shared library's link concatenate these sections, so one file may have several ids.
"""

from __future__ import annotations

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import elf, fatbin
from pylinkwrap.formats.binary import ByteRange, cut, decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.fatbin import FatEntry
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.inputs.collect import GCC_LTO
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.record import Record

AWAITED, WRAPPER = "__cudaRegisterLinkedBinary", "__fatbinwrap"
LINKED_SECTION, ID_SECTION = ".nv_fatbin", "__nv_module_id"
_USES = b".nvHR"
_POINTER_IN_WRAPPER = 8  # the offset of the pointer to the fat binary


class Offer(Record):
    """One entry of a fat binary, without its code."""

    kind: int
    arch: str
    is_debug: bool
    size: int


class UnlinkedBinary(Record):
    """A fat binary that a device link has to read."""

    function: str  # the registration function of its object
    content: ByteRange
    offers: tuple[Offer, ...]


class Relocatable(Record):
    """An object that needs a device link, or several such objects inside a shared library."""

    host: HostObject
    binaries: tuple[UnlinkedBinary, ...]
    host_uses: dict[str, ByteRange]  # the .nvHR* sections, by name
    is_library: bool

    @property
    def label(self) -> str:
        return self.host.label

    @property
    def offers(self) -> tuple[Offer, ...]:
        return tuple(offer for binary in self.binaries for offer in binary.offers)

    def archs(self, *kinds: int) -> set[str]:
        return {offer.arch for offer in self.offers if offer.kind in kinds}


def read_relocatable(host_object: HostObject) -> Relocatable:
    """Find the fat binaries that belong to the registration functions in `registration_symbols`."""
    file = ElfFile(host_object.id.byte_range.view())
    host_uses = {}
    for section in file.sections_mentioning(_USES):
        host_uses[section.name] = host_object.id.byte_range.part(section.offset, file.content(section))
    return Relocatable(
        host_object, _unlinked_binaries(host_object, file), host_uses, is_library=not file.is_relocatable
    )


def _unlinked_binaries(host_object: HostObject, file: ElfFile) -> tuple[UnlinkedBinary, ...]:
    """Return the fat binaries that hold the object's code, with each function in only one of them."""
    sections = [section for section in file.sections if section.name == fatbin.RELOCATABLE_SECTION]
    if not sections:
        return ()

    try:
        offsets = dict.fromkeys(host_object.registration_symbols, 0)
        if not file.is_relocatable or len(fatbin.split_fatbins(file.content(sections[0]))) > 1:
            offsets = _fat_binary_offsets(file, host_object.registration_symbols, sections[0].address)

        binaries = []
        for name, offset in sorted(offsets.items(), key=lambda item: item[1]):
            content = fatbin.fatbin_at(file.content(sections[0]), offset)
            extent = host_object.id.byte_range.part(sections[0].offset + offset, content)
            binaries.append(UnlinkedBinary(name, extent, _offers_in(content)))
        return tuple(_without_repeated_code(host_object, binaries))
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None


def _fat_binary_offsets(file: ElfFile, names: tuple[str, ...], section_address: int) -> dict[str, int]:
    """Map each registration function to the offset of its fat binary, by following the pointer in its wrapper."""
    symbols = file.symbol_table()
    wrappers = {symbol.name: symbol for symbol in symbols if symbol.name.startswith(WRAPPER) and symbol.section > 0}
    pointers: dict[int, dict[int, int]] = {}  # by section number
    offsets = {}
    for name in names:
        wrapper = wrappers.get(wrapper_for(name))
        if wrapper is None:
            raise FormatError(f"it calls {name}, but has no fat binary for it")

        home = file.section_at(wrapper.section)
        if home.number not in pointers:
            relocations = file.relocations(home) if file.is_relocatable else file.dynamic_relocations()
            pointers[home.number] = {at: _value_of(symbols, index) + addend for at, _, index, addend in relocations}

        # Packed relative relocations leave their addends in the section.
        address = wrapper.value + _POINTER_IN_WRAPPER
        stored = cut(file.content(home), address - home.address, 8, "the wrapper of a fat binary")
        offsets[name] = pointers[home.number].get(address, int.from_bytes(stored, "little")) - section_address
    return offsets


def _value_of(symbols: list[elf.ElfSymbol], index: int) -> int:
    if index >= len(symbols):
        raise FormatError("a relocation names a symbol that does not exist")
    return symbols[index].value


def _without_repeated_code(host_object: HostObject, binaries: list[UnlinkedBinary]) -> list[UnlinkedBinary]:
    """Choose between the fat binary that `nvcc -r` has merged and the original ones, which follow it in the file.

    The merged one is what nvcc would link. Its symbols show which of the later fat binaries it replaces.
    """
    originals = [binary for binary in binaries if source_file_of(binary.function)]
    if len(originals) in (0, len(binaries)):
        return binaries
    if any(all(offer.kind == fatbin.LTO_IR for offer in binary.offers) for binary in originals):
        return originals  # NVIDIA's IR shows us no symbols

    chosen = []
    merged_symbols: set[str] = set()
    for binary in binaries:
        symbols = (symbol for code in _code_in(host_object, binary.content.view()) for symbol in code.symbols())
        strong = {symbol.name for symbol in symbols if symbol.defined and not symbol.weak}
        if strong.isdisjoint(merged_symbols):
            chosen.append(binary)
        if not source_file_of(binary.function):
            merged_symbols |= strong
    return chosen


def source_file_of(registration_function: str) -> str | None:
    """Return the part of an id that names the source file, or None for the id of code that `nvcc -r` has merged.

    An id is _HASH_LENGTH_FILE_SYMBOL. An edit of the file can change only the last part.
    """
    fields = registration_function.removeprefix(AWAITED).split("_", 3)
    if len(fields) < 4 or len(fields[1]) != 8 or not fields[2].isdecimal():
        return None
    return f"{fields[1]}_{fields[3][: int(fields[2])]}"


def _offers_in(fat_binaries: memoryview) -> tuple[Offer, ...]:
    return tuple(Offer(entry.kind, entry.arch, entry.is_debug, entry.size) for entry in _entries_in(fat_binaries))


def offers_of(host_object: HostObject, section: str) -> tuple[Offer, ...]:
    """List the entries of all fat binaries in a section."""
    try:
        return tuple(offer for content in _sections(host_object, section) for offer in _offers_in(content))
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None


def code_of(host_object: HostObject, section: str = fatbin.RELOCATABLE_SECTION, arch: str = "") -> list[DeviceObject]:
    """Return an object's cubins and PTX as lazy code, for one architecture or for all."""
    try:
        return [code for content in _sections(host_object, section) for code in _code_in(host_object, content, arch)]
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None


def _sections(host_object: HostObject, name: str) -> list[memoryview]:
    return [] if host_object.is_bitcode else ElfFile(host_object.id.byte_range.view()).sections_named(name)


def _entries_in(fat_binaries: memoryview) -> list[FatEntry]:
    return [entry for entries in fatbin.list_fatbins(fat_binaries) for entry in entries]


def _code_in(host_object: HostObject, fat_binaries: memoryview, arch: str = "") -> list[DeviceObject]:
    code = []
    for entry in _entries_in(fat_binaries):
        if entry.kind != fatbin.LTO_IR and arch in ("", entry.arch):
            target = parse_target(TRIPLE, entry.arch)
            code.append(DeviceObject(host_object.id, target, "cuda", ByteRange.of_view(entry.content()), True))
    return code


def awaited_by(reader: ObjectFile) -> tuple[str, ...]:
    """Return the registration functions that an object calls and does not define."""
    names = []
    if reader.may_name(AWAITED.encode()):
        names = [symbol.name for symbol in reader.symbols() if not symbol.defined]

    # GCC keeps the symbols of an object for its LTO in a table of its own, in which each name ends with a NUL.
    tables = () if names or reader.is_bitcode else reader.section_names(GCC_LTO + b".symtab")
    for table in (bytes(content) for name in tables for content in reader.sections_named(name)):
        names += [AWAITED + decode(rest.partition(b"\0")[0]) for rest in table.split(AWAITED.encode())[1:]]
    return tuple(name for name in names if name.startswith(AWAITED))


def wrapper_for(awaited: str) -> str:
    """Return the name of the fat binary wrapper that belongs to a registration function."""
    return WRAPPER + awaited.removeprefix(AWAITED)
