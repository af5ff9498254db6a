"""What one host object holds for offloading: device code, entries, or a registration of its own."""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import entries, offload
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, ObjectFile
from pylinkwrap.inputs.archives import Place
from pylinkwrap.record import Record

REGISTER_FUNCTIONS = {
    entries.OPENMP: "__tgt_register_lib",
    entries.HIP: "__hipRegisterFatBinary",
    entries.CUDA: "__cudaRegisterFatBinary",
}
OLD_BUNDLE_PREFIX = "__CLANG_OFFLOAD_BUNDLE__"


class EmbeddedCode(Record):
    kind: str
    image_kind: int
    triple: str
    arch: str
    content: Extent


class HostObject(Record):
    place: Place
    lazy: bool  # the linker takes it only if it is needed
    container: str = ""
    machine: str = ""
    is_bitcode: bool = False
    code: tuple[EmbeddedCode, ...] = ()
    entries: tuple[entries.Entry, ...] = ()
    registers: tuple[str, ...] = ()  # the kinds whose images it hands to the runtime itself
    claims_entries: bool = False  # with the whole link's entries, rather than a table of its own
    has_old_bundles: bool = False
    damage: str = ""

    @property
    def label(self) -> str:
        return self.place.label


def scan_object(place: Place, reader: ObjectFile, lazy: bool) -> HostObject | None:
    """None if the object has nothing to do with offloading. Damage matters only if the object is taken."""
    try:
        names = [name for name in reader.section_names() if "ffload" in name or "FFLOAD" in name]
    except FormatError:
        return None
    if not names:
        return None
    try:
        return _scan(place, reader, lazy, names)
    except FormatError as error:
        return HostObject(place, lazy, is_bitcode=reader.is_bitcode, damage=str(error))


def _scan(place: Place, reader: ObjectFile, lazy: bool, names: list[str]) -> HostObject:
    code = [each for section in reader.embedded(OFFLOAD_SECTION) for each in read_code(place, *section)]
    registers = [kind for kind, function in REGISTER_FUNCTIONS.items() if _calls(reader, function)]
    claims = bool(registers) and _claims_entries(reader, names)
    if entries.OPENMP in registers:
        # rustc's host code registers an empty descriptor, and may embed plain input beside it.
        own = [
            each for each in code if is_linked_image(each.content) or (claims and each.image_kind == offload.BITCODE)
        ]
        code = [each for each in code if each not in own]
        if not own and not claims and f"{OFFLOAD_SECTION}.relocatable" not in names:
            registers.remove(entries.OPENMP)
    return HostObject(
        place,
        lazy,
        reader.container,
        reader.machine,
        reader.is_bitcode,
        tuple(code),
        tuple(reader.entries()),
        tuple(registers),
        claims,
        any(name.startswith(OLD_BUNDLE_PREFIX) for name in names),
        "",
    )


def read_code(place: Place, offset: int | None, section: memoryview) -> list[EmbeddedCode]:
    try:
        images = offload.read_offload_binaries(section)
    except FormatError as error:
        raise FormatError(f"damaged {OFFLOAD_SECTION}: {error}") from None
    return [
        EmbeddedCode(
            image.kind,
            image.image_kind,
            image.triple,
            image.arch,
            Extent.of_bytes(bytes(image.content))
            if offset is None
            else place.extent.part(offset + image.offset, image.content),
        )
        for image in images
    ]


def is_linked_image(content: Extent) -> bool:
    head = bytes(content.view()[:18])
    return head.startswith(b"\x7fELF") and head[16:] in (b"\2\0", b"\3\0")


def _calls(reader: ObjectFile, function: str) -> bool:
    if not reader.may_name(function.encode()):
        return False
    return any(symbol.name.removeprefix("__imp_") == function and not symbol.defined for symbol in reader.symbols())


def _claims_entries(reader: ObjectFile, names: list[str]) -> bool:
    starts = {f"__start_{section}" for section in entries.SECTIONS}
    return any(name.endswith("$OA") for name in names) or any(each.name in starts for each in reader.symbols())
