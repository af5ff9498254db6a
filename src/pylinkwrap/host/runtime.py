"""The runtime libraries that registration calls, where the line does not supply them."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import LINK
from pylinkwrap.errors import FormatError
from pylinkwrap.formats import identify
from pylinkwrap.formats.archive import indexed_symbols
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import machine_of
from pylinkwrap.formats.entries import CUDA, HIP, OPENMP
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.inputs.scan import REGISTER_FUNCTIONS
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.toolchain.resolved import Toolchain


class Runtime(Record):
    library: str
    package: str
    companion: str = ""  # what the same host code calls too


RUNTIMES = {
    OPENMP: Runtime("omptarget", "Debian: liboffload-22-dev, or libomp-19-dev for LLVM 19", "omp"),
    HIP: Runtime("amdhip64", "ROCm; Debian: libamdhip64-dev"),
    CUDA: Runtime("cudart", "the CUDA toolkit"),
}


class RuntimeOptions(Record):
    options: list[str]
    advice: list[str]  # for a link that fails


def runtime_options(
    kinds: set[str], machine: str, invocation: Invocation, inputs: Inputs, toolchain: Toolchain
) -> RuntimeOptions:
    options, advice = [], []
    for kind in sorted(kinds & RUNTIMES.keys()):
        runtime = RUNTIMES[kind]
        if _is_supplied(kind, inputs):
            continue
        folders = runtime_folders(kind, toolchain, invocation.options.cuda_path) + inputs.search_dirs
        library = find_library(runtime.library, folders, invocation.line.container, machine)
        if not library:
            advice.append(
                f"{REGISTER_FUNCTIONS[kind]} comes from the library {runtime.library}, which is neither on the line nor"
                f" in the toolchain {toolchain.name}; install it ({runtime.package}), or name its folder in a profile"
            )
        elif invocation.line.container == COFF:
            options.append(("/defaultlib:" if invocation.line.syntax == LINK else "") + library)
        else:
            folder = os.path.dirname(os.path.abspath(library))
            companion = runtime.companion and find_library(
                runtime.companion, folders, invocation.line.container, machine
            )
            options += ["--push-state", "-Bdynamic", "--as-needed", library, *filter(None, [companion]), "--pop-state"]
            options += ["-L" + folder] * any(f"-l{name}" in inputs.missing for name in runtime[::2])
            options += [f"-rpath={folder}"] * _is_native(machine)
    return RuntimeOptions(options, advice)


def runtime_folders(kind: str, toolchain: Toolchain, cuda_path: str) -> list[str]:
    if kind != CUDA:
        return toolchain.runtime_dirs
    from pylinkwrap.toolchain.cuda import cuda_library_folders

    return toolchain.runtime_dirs + cuda_library_folders(toolchain, cuda_path)


def find_library(name: str, folders: list[str], container: str, machine: str) -> str:
    for folder in filter(os.path.isdir, folders):
        if container == COFF:
            names = [f"{name}.lib", f"lib{name}.dll.a", f"lib{name}.lib"]
        elif os.path.exists(os.path.join(folder, f"lib{name}.so")):
            names = [f"lib{name}.so"]
        else:  # wheels and runtime packages have only the versioned file
            names = sorted(each for each in os.listdir(folder) if each.startswith(f"lib{name}.so."))
        for path in filter(os.path.isfile, (os.path.join(folder, each) for each in names)):
            if container == COFF or machine_of(bytes(read_file(path)[:20])) == machine:
                return path
    return ""


def _is_native(machine: str) -> bool:
    return hasattr(os, "uname") and os.uname().machine == machine


def _is_supplied(kind: str, inputs: Inputs) -> bool:
    name, function = RUNTIMES[kind].library, REGISTER_FUNCTIONS[kind]
    for file in inputs.files:
        if os.path.basename(file.path).removeprefix("lib").partition(".")[0] in (name, name + "_static"):
            return True
    return any(_defines(file, function) for file in inputs.files)


def _defines(file: InputFile, function: str) -> bool:
    try:
        if file.kind == identify.ARCHIVE and (indexed := indexed_symbols(read_file(file.path))) is not None:
            return function.encode() in indexed  # also right for import libraries, whose members are no objects
        if file.kind == identify.SHARED:
            library = identify.open_object(read_file(file.path))
            # A DLL that is linked directly has the name in its export table.
            return library.defines(function) if library else f"{function}\0".encode() in bytes(read_file(file.path))
        return any(reader.defines(function) for _, reader in readable_objects([file]))
    except FormatError:
        return False
