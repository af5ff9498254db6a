"""The runtimes. To add one, write a module that has a `RUNTIME`, with its C source, and add its row.

A row has what it takes to recognise the runtime's code and entries. Its key is called a kind.
"""

from __future__ import annotations

import os

from pylinkwrap.devices.table import device_name
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats import identify, offload
from pylinkwrap.formats.entries import SHARED_SECTION, Entry, EntryLayout
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, Symbol
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.record import Record
from pylinkwrap.tables import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.runtimes.base import Runtime


class RuntimeInfo(Record):
    module: str
    title: str
    numbers: tuple[int, ...]  # in offload binaries and entries; the first is today's
    register_function: str  # it has REGISTER_SIGN in it
    entry_section: str = ""  # up to LLVM 20
    image_section: str = OFFLOAD_SECTION  # of linked images
    magic_numbers: tuple[bytes, ...] = ()  # of its fat binaries
    unlinked_sections: tuple[str, ...] = ()  # with fat binaries of relocatable code

    @property
    def number(self) -> int:
        return self.numbers[0]

    @property
    def fat_binary_sections(self) -> tuple[str, ...]:
        return self.image_section, *self.unlinked_sections


OPENMP, CUDA, HIP, SYCL = "openmp", "cuda", "hip", "sycl"
# A kernel that could go to several runtimes goes to the first.
RUNTIMES = {
    OPENMP: RuntimeInfo("pylinkwrap.runtimes.openmp", "OpenMP", (1,), "__tgt_register_lib", "omp_offloading_entries"),
    CUDA: RuntimeInfo("pylinkwrap.runtimes.cuda", "CUDA", (2,), "__cudaRegisterFatBinary", "cuda_offloading_entries",
                ".nv_fatbin", (b"\x50\xed\x55\xba",), ("__nv_relfatbin",)),
    HIP: RuntimeInfo("pylinkwrap.runtimes.hip", "HIP", (4, 3), "__hipRegisterFatBinary", "hip_offloading_entries",
               ".hip_fatbin", (b"__CL", b"CCOB")),
    SYCL: RuntimeInfo("pylinkwrap.runtimes.sycl", "SYCL", (8,), "__sycl_register_lib", "sycl_offloading_entries"),
}  # fmt: skip
REGISTER_MARKER = b"egister"  # so that one search rules out nearly every object
_OF_ANY_COMPILER = ("__clang_gpu_used_external", ".offloading.", "llvm.", "DW.ref.")


def runtime_for(kind: str) -> Runtime:
    runtime: Runtime = load(RUNTIMES[kind].module, "RUNTIME")
    return runtime


def preferred_runtime(kinds: set[str]) -> str:
    """The first of these in the table, or else the table's first."""
    return next((kind for kind in RUNTIMES if kind in kinds), next(iter(RUNTIMES)))


def fat_binary_sections() -> list[str]:
    """Return the names of the sections in which runtimes have containers of their own."""
    return [name for row in RUNTIMES.values() if row.magic_numbers for name in row.fat_binary_sections]


def runtime_numbered(number: int) -> str:
    for kind, row in RUNTIMES.items():
        if number in row.numbers:
            return kind
    return f"kind {number}"


def entry_section(kind: str, layout: EntryLayout) -> str:
    return SHARED_SECTION if layout.has_shared_section else RUNTIMES[kind].entry_section


class EntryRuntimes:
    """Tells entries' runtimes. It remembers its answers, because a link can have very many entries."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[str, int]] = {}

    def runtime(self, entry: Entry) -> str:
        kind, _ = self._look_up(entry)
        return kind

    def runtime_if_bound(self, entry: Entry) -> str:
        """Empty for an entry that names nothing on the device."""
        kind, symbolless_flags = self._look_up(entry)
        return "" if entry.flags & symbolless_flags else kind

    def _look_up(self, entry: Entry) -> tuple[str, int]:
        key = entry.section, entry.kind_number
        if key not in self._known:
            own = (
                kind
                for kind, row in RUNTIMES.items()
                if row.entry_section and entry.section.startswith(row.entry_section)
            )
            kind = next(own, "") or runtime_numbered(entry.kind_number)
            self._known[key] = kind, runtime_for(kind).symbolless_flags if kind in RUNTIMES else 0
        return self._known[key]


def refuse_unsupported(label: str, kind: str, target: Target) -> None:
    if kind and kind not in RUNTIMES:
        raise Unsupported(f"{label}: offload {kind} is not supported; link it with LLVM's clang-linker-wrapper")
    if kind and not can_run(kind, target):
        raise Unsupported(f"{label}: {kind} code for {target} is not supported")


def can_run(kind: str, target: Target) -> bool:
    """Of a device that we do not know, we cannot say that it does not."""
    return device_name(target) in (*runtime_for(kind).devices, "")


def section_for_container(head: bytes) -> str:
    """Where a link would store the container that starts so; empty if it is none."""
    if head.startswith(offload.MAGIC):
        return OFFLOAD_SECTION
    return next((row.image_section for row in RUNTIMES.values() if head.startswith(row.magic_numbers)), "")


def users_definitions(code: DeviceObject) -> list[Symbol]:
    """Without what compilers add to every file or kernel."""
    defined = [symbol for symbol in code.symbols() if symbol.defined]
    names = set(users_names([symbol.name for symbol in defined]))
    return [symbol for symbol in defined if symbol.name in names]


def users_variables(code: DeviceObject) -> list[str]:
    """The mutable ones, static ones included."""
    return users_names(code.mutable_variables())


def users_names(names: list[str]) -> list[str]:
    """Return the names without those that compilers add to every file or kernel."""
    runtimes = list(map(runtime_for, RUNTIMES))
    plain = (name for name in names if not name.startswith(_OF_ANY_COMPILER))
    return [name for name in plain if not any(runtime.is_bookkeeping(name) for runtime in runtimes)]


def is_supplied(kind: str, inputs: Inputs) -> bool:
    """A file's name only says where to look first."""
    wanted, names = {RUNTIMES[kind].register_function}, runtime_for(kind).libraries[:1]
    likely = [file for file in inputs.files if any(name in os.path.basename(file.path) for name in names)]
    likely += [file for file in inputs.files if file.file_type == identify.SHARED]
    return bool(inputs.symbols.defined(wanted, likely) or inputs.symbols.defined(wanted))


def is_named_without_folder(kind: str, inputs: Inputs) -> bool:
    return any(f"-l{name}" in inputs.missing for name in runtime_for(kind).libraries)


def folders_the_line_lacks(link: Link) -> list[str]:
    """Return the folders of the runtimes that the command line names without saying where they are."""
    kinds = [kind for kind in RUNTIMES if link.inputs.missing and is_named_without_folder(kind, link.inputs)]
    return [folder for kind in kinds for folder in runtime_for(kind).library_dirs(link.toolchain, link.options)]
