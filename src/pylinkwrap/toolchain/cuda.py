"""Finds NVIDIA's tools and libraries. `cuda_path` is always the value of `--cuda-path`, and may be empty."""

from __future__ import annotations

import os
import sys

from pylinkwrap.errors import ToolchainError
from pylinkwrap.jobs.hidden_inputs import programs_behind
from pylinkwrap.system.places import listed_folders, program_in
from pylinkwrap.toolchain.toolchain import Toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.jobs.runner import Runner

CUDA_TOOLS = ("ptxas", "nvlink", "fatbinary")
_LIBRARY_FOLDERS = ("lib64", "lib", os.path.join("lib", "x64"), "nvvm/lib64", "targets/x86_64-linux/lib",
                    "targets/sbsa-linux/lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")  # fmt: skip
_IN_THE_LTO_FOLDER = ("lib64/libnvvm.so", "libdevice/libdevice.10.bc")


def cuda_tool_folders(toolchain: Toolchain, cuda_path: str) -> Iterator[str]:
    """Yield the folders to search: --cuda-path, the profile, PATH, NVIDIA's wheels, and the usual installations."""
    for root in filter(None, (cuda_path, toolchain.cuda_path)):
        yield os.path.join(root, "bin")
    yield from listed_folders("PATH")

    for folder in filter(os.path.isabs, sys.path):
        wheels = os.path.join(folder, "nvidia")
        if os.path.isdir(wheels):
            for name in sorted(os.listdir(wheels), reverse=True):
                yield os.path.join(wheels, name, "bin")

    for root in (*listed_folders("CUDA_PATH"), *listed_folders("CUDA_HOME"), "/usr/local/cuda", "/opt/cuda"):
        yield os.path.join(root, "bin")


def _all_copies_of(name: str, toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Return every installed copy of a tool, in the order of search."""
    paths = [program_in(folder, name) for folder in cuda_tool_folders(toolchain, cuda_path)]
    return [path for path in paths if path]


def find_cuda_tool(name: str, toolchain: Toolchain, cuda_path: str) -> str:
    """Return the path of one of NVIDIA's tools. Raise ToolchainError if it is not installed."""
    named = toolchain.cuda_tools.get(name)
    if named and not (cuda_path and program_in(os.path.join(cuda_path, "bin"), name)):
        return named
    for folder in cuda_tool_folders(toolchain, cuda_path):
        if path := program_in(folder, name):
            return path
    raise ToolchainError(
        f"{name} was not found, and NVIDIA targets need it; install it (pip install nvidia-cuda-nvcc, or"
        " Debian's nvidia-cuda-toolkit), or name the CUDA installation with --cuda-path="
    )


def cuda_library_folders(toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Return the folders in which any CUDA installation may have libraries. Some of them do not exist."""
    roots = []
    for nvlink in _all_copies_of("nvlink", toolchain, cuda_path):
        roots += [os.path.dirname(os.path.dirname(nvlink)), root_of(nvlink)]

    folders = []
    for root in dict.fromkeys(roots):
        folders += [os.path.join(root, below_root) for below_root in _LIBRARY_FOLDERS]
    return folders


def root_of(tool: str) -> str:
    """Return the installation that a tool belongs to. If the tool is a script that runs the real one, follow it."""
    of_that_name = [path for path in programs_behind(tool) if os.path.basename(path) == os.path.basename(tool)]
    return os.path.dirname(os.path.dirname(os.path.realpath(of_that_name[-1])))


def installation_of(library: str) -> str | None:
    """Return the CUDA installation that a library belongs to, or None unless that installation has the tools too."""
    folder = os.path.dirname(os.path.realpath(library))
    for below_root in _LIBRARY_FOLDERS:
        if folder.endswith(os.sep + below_root):
            root = folder.removesuffix(below_root).rstrip(os.sep)
            if program_in(os.path.join(root, "bin"), "nvlink"):
                return root
    return None


def libnvvm(toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Return a list with the path of libnvvm, or an empty list.

    NVIDIA's wheels and Debian have it where nvlink does not look.
    """
    for folder in filter(os.path.isdir, cuda_library_folders(toolchain, cuda_path)):
        if names := sorted(name for name in os.listdir(folder) if name.startswith("libnvvm.so")):
            return [os.path.join(folder, names[0])]
    return []


def folder_for_lto(runner: Runner, toolchain: Toolchain, cuda_path: str) -> tuple[str, ...]:
    """Make the folder that nvlink's `-nvvmpath=` expects, with links to libnvvm and libdevice.

    Return the folder and then those two files, or nothing if one of them is missing.
    """
    libraries = libnvvm(toolchain, cuda_path) + libdevice(toolchain, cuda_path)
    if len(libraries) < len(_IN_THE_LTO_FOLDER):
        return ()
    for path, name in zip(libraries, _IN_THE_LTO_FOLDER, strict=True):
        runner.link_to(path, os.path.join("nvvm", name))
    return runner.workspace.path("nvvm"), *libraries


def libdevice(toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Return a list with the path of libdevice, or an empty list. Debian has it apart from the tools."""
    tools = _all_copies_of("ptxas", toolchain, cuda_path)
    roots = [*filter(None, (cuda_path, toolchain.cuda_path)), *map(root_of, tools), "/usr/lib/cuda"]
    paths = (os.path.join(root, "nvvm", "libdevice", "libdevice.10.bc") for root in roots)
    return list(filter(os.path.isfile, paths))[:1]
