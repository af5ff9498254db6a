"""Reads nvcc's objects.

    __nv_relfatbin   under -rdc=true, the object's fat binary; other objects have theirs in .nv_fatbin
    __nv_module_id   the object's id; an object from `nvcc -dlink` has "def ID" for each object that it was made from
    .nvHR*           patterns for the kernels and variables that the host code uses

The constructor of a relocatable object calls the registration function __cudaRegisterLinkedBinaryID, which the device
link defines. The device link refers back to __fatbinwrapID, a wrapper that points at the object's fat binary.

`ld -r`, `nvcc -r` and a shared library's link concatenate these sections, so one file may have several ids.
"""

from __future__ import annotations

from itertools import chain

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import elf_symbols, fatbin
from pylinkwrap.formats.binary import ByteRange, cut, decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.fatbin import FatEntry
from pylinkwrap.formats.object_file import ObjectFile, Symbol
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.inputs.collect import GCC_LTO
from pylinkwrap.host.inputs.index import reader_of, symbols_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.record import Record

DEVICE_RUNTIME = "libcudadevrt.a"
FUNCTION_PREFIX = "__cudaRegisterLinkedBinary"
WRAPPER_PREFIX = "__fatbinwrap"
LINKED_SECTION = ".nv_fatbin"
ID_SECTION = "__nv_module_id"
_HOST_USES_PREFIX = b".nvHR"
_POINTER_IN_WRAPPER = 8  # the offset of the pointer to the fat binary


class EntrySummary(Record):
    """One entry of a fat binary, without its code."""

    kind: int
    arch: str
    is_debug: bool
    size: int


class UnlinkedBinary(Record):
    """A fat binary that a device link has to read."""

    function: str  # the registration function of its object
    content: ByteRange
    entries: tuple[EntrySummary, ...]


class Relocatable(Record):
    """An object that needs a device link, or several such objects inside a shared library."""

    host_object: HostObject
    binaries: tuple[UnlinkedBinary, ...]
    host_uses: dict[str, ByteRange]  # the .nvHR* sections, by name
    is_library: bool
    is_imported: bool = False  # a library has exported this code, and its host code registers the kernels
    is_partial_link: bool = False  # `ld -r` may have merged any compiler's code into it

    @property
    def label(self) -> str:
        return self.host_object.label

    @property
    def entries(self) -> tuple[EntrySummary, ...]:
        return tuple(chain.from_iterable(binary.entries for binary in self.binaries))

    @property
    def has_debug_code(self) -> bool:
        return any(entry.is_debug for entry in self.entries)

    def archs(self, *kinds: int) -> set[str]:
        """Return the architectures of the entries of these kinds, such as `fatbin.CUBIN`."""
        return {entry.arch for entry in self.entries if entry.kind in kinds}


def read_relocatable(host_object: HostObject) -> Relocatable:
    """Find the fat binaries that belong to the registration functions in `registration_symbols`."""
    file = ElfFile(host_object.id.byte_range.view())
    host_uses = {}
    for section in file.sections_mentioning(_HOST_USES_PREFIX):
        host_uses[section.name] = host_object.id.byte_range.part(section.offset, file.content(section))
    binaries = _unlinked_binaries(host_object, file)
    if not file.is_relocatable:
        return Relocatable(host_object, binaries, host_uses, is_library=True)
    return Relocatable(host_object, binaries, host_uses, is_library=False, is_partial_link=file.is_partial_link())


def _unlinked_binaries(host_object: HostObject, file: ElfFile) -> tuple[UnlinkedBinary, ...]:
    """Return the fat binaries that hold the object's code, with each function in only one of them."""
    candidates = file.sections_mentioning(fatbin.RELOCATABLE_SECTION.encode())
    sections = [section for section in candidates if section.name == fatbin.RELOCATABLE_SECTION]
    if not sections:
        return ()

    try:
        offsets = dict.fromkeys(host_object.registration_symbols, 0)
        if not file.is_relocatable or len(fatbin.split_fatbins(file.content(sections[0]))) > 1:
            offsets = _fat_binary_offsets(file, host_object.registration_symbols, sections[0].address)

        binaries = []
        for name, offset in sorted(offsets.items(), key=lambda item: item[1]):
            content = fatbin.fatbin_at(file.content(sections[0]), offset)
            byte_range = host_object.id.byte_range.part(sections[0].offset + offset, content)
            binaries.append(UnlinkedBinary(name, byte_range, summarise_entries(content)))
        return tuple(_without_repeated_code(host_object, binaries))
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None


def _fat_binary_offsets(file: ElfFile, names: tuple[str, ...], section_address: int) -> dict[str, int]:
    """Map each registration function to the offset of its fat binary, by following the pointer in its wrapper."""
    symbols = file.symbol_table()
    wrappers = {}
    for symbol in symbols:
        if symbol.name.startswith(WRAPPER_PREFIX) and symbol.section > 0:
            wrappers[symbol.name] = symbol

    pointers: dict[int, dict[int, int]] = {}  # by section number
    offsets = {}
    for name in names:
        wrapper = wrappers.get(wrapper_for(name))
        if wrapper is None:
            raise FormatError(f"it calls {name}, but has no fat binary for it")

        section = file.section_at(wrapper.section)
        if section.number not in pointers:
            relocations = file.relocations(section) if file.is_relocatable else file.dynamic_relocations()
            pointers[section.number] = {at: _value_of(symbols, index) + addend for at, _, index, addend in relocations}

        # Packed relative relocations leave their addends in the section.
        address = wrapper.value + _POINTER_IN_WRAPPER
        stored = cut(file.content(section), address - section.address, 8, "the wrapper of a fat binary")
        pointer = pointers[section.number].get(address, int.from_bytes(stored, "little"))
        offsets[name] = pointer - section_address
    return offsets


