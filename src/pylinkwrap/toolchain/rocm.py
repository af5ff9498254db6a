"""Finds ROCm's runtime and its device libraries. `rocm_paths` are the values of `--rocm-path`."""

from __future__ import annotations

import os

from pylinkwrap.system.places import listed_folders
from pylinkwrap.toolchain.toolchain import Toolchain

_BITCODE = os.path.join("amdgcn", "bitcode")


def rocm_library_folders(toolchain: Toolchain, rocm_paths: list[str]) -> list[str]:
    """Return the folders that may hold the HIP runtime: those that this link names, the toolchain's, and the usual
    ones.
    """
    named = [*rocm_paths, *listed_folders("ROCM_PATH")]
    root, is_bundled, _ = os.path.realpath(toolchain.tools.get("clang", "")).partition("/llvm/bin/")
    if is_bundled:  # ROCm's own, in ROCM/llvm or ROCM/lib/llvm
        named.append(root.removesuffix("/lib"))
    usual = [*listed_folders("CONDA_PREFIX"), "/opt/rocm"]
    return [*_library_folders(named), *toolchain.runtime_dirs, *_library_folders(usual)]


def rocm_bitcode_folder(toolchain: Toolchain, rocm_paths: list[str], search_dirs: list[str]) -> str | None:
    """Return the folder that holds ocml.bc, or None if there is none.

    conda has it below `lib`, ROCm beside `lib`, and Debian with clang's own files.
    """
    on_path = [os.path.join(os.path.dirname(folder), "lib") for folder in listed_folders("PATH")]
    libraries = [*rocm_library_folders(toolchain, rocm_paths), *toolchain.device_dirs, *search_dirs, *on_path]
    candidates = list(listed_folders("HIP_DEVICE_LIB_PATH"))
    for folder in libraries:
        candidates += [os.path.join(folder, _BITCODE), os.path.join(os.path.dirname(folder), _BITCODE)]

    for folder in candidates:
        if os.path.isfile(os.path.join(folder, "ocml.bc")):
            return folder
    return None


def _library_folders(roots: list[str]) -> list[str]:
    """Return the `lib` and `lib64` folders of these installations."""
    folders = []
    for root in roots:
        folders += [os.path.join(root, "lib"), os.path.join(root, "lib64")]
    return folders
