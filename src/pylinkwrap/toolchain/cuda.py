"""Finding NVIDIA's tools and libraries."""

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
    """In the order of search: --cuda-path, the profile, PATH, NVIDIA's wheels, the usual installations."""
    yield from (os.path.join(root, "bin") for root in (cuda_path, toolchain.cuda_path) if root)
    yield from listed_folders("PATH")
    for wheels in (os.path.join(folder, "nvidia") for folder in sys.path if os.path.isabs(folder)):
        if os.path.isdir(wheels):
            yield from (os.path.join(wheels, name, "bin") for name in sorted(os.listdir(wheels), reverse=True))
    roots = [*listed_folders("CUDA_PATH"), *listed_folders("CUDA_HOME"), "/usr/local/cuda", "/opt/cuda"]
    yield from (os.path.join(root, "bin") for root in roots)


def find_cuda_tool(name: str, toolchain: Toolchain, cuda_path: str) -> str:
    named = toolchain.cuda_tools.get(name)
    if named and not (cuda_path and program_in(os.path.join(cuda_path, "bin"), name)):
        return named
    for folder in cuda_tool_folders(toolchain, cuda_path):
        if found := program_in(folder, name):
            return found
    raise ToolchainError(
        f"{name} was not found, and NVIDIA targets need it; install it (pip install nvidia-cuda-nvcc, or"
        " Debian's nvidia-cuda-toolkit), or name the CUDA installation with --cuda-path="
    )


def cuda_library_folders(toolchain: Toolchain, cuda_path: str) -> list[str]:
    tools = filter(None, (program_in(folder, "nvlink") for folder in cuda_tool_folders(toolchain, cuda_path)))
    roots = (root for tool in tools for root in (os.path.dirname(os.path.dirname(tool)), root_of(tool)))
    return [os.path.join(root, folder) for root in dict.fromkeys(roots) for folder in _LIBRARY_FOLDERS]


def root_of(tool: str) -> str:
    """Its installation. A script on PATH may stand for the real tool."""
    namesakes = [path for path in programs_behind(tool) if os.path.basename(path) == os.path.basename(tool)]
    return os.path.dirname(os.path.dirname(os.path.realpath(namesakes[-1])))


def installation_of(library: str) -> str:
    """The CUDA installation that a library belongs to, if that has the tools too."""
    folder = os.path.dirname(os.path.realpath(library))
    roots = (folder.removesuffix(below).rstrip(os.sep) for below in _LIBRARY_FOLDERS if folder.endswith(os.sep + below))
    return next((root for root in roots if program_in(os.path.join(root, "bin"), "nvlink")), "")


def libnvvm(toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Its one file, if it is installed. NVIDIA's wheels and Debian have it where nvlink does not look."""
    for folder in filter(os.path.isdir, cuda_library_folders(toolchain, cuda_path)):
        if names := sorted(name for name in os.listdir(folder) if name.startswith("libnvvm.so")):
            return [os.path.join(folder, names[0])]
    return []


def folder_for_lto(runner: Runner, toolchain: Toolchain, cuda_path: str) -> tuple[str, ...]:
    """Makes the folder for nvlink's -nvvmpath=. Returns it and the files behind it, or nothing if one is missing."""
    libraries = libnvvm(toolchain, cuda_path) + libdevice(toolchain, cuda_path)
    if len(libraries) < len(_IN_THE_LTO_FOLDER):
        return ()
    for path, name in zip(libraries, _IN_THE_LTO_FOLDER, strict=True):
        runner.link_to(path, os.path.join("nvvm", name))
    return runner.workspace.path("nvvm"), *libraries


def libdevice(toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Its one file, if it is installed. Debian has it apart from the tools."""
    tools = filter(None, (program_in(folder, "ptxas") for folder in cuda_tool_folders(toolchain, cuda_path)))
    roots = [*filter(None, (cuda_path, toolchain.cuda_path)), *map(root_of, tools), "/usr/lib/cuda"]
    paths = (os.path.join(root, "nvvm", "libdevice", "libdevice.10.bc") for root in roots)
    return list(filter(os.path.isfile, paths))[:1]
