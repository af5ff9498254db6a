"""What one of nvcc's objects holds.

    __nv_relfatbin   under -rdc=true, its fat binary; other objects have theirs in .nv_fatbin
    __nv_module_id   its id; a device link's object has "def ID" for each object that it serves
    .nvHR*           patterns for the kernels and variables that its host code uses

Its constructor calls __cudaRegisterLinkedBinaryID, which the device link defines. That refers back to __fatbinwrapID.
"""

from __future__ import annotations

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.binary import Extent, decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.fatbin import FatEntry
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.inputs.collect import GCC_LTO
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.record import Record
from pylinkwrap.system.digests import digest

AWAITED, WRAPPER = "__cudaRegisterLinkedBinary", "__fatbinwrap"
LINKED_SECTION = ".nv_fatbin"
_ID, _USES = "__nv_module_id", b".nvHR"


class Offer(Record):
    """One entry of a fat binary, without its code."""

    kind: int
    arch: str
    is_debug: bool
    size: int


class Relocatable(Record):
    """An object that awaits a device link."""

    host: HostObject
    offers: tuple[Offer, ...]
    digest: str  # of all that nvlink reads in it, so that an edit of its host code changes no key

    @property
    def label(self) -> str:
        return self.host.label

    def archs(self, *kinds: int) -> set[str]:
        return {offer.arch for offer in self.offers if offer.kind in kinds}


def read_relocatable(host: HostObject) -> Relocatable:
    file = ElfFile(host.place.extent.view())
    names = [fatbin.RELOCATABLE_SECTION, _ID, *file.section_names(_USES)]
    parts = [part for name in names for section in file.sections_named(name) for part in (name.encode(), section)]
    return Relocatable(host, offers_of(host), digest(*(Extent("", 0, len(part), part) for part in parts)))


def merged_fat_binaries(host: HostObject) -> list[Extent]:
    """Those that await a link, in an object that `ld -r` has made of several. nvlink would read only the first."""
    file = ElfFile(host.place.extent.view())
    binaries = [
        each for section in file.sections_named(fatbin.RELOCATABLE_SECTION) for each in fatbin.split_fatbins(section)
    ]
    texts = (text for section in file.sections_named(_ID) for text in decode(section).split("\0"))
    ids = [text for text in texts if text and not text.startswith("def ")]
    if len(ids) != len(binaries):
        raise InputError(f"{host.label}: its fat binaries do not match its ids; link the objects that it was made from")
    return [Extent.of_view(binary) for own, binary in zip(ids, binaries, strict=True) if AWAITED + own in host.awaits]


def offers_of(host: HostObject, section: str = fatbin.RELOCATABLE_SECTION) -> tuple[Offer, ...]:
    return tuple(Offer(entry.kind, entry.arch, entry.is_debug, entry.size) for entry in _entries(host, section))


def code_of(host: HostObject, section: str = fatbin.RELOCATABLE_SECTION, arch: str = "") -> list[DeviceCode]:
    """Its cubins and PTX, for one architecture or for all. It is lazy."""
    entries = [entry for entry in _entries(host, section) if entry.kind != fatbin.LTO_IR and arch in ("", entry.arch)]
    try:
        contents = [(parse_target(TRIPLE, entry.arch), Extent.of_view(entry.content())) for entry in entries]
    except FormatError as error:
        raise InputError(f"{host.label}: {error}") from None
    return [DeviceCode(host.place, target, "cuda", content, True) for target, content in contents]


def _entries(host: HostObject, name: str) -> list[FatEntry]:
    try:
        sections = ElfFile(host.place.extent.view()).sections_named(name) if not host.is_bitcode else []
        return [entry for section in sections for entries in fatbin.list_fatbins(section) for entry in entries]
    except FormatError as error:
        raise InputError(f"{host.label}: {error}") from None


def awaited_by(reader: ObjectFile) -> tuple[str, ...]:
    """GCC keeps the symbols of an object for its LTO in a table of its own, in which each name ends with a NUL."""
    names = (
        [symbol.name for symbol in reader.symbols() if not symbol.defined] if reader.may_name(AWAITED.encode()) else []
    )
    tables = () if names or reader.is_bitcode else reader.section_names(GCC_LTO + b".symtab")
    for table in (bytes(content) for name in tables for content in reader.sections_named(name)):
        names += [AWAITED + decode(rest.partition(b"\0")[0]) for rest in table.split(AWAITED.encode())[1:]]
    return tuple(name for name in names if name.startswith(AWAITED))


def wrapper_for(awaited: str) -> str:
    return WRAPPER + awaited.removeprefix(AWAITED)
