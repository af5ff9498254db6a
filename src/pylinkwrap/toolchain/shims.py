"""Recognises our own programs, so that the search for a real tool never finds pylinkwrap again."""

from __future__ import annotations

import os

from pylinkwrap.system.places import listed_folders, program_name
from pylinkwrap.system.recursion import leads_back

MARKER = ".pylinkwrap-shims"
OUR_NAMES = ("pylinkwrap", "ld.pylinkwrap", "pylinkwrap-link")

# The tools with which clang links HIP's device code.
BUNDLER = "clang-offload-bundler"
DEVICE_LINKER = "lld"

COLLECT2 = "collect2"  # the program through which gcc runs the linker
COLLECT_LD = "collect-ld"  # the linker that collect2 prefers to any `ld`
FINDS_OUR_LD = ".finds-our-ld"  # a subfolder of the shims; it has a file for each collect2 that takes `ld` from -B
ZIG = "zig"

ENTRY_POINT = "from pylinkwrap.main import main"  # in every shim, and in the scripts and launchers that pip makes
_LARGEST_LAUNCHER = 1 << 18


def is_ours(path: str) -> bool:
    """Tell whether a program belongs to any installation of pylinkwrap, under any name and in any folder."""
    for spelling in (path, os.path.realpath(path)):
        if program_name(spelling) in OUR_NAMES or os.path.exists(os.path.join(os.path.dirname(spelling), MARKER)):
            return True
    return _starts_us(path)


def folders_on_path() -> list[str]:
    """Return the folders of PATH, without the folder of shims that `pylinkwrap run` adds."""
    return [folder for folder in listed_folders("PATH") if not os.path.exists(os.path.join(folder, MARKER))]


def is_real_tool(path: str) -> bool:
    """Tell whether we can run a program without being called again by it."""
    return bool(path) and not is_ours(path) and not leads_back(path)


def _starts_us(path: str) -> bool:
    """Tell whether a file is a script or a Windows launcher that imports our entry point."""
    try:
        with open(path, "rb") as file:
            return file.read(2) in (b"#!", b"MZ") and ENTRY_POINT.encode() in file.read(_LARGEST_LAUNCHER)
    except OSError:
        return False
