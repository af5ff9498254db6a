"""Lists the offloading runtimes, with the facts by which we recognise their code and entries.

To add a runtime, write its C source and a module that defines `RUNTIME`, and add it to `RUNTIMES`. A parameter called
`kind` is a key of that table, which LLVM calls the offload kind.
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
    """What we know about a runtime without importing its module."""

    module: str
    title: str
    numbers: tuple[int, ...]  # its offload kind in offload binaries and entries, the current number first
    register_function: str  # the name must contain REGISTER_MARKER
    entry_section: str = ""  # the section of its entries, up to LLVM 20
    image_section: str = OFFLOAD_SECTION  # the section of its linked images
    magic_numbers: tuple[bytes, ...] = ()  # the bytes that its fat binaries start with
    unlinked_sections: tuple[str, ...] = ()  # the sections with fat binaries of relocatable code

    @property
    def number(self) -> int:
        """Return the offload kind that current versions of LLVM write."""
        return self.numbers[0]

    @property
    def fat_binary_sections(self) -> tuple[str, ...]:
        """Return the names of all sections that can hold the runtime's fat binaries."""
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
_COMPILER_PREFIXES = ("__clang_gpu_used_external", ".offloading.", "llvm.", "DW.ref.")


def runtime_for(kind: str) -> Runtime:
    """Import the module of the runtime with this name, and return its Runtime."""
    runtime: Runtime = load(RUNTIMES[kind].module, "RUNTIME")
    return runtime


def preferred_runtime(kinds: set[str]) -> str:
    """Return the one of these runtimes that comes first in the table. If there is none, return the table's first."""
    return next((kind for kind in RUNTIMES if kind in kinds), next(iter(RUNTIMES)))


def fat_binary_sections() -> list[str]:
    """Return the names of the sections in which runtimes have containers of their own."""
    return [name for row in RUNTIMES.values() if row.magic_numbers for name in row.fat_binary_sections]


def runtime_numbered(number: int) -> str:
    """Return the name of the runtime with this offload kind, or "kind N" if we do not know it."""
    for kind, row in RUNTIMES.items():
        if number in row.numbers:
            return kind
    return f"kind {number}"


def entry_section(kind: str, layout: EntryLayout) -> str:
    """Return the name of the section that holds a runtime's entries in this layout."""
    return SHARED_SECTION if layout.has_shared_section else RUNTIMES[kind].entry_section


class EntryRuntimes:
    """Finds the runtime of each entry. It remembers its answers, because a link can have very many entries."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[str, int]] = {}

    def runtime(self, entry: Entry) -> str:
        """Return the name of the entry's runtime."""
        kind, _ = self._look_up(entry)
        return kind

    def runtime_if_bound(self, entry: Entry) -> str:
        """Return the name of the entry's runtime, or an empty string if the entry names no device symbol."""
        kind, symbolless_flags = self._look_up(entry)
        return "" if entry.flags & symbolless_flags else kind

    def _look_up(self, entry: Entry) -> tuple[str, int]:
        """Return the entry's runtime, and the flags with which that runtime's entries name no device symbol."""
        key = entry.section, entry.kind_number
        if key not in self._known:
            kind = _runtime_of_section(entry.section) or runtime_numbered(entry.kind_number)
            symbolless_flags = runtime_for(kind).symbolless_flags if kind in RUNTIMES else 0
            self._known[key] = kind, symbolless_flags
        return self._known[key]


def _runtime_of_section(section: str) -> str | None:
    """Return the runtime that has this entry section to itself, or None for the section that all runtimes share."""
    for kind, runtime in RUNTIMES.items():
        if runtime.entry_section and section.startswith(runtime.entry_section):
            return kind
    return None


def refuse_unsupported(label: str, kind: str, target: Target) -> None:
    """Raise Unsupported if we do not know the runtime, or if the runtime cannot run code for the target."""
    if kind and kind not in RUNTIMES:
        raise Unsupported(f"{label}: offload {kind} is not supported; link it with LLVM's clang-linker-wrapper")
    if kind and not can_run(kind, target):
        raise Unsupported(f"{label}: {kind} code for {target} is not supported")


def can_run(kind: str, target: Target) -> bool:
    """Tell whether the runtime can run code for the target. We assume that it can run a device that we do not know."""
    return device_name(target) in (*runtime_for(kind).devices, "")


def section_for_container(head: bytes) -> str:
    """Return the section in which a link stores a container that starts with these bytes, or "" for any other file."""
    if head.startswith(offload.MAGIC):
        return OFFLOAD_SECTION
    return next((row.image_section for row in RUNTIMES.values() if head.startswith(row.magic_numbers)), "")


def users_definitions(code: DeviceObject) -> list[Symbol]:
    """Return the symbols that a device object defines, without those that compilers add to every file or kernel."""
    defined = [symbol for symbol in code.symbols() if symbol.defined]
    names = set(users_names([symbol.name for symbol in defined]))
    return [symbol for symbol in defined if symbol.name in names]


def users_variables(code: DeviceObject) -> list[str]:
    """Return the mutable variables that the user's code defines in a device object, including static ones."""
    return users_names(code.mutable_variables())


def users_names(names: list[str]) -> list[str]:
    """Return the names without those that compilers add to every file or kernel."""
    runtimes = list(map(runtime_for, RUNTIMES))
    plain = (name for name in names if not name.startswith(_COMPILER_PREFIXES))
    return [name for name in plain if not any(runtime.is_bookkeeping(name) for runtime in runtimes)]


def is_supplied(kind: str, inputs: Inputs) -> bool:
    """Tell whether an input of the link defines the runtime's registration function.

    Shared libraries and files with the runtime's name are searched first, because that is quicker.
    """
    wanted = {RUNTIMES[kind].register_function}
    names = runtime_for(kind).libraries[:1]
    likely = [file for file in inputs.files if any(name in os.path.basename(file.path) for name in names)]
    likely += [file for file in inputs.files if file.file_type == identify.SHARED]
    return bool(inputs.symbols.defined(wanted, likely) or inputs.symbols.defined(wanted))


def is_named_without_folder(kind: str, inputs: Inputs) -> bool:
    """Tell whether the command line has `-l` for a library of the runtime that no search folder has."""
    return any(f"-l{name}" in inputs.missing for name in runtime_for(kind).libraries)


def folders_the_line_lacks(link: Link) -> list[str]:
    """Return the folders of the runtimes that the command line names without saying where they are."""
    kinds = [kind for kind in RUNTIMES if link.inputs.missing and is_named_without_folder(kind, link.inputs)]
    return [folder for kind in kinds for folder in runtime_for(kind).library_dirs(link.toolchain, link.options)]