def _value_of(symbols: list[elf_symbols.ElfSymbol], index: int) -> int:
    """Return the value of the symbol with this index. Raise FormatError if there is no such symbol."""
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
    for binary in originals:
        if all(entry.kind == fatbin.LTO_IR for entry in binary.entries):
            return originals  # NVIDIA's IR shows us no symbols.

    chosen = []
    merged_symbols: set[str] = set()
    for binary in binaries:
        strong: set[str] = set()
        for device_object in _code_in(host_object, binary.content.view()):
            strong.update(symbol.name for symbol in device_object.symbols() if symbol.defined and not symbol.weak)
        if strong.isdisjoint(merged_symbols):
            chosen.append(binary)
        if not source_file_of(binary.function):
            merged_symbols |= strong
    return chosen


def source_file_of(registration_function: str) -> str | None:
    """Return the part of an id that names the source file, or None for the id of code that `nvcc -r` has merged.

    An id is _HASH_LENGTH_FILE_SYMBOL. An edit of the file can change only the last part.
    """
    fields = registration_function.removeprefix(FUNCTION_PREFIX).split("_", 3)
    if len(fields) < 4 or len(fields[1]) != 8 or not fields[2].isdecimal():
        return None
    return f"{fields[1]}_{fields[3][: int(fields[2])]}"


def summarise_entries(fat_binaries: memoryview) -> tuple[EntrySummary, ...]:
    """Describe the entries that nvlink reads or writes. Raise FormatError if one is of a kind that we do not know."""
    summaries = []
    for entry in _entries_in(fat_binaries):
        if entry.kind not in (*fatbin.READABLE_KINDS, fatbin.LTO_IR):
            raise FormatError(
                f"its fat binary has an entry of kind {entry.kind}, which this version of pylinkwrap does not know"
            )
        if entry.kind not in (fatbin.RELOCATABLE_PTX, fatbin.TILE_IR):
            summaries.append(EntrySummary(entry.kind, entry.arch, entry.is_debug, entry.size))
    return tuple(summaries)


def entries_of(host_object: HostObject, section: str) -> tuple[EntrySummary, ...]:
    """List the entries of all fat binaries in a section."""
    entries: list[EntrySummary] = []
    try:
        for content in _sections(host_object, section):
            entries += summarise_entries(content)
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None
    return tuple(entries)


def code_of(
    host_object: HostObject, section: str = fatbin.RELOCATABLE_SECTION, arch: str | None = None
) -> list[DeviceObject]:
    """Return an object's cubins and PTX as lazy code, for one architecture or for all."""
    device_objects = []
    try:
        for content in _sections(host_object, section):
            device_objects += _code_in(host_object, content, arch)
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None
    return device_objects


def device_symbols_of(host_object: HostObject) -> set[str]:
    """Return the device symbols that an object defines for any architecture."""
    symbols: list[Symbol] = []
    for device_object in code_of(host_object):
        symbols += device_object.symbols()
    if not symbols:  # We cannot read NVIDIA's IR, but the host half has a dummy for each device function.
        symbols += symbols_of(reader_of(host_object.id.byte_range.view()))
    return {symbol.name for symbol in symbols if symbol.defined}


def _sections(host_object: HostObject, name: str) -> list[memoryview]:
    """Return the contents of the object's sections with this name. Bitcode has none."""
    return [] if host_object.is_bitcode else ElfFile(host_object.id.byte_range.view()).sections_named(name)


def _entries_in(fat_binaries: memoryview) -> list[FatEntry]:
    """Return the entries of all the fat binaries in a section."""
    return list(chain.from_iterable(fatbin.list_fatbins(fat_binaries)))


def _code_in(host_object: HostObject, fat_binaries: memoryview, arch: str | None = None) -> list[DeviceObject]:
    """Return the cubins and the PTX in these fat binaries as lazy device objects, for one architecture or all."""
    code = []
    for entry in _entries_in(fat_binaries):
        if entry.kind in (fatbin.PTX, fatbin.CUBIN) and arch in (None, entry.arch):
            target = parse_target(TRIPLE, entry.arch)
            code.append(DeviceObject(host_object.id, target, "cuda", ByteRange.of_view(entry.content()), True))
    return code


def undefined_registration_functions(reader: ObjectFile) -> tuple[str, ...]:
    """Return the registration functions that an object calls and does not define."""
    prefix = FUNCTION_PREFIX.encode()
    names = []
    if reader.may_name(prefix):
        names = [symbol.name for symbol in reader.symbols_starting_with(FUNCTION_PREFIX) if not symbol.defined]

    # GCC keeps the symbols of an object for its LTO in a table of its own.
    if not names and not reader.is_bitcode:
        for section_name in reader.section_names(GCC_LTO + b".symtab"):
            for table in reader.sections_named(section_name):
                names += names_with_prefix(table, FUNCTION_PREFIX)
    return tuple(name for name in names if name.startswith(FUNCTION_PREFIX))


def names_with_prefix(table: memoryview, prefix: str) -> list[str]:
    """Return each string in a string table from an occurrence of the prefix to the next NUL.

    A string may be the end of a longer name, because a string table can store one name as the tail of another.
    """
    return [prefix + decode(rest.partition(b"\0")[0]) for rest in bytes(table).split(prefix.encode())[1:]]


def wrapper_for(registration_function: str) -> str:
    """Return the name of the fat binary wrapper that belongs to a registration function."""
    return WRAPPER_PREFIX + registration_function.removeprefix(FUNCTION_PREFIX)
