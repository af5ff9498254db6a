"""Handles objects from HIP's default driver under -fgpu-rdc, whose device code is in offload bundle sections.

Each object registers its own kernels. For that it needs two symbols, which we define: the fat binary, and the place for
the runtime's handle to the fat binary.
"""

from __future__ import annotations

from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import bundle
from pylinkwrap.formats.binary import ByteRange, ObjectId, contains, read_file, write_ranges
from pylinkwrap.formats.bitstream import concatenated_files
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_sections import SHF_ALLOC
from pylinkwrap.formats.identify import OBJECT, open_object
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import reader_of, symbols_of
from pylinkwrap.host.inputs.objects import EmbeddedCode, HostObject, OffloadInfo
from pylinkwrap.host.inputs.search import SCRIPT
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import Producer, VendorLinkResult

_FAT_BINARY = "__hip_fatbin"
_REGISTRATION_PREFIXES = (_FAT_BINARY, "__hip_gpubin_handle")
_OPENMP_DESCRIPTOR = ".omp_offloading.descriptor"
_NOTHING = b"/* This bundle has only device code. */\n"  # a linker script, in place of its host part
_STUB = "__device_stub__"
_COMPILATION_ID = "__hip_cuid_"


class HipBundles(Producer):
    """The producer of relocatable HIP objects from clang's default driver."""

    registers_by_itself = True

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        sections = bundle.section_names(reader)
        if not sections:
            # Bitcode also names that section when it only refers to a fat binary.
            is_finished = not reader.is_bitcode and reader.mentions(b".hip_fatbin")
            is_host_half = not is_finished and reader.may_name(_FAT_BINARY.encode())
            undefined = _registration_of(reader).registration_symbols if is_host_half else ()
            return OffloadInfo(registers_with=("hip",), registration_symbols=undefined) if undefined else None

        code = []
        for section in sections:
            code += _code_in(object_id, reader, section)
        return _registration_of(reader)._replace(code=tuple(code))

    def merge(self, earlier: OffloadInfo, scanned: OffloadInfo, reader: ObjectFile) -> OffloadInfo:
        """Combine the code of both HIP drivers, in the order in which `ld -r` was given their objects."""
        merged = earlier.merged(scanned)
        if not (earlier.code and scanned.code and isinstance(reader, ElfFile)):
            return merged
        return merged._replace(code=_in_input_order(merged.code, reader))

    def check(self, extracted: list[HostObject], link: Link) -> None:
        """Refuse bundle sections of other kinds than HIP's, such as old OpenMP's.

        Only their own driver can link those.
        """
        if link.command.output_kind == RELOCATABLE:
            return
        for host_object in extracted:
            if host_object.has_own_linker:
                continue
            for name in _foreign_sections(host_object)[:1]:
                problem = (
                    f"{host_object.label}: nothing in this link has linked the device code"
                    f" in its old-style section {name}"
                )
                if not name.startswith(f"{bundle.SECTION_PREFIX}openmp"):
                    fix = "Its kind is unknown. Link with the compiler that made it, or use --missing-kernels=warn"
                    _refuse(f"{problem}. {fix}", link)
                elif not _defines(_OPENMP_DESCRIPTOR, link.inputs):
                    _refuse(f"{problem}; compile it with --offload-new-driver", link)

    def run_device_link(
        self, extracted: list[HostObject], unextracted: list[HostObject], dead_kernels: frozenset[str], link: Link
    ) -> VendorLinkResult:
        """Run nothing, but return advice for a failed host link if an object was compiled without its device code."""
        for host_object in extracted:
            if host_object.registration_symbols and not host_object.code:
                advice = (
                    f"{host_object.label} was compiled for the host only, so it needs"
                    f" {host_object.registration_symbols[0]}, which is its device code. Give"
                    " that with --device-input=amdgcn-amd-amdhsa=FILE, or compile without --offload-host-only"
                )
                return VendorLinkResult(advice=(advice,))
        return VendorLinkResult()

    def linked_already(self, objects: list[HostObject], link: Link) -> list[HostObject]:
        """Return the objects that hipcc has already linked.

        hipcc adds an object that defines their registration symbols. Older versions add a linker script instead.
        """
        scripts = (read_file(file.path) for file in link.inputs.files if file.file_type == SCRIPT)
        if any(contains(text, _FAT_BINARY.encode()) for text in scripts):
            return objects
        linked = super().linked_already(objects, link)
        linked_ids = {host_object.id for host_object in linked}
        is_all_linked = all(
            host_object.id in linked_ids
            for host_object in objects
            if host_object.registration_symbols and not host_object.lazy
        )
        if is_all_linked and (linked or _defines(_FAT_BINARY, link.inputs)):
            # An object without registration symbols has only device functions, which went into the same link.
            linked += [host_object for host_object in objects if not host_object.registration_symbols]
        return linked


