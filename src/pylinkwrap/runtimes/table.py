"""Lists the offloading runtimes, with the facts by which we recognise their code and entries.

To add a runtime, write its C source and a module that defines `RUNTIME`, and add it to `RUNTIMES`. A parameter called
`runtime` is a key of that table. LLVM calls it the offload kind.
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


OPENMP = "openmp"
CUDA = "cuda"
HIP = "hip"
SYCL = "sycl"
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


def runtime_for(runtime: str) -> Runtime:
    """Import the module of the runtime with this name, and return its Runtime."""
    implementation: Runtime = load(RUNTIMES[runtime].module, "RUNTIME")
    return implementation


def preferred_runtime(runtimes: set[str]) -> str:
    """Return the one of these runtimes that comes first in the table. If there is none, return the table's first."""
    for runtime in RUNTIMES:
        if runtime in runtimes:
            return runtime
    return next(iter(RUNTIMES))


def fat_binary_sections() -> list[str]:
    """Return the names of the sections in which runtimes have containers of their own."""
    names: list[str] = []
    for row in RUNTIMES.values():
        if row.magic_numbers:
            names += row.fat_binary_sections
    return names


def runtime_of_container(head: bytes) -> str | None:
    """Return the runtime whose own fat binaries start with these bytes, or None."""
    return next((name for name, row in RUNTIMES.items() if head.startswith(row.magic_numbers)), None)


def runtime_numbered(number: int) -> str:
    """Return the name of the runtime with this offload kind, or "kind N" if we do not know it."""
    for runtime, row in RUNTIMES.items():
        if number in row.numbers:
            return runtime
    return f"kind {number}"


def entry_section(runtime: str, layout: EntryLayout) -> str:
    """Return the name of the section that holds a runtime's entries in this layout."""
    return SHARED_SECTION if layout.has_shared_section else RUNTIMES[runtime].entry_section


class EntryRuntimes:
    """Finds the runtime of each entry. It remembers its answers, because a link can have very many entries."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[str, int]] = {}

    def runtime(self, entry: Entry) -> str:
        """Return the name of the entry's runtime."""
        runtime, _ = self._look_up(entry)
        return runtime

    def runtime_if_bound(self, entry: Entry) -> str | None:
        """Return the name of the entry's runtime, or None if the entry names no device symbol."""
        runtime, symbolless_flags = self._look_up(entry)
        return None if entry.flags & symbolless_flags else runtime

    def _look_up(self, entry: Entry) -> tuple[str, int]:
        """Return the entry's runtime, and the flags with which that runtime's entries name no device symbol."""
        key = entry.section, entry.kind_number
        if key not in self._known:
            runtime = _runtime_of_section(entry.section) or runtime_numbered(entry.kind_number)
            symbolless_flags = runtime_for(runtime).symbolless_flags if runtime in RUNTIMES else 0
            self._known[key] = runtime, symbolless_flags
        return self._known[key]


def _runtime_of_section(section: str) -> str | None:
    """Return the runtime that has this entry section to itself, or None for the section that all runtimes share."""
    for runtime, row in RUNTIMES.items():
        if row.entry_section and section.startswith(row.entry_section):
            return runtime
    return None


def refuse_unsupported(label: str, runtime: str, target: Target) -> None:
    """Raise Unsupported if we do not know the runtime, or if the runtime cannot run code for the target."""
    if runtime and runtime not in RUNTIMES:
        raise Unsupported(f"{label}: offload {runtime} is not supported; link it with LLVM's clang-linker-wrapper")
    if runtime and not can_run(runtime, target):
        raise Unsupported(f"{label}: {runtime} code for {target} is not supported")


def can_run(runtime: str, target: Target) -> bool:
    """Tell whether the runtime can run code for the target. We assume that it can run a device that we do not know."""
    return device_name(target) in (*runtime_for(runtime).devices, None)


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
    kept = []
    for name in names:
        if not name.startswith(_COMPILER_PREFIXES) and not any(runtime.is_bookkeeping(name) for runtime in runtimes):
            kept.append(name)
    return kept


def is_supplied(runtime: str, inputs: Inputs) -> bool:
    """Tell whether an input of the link defines the runtime's registration function.

    Shared libraries and files with the runtime's name are searched first, because that is quicker.
    """
    wanted = {RUNTIMES[runtime].register_function}
    names = runtime_for(runtime).libraries[:1]
    likely = []
    for file in inputs.files:
        if any(name in os.path.basename(file.path) for name in names):
            likely.append(file)
    likely += [file for file in inputs.files if file.file_type == identify.SHARED]
    return bool(inputs.symbols.defined(wanted, likely) or inputs.symbols.defined(wanted))


def is_named_without_folder(runtime: str, inputs: Inputs) -> bool:
    """Tell whether the command line has `-l` for a library of the runtime that no search folder has."""
    return any(f"-l{name}" in inputs.missing for name in runtime_for(runtime).libraries)


def folders_the_line_lacks(link: Link) -> list[str]:
    """Return the folders of the runtimes that the command line names without saying where they are."""
    folders = []
    for runtime in RUNTIMES:
        if link.inputs.missing and is_named_without_folder(runtime, link.inputs):
            folders += runtime_for(runtime).library_dirs(link.toolchain, link.options)
    return folders
