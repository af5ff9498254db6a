"""Lists the producers, and finds those of an object.

To add one, write a module that defines `PRODUCER`, and list it.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.identify import ARCHIVE, BUNDLE, HEAD_SIZE, identify
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import contents_of, unless_damaged
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo, Scanner
from pylinkwrap.host.inputs.versions import llvm_of_object
from pylinkwrap.record import Record
from pylinkwrap.tables import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pylinkwrap.model.code import DeviceObject
    from pylinkwrap.producers.base import Producer


class ProducerInfo(Record):
    """What we know about a producer without importing its module."""

    module: str
    markers: tuple[bytes, ...] = ()  # parts of the section names of its objects; in bitcode, a symbol's name also does
    options: tuple[str, ...] = ()  # the fields of `Options` that name its code
    registration_symbol: str = ""  # the prefix of a symbol that only its device link defines
    registering: str = ""  # a pattern for the functions with which its objects register their kernels
    handles: str = ""  # the prefix of the hidden symbols that only those functions use
    triples: tuple[str, ...] = ()  # the prefixes of the triples whose code it handles, in any container
    output_markers: tuple[str, ...] = ()  # the prefixes of the sections or imports that show its code in a linked file


HIP_BUNDLES = "hip bundles"
NVCC = "nvcc"
INTEL = "intel"
PRODUCERS = {
    "llvm": ProducerInfo("pylinkwrap.producers.llvm_offload", (b"offloading", b"offload_entries"), ("fatbin_only",)),
    HIP_BUNDLES: ProducerInfo(
        "pylinkwrap.producers.hip_bundles",
        (b"__CLANG_OFFLOAD_BUNDLE__", b".hipFatBinSegment", b"__hip_fatbin"),
        registration_symbol="__hip_fatbin",
        registering="__hip_register_globals|__hip_module_[cd]tor",
        handles="__hip_",
    ),
    NVCC: ProducerInfo(
        "pylinkwrap.producers.nvcc.producer",
        (b".nvFatBinSegment", b"__sti____cudaRegisterAll"),  # the second is all that an object for host LTO shows
        registration_symbol="__cudaRegisterLinkedBinary",
        registering=r"_ZL\d+__nv_cudaEntityRegisterCallback",
    ),
    INTEL: ProducerInfo(
        "pylinkwrap.producers.intel.producer",
        (b"BUNDLE__sycl-", b"BUNDLE__openmp-spir", b".tgtimg"),
        triples=("spir64", "spir-"),
        output_markers=(".tgtimg", ".tgtsym", "_ZN4sycl3_V1"),
    ),
    "gcc": ProducerInfo(
        "pylinkwrap.producers.gcc", (b".gnu.offload_lto_",), output_markers=("GOMP_target", "GOACC_parallel")
    ),
    "rust": ProducerInfo("pylinkwrap.producers.rust.producer", (b"pylinkwrap_rust",)),
    "plain": ProducerInfo("pylinkwrap.producers.plain", options=("device_inputs", "bitcode_libraries")),
}


def producer_named(name: str) -> Producer:
    """Import the module of the producer with this name, and return its Producer."""
    producer: Producer = load(PRODUCERS[name].module, "PRODUCER")
    return producer


def producers_asked_for(options: Options) -> list[Producer]:
    """Return the producers for which the user gave an option that names device code."""
    producers = []
    for name, row in PRODUCERS.items():
        if any(getattr(options, field) for field in row.options):
            producers.append(producer_named(name))
    return producers


def producers_in_output(names: list[str]) -> list[str]:
    """Return the producers whose markers are among `names`, which are a linked file's sections and imports."""
    producers = []
    for producer, row in PRODUCERS.items():
        if any(name.startswith(row.output_markers) for name in names):
            producers.append(producer)
    return producers


def registration_symbols_among(imports: Iterable[str]) -> list[str]:
    """Return the imported symbols that only a device link defines."""
    beginnings = tuple(row.registration_symbol for row in PRODUCERS.values() if row.registration_symbol)
    return sorted(name for name in imports if name.startswith(beginnings))


def advice_on_archives(inputs: Inputs) -> list[str]:
    """Return a note for a failed link if an archive holds whole offload bundles, in which no linker finds symbols."""
    for file in inputs.files:
        if file.file_type != ARCHIVE:
            continue
        for object_id, content in contents_of(file):
            if identify(bytes(content[:HEAD_SIZE])) == BUNDLE:
                return [
                    f"{object_id.label} is a bundle, as HIP's default driver and icpx write under -flto, and no linker"
                    " finds symbols in an archive of those. Compile without -flto or -ipo; for HIP, you can also name"
                    " the objects themselves, or use --offload-new-driver"
                ]
    return []


def code_linked_elsewhere(host_object: HostObject, machine: str = "") -> list[DeviceObject]:
    """Return the object's device code that its own compiler's tools link, such as nvcc's."""
    code = []
    for name in host_object.producers:
        code += producer_named(name).code_linked_by_its_compiler(host_object, machine)
    return code


def scanner() -> Scanner:
    """Return the Scanner that recognises the objects of all producers."""
    markers: list[bytes] = []
    for row in PRODUCERS.values():
        markers += row.markers
    return Scanner(tuple(markers), scan_object)


def scan_object(object_id: ObjectId, reader: ObjectFile, lazy: bool) -> HostObject | None:
    """Return what all producers find in an object, or None if it has nothing to do with offloading.

    Several producers can find something, because a plain linker's `-r` can merge their objects into one.
    """
    marked = unless_damaged(lambda: _producers_marked_in(reader), list[str]())
    if not marked:
        return None

    info: OffloadInfo | None = None
    names = []
    for name, row in PRODUCERS.items():
        has_its_triple = info and row.triples and any(code.triple.startswith(row.triples) for code in info.code)
        if name not in marked and not has_its_triple:
            continue
        try:
            scanned = producer_named(name).scan(object_id, reader)
        except FormatError as error:
            return HostObject(object_id, lazy, is_bitcode=reader.is_bitcode, damage=str(error))
        if scanned is not None:
            names.append(name)
            info = scanned if info is None else producer_named(name).merge(info, scanned, reader)
    if info is None:
        return None

    llvm = llvm_of_object(object_id.byte_range.view(), reader, info.code) if info.code else 0
    return HostObject(
        object_id, lazy, tuple(names), reader.container, reader.machine, reader.is_bitcode, *info, "", llvm
    )


def _producers_marked_in(reader: ObjectFile) -> list[str]:
    """Return the names of the producers that have a marker in the object."""
    return [name for name, row in PRODUCERS.items() if any(map(reader.mentions, row.markers))]
