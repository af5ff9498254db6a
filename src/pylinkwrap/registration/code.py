"""The registration code. It is the same for every link, so it is compiled once per toolchain and host."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import Extent, read_file
from pylinkwrap.formats.entries import CUDA, HIP, OPENMP
from pylinkwrap.registration.platform import Platform, compile_c
from pylinkwrap.system.digests import digest, file_identity, make_key
from pylinkwrap.system.places import PACKAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain

_FOLDER = os.path.join(PACKAGE, "runtimes")
_SOURCES = {OPENMP: ("openmp.c",), HIP: ("fat_binary.c",), CUDA: ("fat_binary.c", "-DFOR_CUDA")}


def code_object(kind: str, legacy: bool, platform: Platform, toolchain: Toolchain, workspace: Workspace) -> str:
    name, *defines = _SOURCES[kind]
    source, clang = os.path.join(_FOLDER, name), toolchain.tool("clang")
    flags = [*platform.compile_flags, *defines, *["-DLEGACY_ENTRIES"] * legacy]
    text = digest(*map(Extent.of_file, (source, os.path.join(_FOLDER, "registration.h"))))
    key = make_key("registration code", [("clang", file_identity(clang)), ("source", text), ("flags", " ".join(flags))])
    compiled = None if workspace.kept_in else workspace.cache.recall(key)
    if compiled:
        return workspace.write(f"register-{kind}.o", [Extent.of_bytes(compiled)])
    output = workspace.path(f"register-{kind}.o")
    compile_c(clang, flags, source, output, workspace)
    if not workspace.dry_run:
        workspace.cache.remember(key, bytes(read_file(output)))
    return output
