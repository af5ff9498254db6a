"""The producers. To add one, write a module that has a `PRODUCER`, and add its row."""

from __future__ import annotations

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import Place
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

    from pylinkwrap.model.code import DeviceCode
    from pylinkwrap.producers.base import Producer


class Row(Record):
    module: str
    signs: tuple[bytes, ...] = ()  # parts of the section names of its objects; in bitcode, a symbol's name also does
    options: tuple[str, ...] = ()  # the fields of `Options` that name its code
    awaited: str = ""  # how a symbol begins that stays undefined without its device link
    registering: str = ""  # a pattern for the functions with which its objects register their kernels
    handles: str = ""  # how the hidden symbols begin that only those functions use
    triples: tuple[str, ...] = ()  # how those begin whose code is its own, in whichever container
    traces: tuple[str, ...] = ()  # how a section's or an import's name begins, in a finished file that it has a part in


HIP_BUNDLES, NVCC, INTEL = "hip bundles", "nvcc", "intel"
PRODUCERS = {
    "llvm": Row("pylinkwrap.producers.llvm_offload", (b"offloading", b"offload_entries"), ("fatbin_only",)),
    HIP_BUNDLES: Row(
        "pylinkwrap.producers.hip_bundles",
        (b"__CLANG_OFFLOAD_BUNDLE__", b".hipFatBinSegment", b"__hip_fatbin"),
        awaited="__hip_fatbin",
        registering="__hip_register_globals|__hip_module_[cd]tor",
        handles="__hip_",
    ),
    NVCC: Row(
        "pylinkwrap.producers.nvcc.producer",
        (b".nvFatBinSegment", b"__sti____cudaRegisterAll"),  # the second is all that an object for host LTO shows
        awaited="__cudaRegisterLinkedBinary",
        registering=r"_ZL\d+__nv_cudaEntityRegisterCallback",
    ),
    INTEL: Row(
        "pylinkwrap.producers.intel",
        (b"BUNDLE__sycl-", b"BUNDLE__openmp-spir", b".tgtimg"),
        triples=("spir64", "spir-"),
        traces=(".tgtimg", ".tgtsym", "_ZN4sycl3_V1"),
    ),
    "gcc": Row("pylinkwrap.producers.gcc", (b".gnu.offload_lto_",), traces=("GOMP_target", "GOACC_parallel")),
    "rust": Row("pylinkwrap.producers.rust.producer", (b"pylinkwrap_rust",)),
    "plain": Row("pylinkwrap.producers.plain", options=("device_inputs", "bitcode_libraries")),
}


def producer_named(name: str) -> Producer:
    producer: Producer = load(PRODUCERS[name].module, "PRODUCER")
    return producer


def producers_asked_for(options: Options) -> list[Producer]:
    rows = PRODUCERS.items()
    return [producer_named(name) for name, row in rows if any(getattr(options, field) for field in row.options)]


def producers_traced_by(names: list[str]) -> list[str]:
    """Return the producers that have a part in a finished file with these sections and imports."""
    return [producer for producer, row in PRODUCERS.items() if any(name.startswith(row.traces) for name in names)]


def awaited_among(imports: Iterable[str]) -> list[str]:
    """Return the imported symbols that only a device link defines."""
    beginnings = tuple(row.awaited for row in PRODUCERS.values() if row.awaited)
    return sorted(name for name in imports if name.startswith(beginnings))


def advice_on_archives(inputs: Inputs) -> list[str]:
    """Return a note for a failed link if an archive holds whole offload bundles, in which no linker finds symbols."""
    members = (member for file in inputs.files if file.kind == ARCHIVE for member in contents_of(file))
    for place in (place for place, view in members if identify(bytes(view[:HEAD_SIZE])) == BUNDLE):
        return [
            f"{place.label} is a bundle, as HIP's default driver and icpx write under -flto, and no linker finds"
            " symbols in an archive of those. Compile without -flto or -ipo; for HIP, you can also name the objects on"
            " the line, or use --offload-new-driver"
        ]
    return []


def code_linked_elsewhere(host: HostObject, machine: str = "") -> list[DeviceCode]:
    """That which the object's own compiler links."""
    return [code for name in host.producers for code in producer_named(name).code_linked_by_its_compiler(host, machine)]


def scanner() -> Scanner:
    return Scanner(tuple(sign for row in PRODUCERS.values() for sign in row.signs), scan_object)


def scan_object(place: Place, reader: ObjectFile, lazy: bool) -> HostObject | None:
    """A plain linker's `-r` can merge the objects of several producers into one."""
    held: OffloadInfo | None = None
    names, signed = [], unless_damaged(lambda: _signed_by(reader), list[str]())
    for name, row in PRODUCERS.items() if signed else ():
        if name in signed or (held and row.triples and any(code.triple.startswith(row.triples) for code in held.code)):
            try:
                holdings = producer_named(name).scan(place, reader)
            except FormatError as error:
                return HostObject(place, lazy, is_bitcode=reader.is_bitcode, damage=str(error))
            if holdings is not None:
                names.append(name)
                held = holdings if held is None else producer_named(name).merge(held, holdings)
    if held is None:
        return None
    llvm = llvm_of_object(place.extent.view(), reader, held.code) if held.code else 0
    return HostObject(place, lazy, tuple(names), reader.container, reader.machine, reader.is_bitcode, *held, "", llvm)


def _signed_by(reader: ObjectFile) -> list[str]:
    return [name for name, row in PRODUCERS.items() if any(map(reader.mentions, row.signs))]
