"""Tells which options of a device tool we understand well enough to cache the tool's result.

We understand an option if we know that it writes no other file, and reads none that the cache key lacks.
"""

from __future__ import annotations

import os

from pylinkwrap.host.arguments import ld

# Parts of the names of options that write other files, or read files that we cannot list.
_SIDE_EFFECTS = ("-Map", "-print-", "save-temps", "-why-", "-reproduce", "-dependency-file", "remarks-file", "-trace",
                 "obj-path", "thinlto-cache", "thinlto-index", "-remap-inputs", "-verbose", "-dump", "-dot-", "-view-",
                 "-time-", "-stats", "mri-script", "options-file", "optf")  # fmt: skip
# Options whose value is a name or a choice, and never a file.
_TAKES_TEXT = frozenset(
    """O Ofast-compile arch build-id call-graph-profile-sort compress-debug-sections compress-sections cpu-arch
    debugger-tune def-load-cache def-store-cache defsym dlcm dscm e entry exclude-libs export-dynamic-symbol fini h
    hash-style icf image-base init keep-unique kernels-used library library-path lto lto-aa-pipeline lto-newpm-passes m
    mattr mcpu orphan-handling pack-dyn-relocs pass-remarks pass-remarks-analysis pass-remarks-missed
    require-defined rpath section-start soname sort-section thinlto-jobs u undefined undefined-glob unresolved-symbols
    variables-used wrap z""".split()
)
_TAKES_LLVM_OPTION = ("mllvm", "plugin-opt")
_READS_PROFILE = ("sample-profile", "cs-profile-path")
SPLIT_DWARF = "dwo_dir="  # LTO writes the debug information into this folder, which is cached with the image
_TRUTH = ("", "true", "false", "True", "False", "TRUE", "FALSE")


def is_understood(name: str, value: str) -> bool:
    """Tell whether we understand a linker option. The caller handles the options of `ld.READS_FILE`."""
    if name == "plugin-opt" and value.startswith(SPLIT_DWARF):
        return True
    if name in _TAKES_LLVM_OPTION:
        inner, _, value = value.partition("=")
        if name == "mllvm" and not inner.startswith("-"):  # the value of the option before it
            return _is_constant(inner)
        name = inner.lstrip("-")
    if any(mark in f"-{name}" for mark in _SIDE_EFFECTS) or name in ("t", "M") or value == "uuid":
        return False
    return name in _TAKES_TEXT or _is_constant(value) or (name in _READS_PROFILE and os.path.isfile(value))


def are_understood(words: list[str]) -> bool:
    """Tell whether we understand these arguments of an NVIDIA tool.

    A word that is no option is the value of the one before.
    """
    name = ""
    for word in words:
        if word.startswith("-"):
            name, _, value = word.lstrip("-").partition("=")
        else:
            value = word
        if name in ld.READS_FILE or not is_understood(name, value):
            return False
    return True


def split_dwarf_folder(options: list[str]) -> str:
    """Return the folder into which these options make LTO write its .dwo files, or "" if there is none."""
    folder = ""
    for word in ld.split_words(options):
        if word.name == "plugin-opt" and word.value.startswith(SPLIT_DWARF):
            folder = word.value.removeprefix(SPLIT_DWARF)
    return folder


def profile_named(name: str, value: str) -> list[str]:
    """Return a list with the profile file that an LLVM option makes the linker read, or an empty list."""
    inner, _, path = value.partition("=")
    return [path] if name in _TAKES_LLVM_OPTION and inner in _READS_PROFILE and os.path.isfile(path) else []


def _is_constant(value: str) -> bool:
    """Tell whether an option's value is a number or a truth value, and not also the name of a file."""
    is_number = value.removeprefix("-").replace(".", "", 1).isdecimal() or value.startswith("0x")
    return (value in _TRUTH or is_number) and not os.path.exists(value)
