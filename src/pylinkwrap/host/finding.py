"""This module finds the linker that would have run without us."""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.invocation import Wanted
from pylinkwrap.host.arguments.line import CC, LD, LINK
from pylinkwrap.system.places import (
    program_in,
    tool_folders,
)
from pylinkwrap.system.recursion import leads_back, loop_error
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.shims import is_real_tool

# The programs that our toolchain can supply if they are not on PATH, each with its name in the toolchain.
_TOOLCHAIN_ROLES = {"ld.lld": "lld", "lld": "lld", "lld-link": "lld_link", "clang": "clang"}
# The program for each value of lld's -flavor.
_FLAVORS = {"gnu": "ld.lld", "link": "lld-link", "wasm": "wasm-ld", "darwin": "ld64.lld"}


def find_real_linker(wanted: Wanted, toolchains: Toolchains) -> str:
    """Return the path of the real linker. Raise an error if there is none, or if it would call us again."""
    if os.path.dirname(wanted.linker):
        path = program_in(*os.path.split(wanted.linker))
        if not path:
            raise ToolchainError(f"the linker {wanted.linker} does not exist or is not executable", 127)
        if leads_back(path):
            raise loop_error(path)
        return path

    names = _candidate_names(wanted.linker, wanted.style, wanted.words)
    for name in names:
        for folder in tool_folders():
            path = program_in(folder, name)
            # coreutils has a `link` too, but only Microsoft's has `lib` beside it.
            if path and is_real_tool(path) and (name != "link" or program_in(folder, "lib")):
                return path
        if name in _TOOLCHAIN_ROLES:
            path = toolchains.get(wanted.toolchain).tools.get(_TOOLCHAIN_ROLES[name], "")
            if is_real_tool(path):
                return path
    raise ToolchainError(f"the real linker ({' or '.join(names)}) was not found; name it with --linker-path=", 127)


def _candidate_names(wanted: str, style: str, words: list[str]) -> list[str]:
    """Return the program names to search for, best first."""
    if words[:1] == ["-flavor"] and not wanted:
        return [_FLAVORS.get("".join(words[1:2]), "lld")]
    if style == CC:
        return [wanted] if wanted else ["cc", "gcc", "clang"]
    if style == LINK and wanted in ("", "ld", "link"):
        return ["link", "lld-link"] if os.name == "nt" else ["lld-link"]
    if style == LD and wanted in ("", "ld", "ld.bfd", "ld.gold"):
        # A driver runs our `ld` even where it would have run TRIPLE-ld.
        name = wanted or "ld"
        prefix = _cross_prefix(words)
        names = [prefix + name, name] if prefix else [name]
        return [*names, "ld.lld"] if name == "ld" else names
    return [wanted, "mold"] if wanted == "ld.mold" else [wanted]


def _cross_prefix(words: list[str]) -> str:
    """Return the `TRIPLE-` of the cross linker that the last -m option calls for, or "" for a native link."""
    emulations = [word.value for word in ld.split_words(words) if word.name == "m" and word.value in ld.EMULATIONS]
    if not emulations:
        return ""
    machine, container = ld.EMULATIONS[emulations[-1]]
    if container == COFF:
        return machine.replace("i386", "i686") + "-w64-mingw32-"
    native = os.uname().machine if hasattr(os, "uname") else ""
    if machine == native or (machine, native) == ("i386", "x86_64"):
        return ""
    return "arm-linux-gnueabihf-" if machine == "arm" else f"{machine}-linux-gnu-"
