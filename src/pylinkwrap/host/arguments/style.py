"""This module detects which dialect a command line is written in."""

from __future__ import annotations

import os

from pylinkwrap.errors import UsageError
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.line import CC, LD, LINK, OTHER, Dialect
from pylinkwrap.system.places import program_name
from pylinkwrap.tables import load

# The module of each dialect; only the one in use is imported.
DIALECTS = {
    LD: "pylinkwrap.host.arguments.ld",
    CC: "pylinkwrap.host.arguments.cc",
    LINK: "pylinkwrap.host.arguments.linkexe",
    OTHER: "pylinkwrap.host.arguments.other",
}
_ALIASES = {"gnu": LD, "elf": LD, "mingw": LD, "gcc": CC, "msvc": LINK, "coff": LINK, "link.exe": LINK}

_DRIVERS = frozenset({"cc", "c++", "gcc", "g++", "clang", "clang++", "c89", "c99", "gfortran", "flang", "hipcc",
                      "amdclang", "amdclang++", "icx", "icpx", "mpicc", "mpicxx", "mpic++"})  # fmt: skip
_LINKERS = frozenset({"ld", "lld", "mold", "gold", "wild", "collect2"})
_LINK_OPTIONS = ("out:", "libpath:", "defaultlib:", "nodefaultlib:", "subsystem:", "machine:", "entry:", "implib:",
                 "wholearchive:", "include:", "opt:", "def:", "pdb:", "debug:")  # fmt: skip
_LINK_FLAGS = ("/nologo", "-nologo", "/dll", "/nodefaultlib", "/wholearchive", "/start-lib", "/debug", "/noentry")
_CC_ONLY = ("-Wl,", "-Xlinker", "-fuse-ld=", "-fopenmp", "-fPIC", "-fpic", "-flto", "-fsanitize", "-m64", "-m32",
            "-nodefaultlibs", "-nostartfiles", "-pthread", "-rdynamic", "-static-", "--target=")  # fmt: skip
_LD_ONLY = frozenset({"dynamic-linker", "eh-frame-hdr", "hash-style", "whole-archive", "start-group", "start-lib",
                      "Bstatic", "Bdynamic", "as-needed", "gc-sections", "soname", "build-id", "version-script",
                      "push-state", "flavor", "relocatable", "no-undefined", "plugin"})  # fmt: skip


def dialect_of(style: str) -> Dialect:
    """Return the dialect for a value of --link-style. Raise UsageError if there is none."""
    name = _ALIASES.get(style, style)
    if name not in DIALECTS:
        raise UsageError(f"--link-style={style}: the value must be one of {', '.join(DIALECTS)}")
    dialect: Dialect = load(DIALECTS[name], "DIALECT")
    return dialect


def style_of_program(path: str) -> str:
    """Return the dialect that the name of a linker or driver implies, or ""."""
    name = program_name(path).lower()
    parts = set(name.replace(".", "-").split("-"))
    if name == "link" or "lld-link" in name or name == "pylinkwrap-link":
        return LINK
    if parts & _LINKERS:
        return LD
    return CC if parts & _DRIVERS else ""


def detect_style(words: list[str], linker: str) -> str:
    """Return the name of the dialect that these arguments are written in.

    `linker` is the real linker or the name that we were called by. It is empty if nothing names a linker.
    """
    named = style_of_program(linker)
    if words[:2] in (["-flavor", "wasm"], ["-flavor", "darwin"]) or program_name(linker) == "llvm-bitcode-linker":
        return OTHER
    if words[:2] == ["-flavor", "link"] or (named != CC and _has_link_exe_options(words)):
        return LINK
    if named:
        return named
    if any(word.startswith(_CC_ONLY) for word in words):
        return CC
    for name, value, _, _ in ld.split_words(words):
        emulation = name == "m" and value in ld.EMULATIONS
        if name in _LD_ONLY or emulation or (not name and value.endswith("crt1.o")):
            return LD
    return LD if linker else CC


def _has_link_exe_options(words: list[str]) -> bool:
    """Tell whether a word is an option of link.exe, rather than a file or the value of another option."""
    for previous, word in zip(["", *words], words, strict=False):
        lowered = word.lower()
        is_option = (word[:1] in ("/", "-") and lowered[1:].startswith(_LINK_OPTIONS)) or lowered in _LINK_FLAGS
        if is_option and not ld.takes_value(previous) and previous != "-Xlinker" and not os.path.exists(word):
            return True
    return False