def unpack_bundle(path: str, copy: str) -> HostObject | None:
    """Unpack an input that is a whole offload bundle, and write its host object to `copy`. Raise FormatError.

    Under -flto or --offload-device-only, the driver writes such a bundle in an object's place.
    """
    host_part, images = bundle.read_fat_object(read_file(path))
    reader = open_object(host_part)
    if reader is None and (len(host_part) or not images):
        return None
    for name in bundle.ids_in(read_file(path)):
        if not _is_known(name):
            fix = "Link with the compiler that made it, or compile without -flto"
            raise Unsupported(
                f"{path}: it is a bundle with code for {name}, which pylinkwrap does not link in that form. {fix}"
            )

    content = ByteRange.of_view(host_part) if reader else ByteRange.of_bytes(_NOTHING)
    write_ranges(copy, [content])
    code = tuple(EmbeddedCode("hip", image.triple, image.arch, ByteRange.of_view(image.content)) for image in images)
    host_object = HostObject(ObjectId(copy, 0, content.size, shown_as=path), False, code=code)
    if reader is None:
        return host_object
    info = _registration_of(reader)
    return host_object._replace(
        container=reader.container,
        machine=reader.machine,
        is_bitcode=reader.is_bitcode,
        registration_symbols=info.registration_symbols,
        registered_kernels=info.registered_kernels,
    )


def _registration_of(reader: ObjectFile) -> OffloadInfo:
    """Return the registration symbols that an object leaves undefined, and the kernels that it registers."""
    symbols = reader.symbols()
    undefined = [
        symbol.name for symbol in symbols if not symbol.defined and symbol.name.startswith(_REGISTRATION_PREFIXES)
    ]
    if not undefined:
        return OffloadInfo()

    # On the host, each kernel has a device stub, and a handle with the kernel's own name.
    stubs = [symbol.name for symbol in symbols if symbol.defined and _STUB in symbol.name]
    defined = {symbol.name for symbol in symbols if symbol.defined}
    kernels = []
    for stub in stubs:
        kernels += [name for name in _kernels_of(stub) if name in defined]
    return OffloadInfo(registration_symbols=tuple(undefined), registered_kernels=tuple(kernels))


def _code_in(object_id: ObjectId, reader: ObjectFile, section: str) -> list[EmbeddedCode]:
    """Return the HIP device objects in a bundle section. It has one for each input of the `ld -r` that made it."""
    offload_kind, triple, arch = bundle.split_id(section.removeprefix(bundle.SECTION_PREFIX))
    if not offload_kind.startswith("hip"):
        return []

    code = []
    for section_offset, content in reader.embedded(section):
        for offset, module in concatenated_files(content):
            if section_offset is None:
                byte_range = ByteRange.of_bytes(bytes(module))
            else:
                byte_range = object_id.byte_range.part(section_offset + offset, module)
            code.append(EmbeddedCode("hip", triple, arch, byte_range))
    return code


def _in_input_order(code: tuple[EmbeddedCode, ...], merged: ElfFile) -> tuple[EmbeddedCode, ...]:
    """Sort the device objects of a merged object as its inputs were, so that the host's weak definitions win.

    Both halves of a HIP compilation define one `__hip_cuid_` variable, and a linker places those in input order.
    """
    positions = {}
    for symbol in merged.symbol_table():
        if symbol.name.startswith(_COMPILATION_ID):
            positions[symbol.name] = symbol.section, symbol.value

    def position_of(embedded: EmbeddedCode) -> tuple[int, int]:
        reader = open_object(embedded.content.view())
        symbols = reader.symbols() if reader else []
        for symbol in symbols:
            if symbol.name in positions:
                return positions[symbol.name]
        return 0, 0

    return tuple(sorted(code, key=position_of))


def _kernels_of(stub: str) -> list[str]:
    """Return the names that the kernel of a device stub may have.

    The kernel's name is the stub's without `__device_stub__`. In a mangled name the length before it changes too, and
    we cannot tell how many of the digits there belong to that length.
    """
    before, _, after = stub.partition(_STUB)
    if not before:
        return [after]

    names = []
    digit_count = len(before) - len(before.rstrip("0123456789"))
    for count in range(1, digit_count + 1):
        length = int(before[-count:]) - len(_STUB)
        names.append(f"{before[:-count]}{length}{after}")
    return names


def _foreign_sections(host_object: HostObject) -> list[str]:
    """Return the object's bundle sections that hold unlinked code of a kind that we do not know."""
    reader = reader_of(host_object.id.byte_range.view())
    if not reader:
        return []

    names = [name for name in bundle.section_names(reader) if not _is_known(name.removeprefix(bundle.SECTION_PREFIX))]
    if names and isinstance(reader, ElfFile):  # a section that the program loads holds finished images
        loaded = {section.name for section in reader.sections if section.flags & SHF_ALLOC}
        return [name for name in names if name not in loaded]
    return names


def _is_known(bundle_id: str) -> bool:
    """Tell whether a bundle's entry with this id holds host code or HIP code."""
    return bundle_id.partition("-")[0] in ("host", "hip", "hipv4")


def _refuse(message: str, link: Link) -> None:
    """Raise Unsupported, or warn, or do nothing, as `--missing-kernels` says."""
    if link.options.missing_kernels in ("", "error"):
        raise Unsupported(message)
    if link.options.missing_kernels == "warn":
        link.diagnostics.warn(message)


def _defines(prefix: str, inputs: Inputs) -> bool:
    """Tell whether an object outside any archive, as a driver adds them, defines a symbol with this prefix."""
    object_files = [file for file in inputs.files if file.file_type == OBJECT]
    for _, reader in inputs.symbols.objects(object_files):
        if any(symbol.defined and symbol.name.startswith(prefix) for symbol in symbols_of(reader)):
            return True
    return False


PRODUCER = HipBundles()
