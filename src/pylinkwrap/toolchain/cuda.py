"""Finding NVIDIA's tools and libraries."""

from __future__ import annotations

import os
import sys

from pylinkwrap.errors import ToolchainError
from pylinkwrap.system.places import listed_folders, program_in
from pylinkwrap.toolchain.toolchain import Toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

CUDA_TOOLS = ("ptxas", "nvlink", "fatbinary")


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
    roots = [os.path.dirname(tools) for tools in cuda_tool_folders(toolchain, cuda_path) if program_in(tools, "nvlink")]
    return [os.path.join(root, folder) for root in roots for folder in ("lib64", "lib", os.path.join("lib", "x64"))]


def libdevice(toolchain: Toolchain, cuda_path: str) -> list[str]:
    """Its one file, if it is installed. Debian has it apart from the tools."""
    tools = (os.path.realpath(os.path.join(folder, "ptxas")) for folder in cuda_tool_folders(toolchain, cuda_path))
    roots = [*(os.path.dirname(os.path.dirname(tool)) for tool in tools), "/usr/lib/cuda"]
    paths = (os.path.join(root, "nvvm", "libdevice", "libdevice.10.bc") for root in roots)
    return list(filter(os.path.isfile, paths))[:1]
