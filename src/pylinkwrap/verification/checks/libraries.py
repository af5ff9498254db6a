"""Checks, for `verify`, that the dynamic loader will find a file's libraries and the symbols that they must define."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.producers.table import registration_symbols_among
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.wording import first_few
from pylinkwrap.verification.results import Results, Topic

# A GPU's driver installs these, so the machine that builds a program often lacks them.
_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid.so", "libnvoptix.so", "libze_loader.so")
_JUMP_SLOT_RELOCATIONS = (7, 1026)  # of x86-64 and AArch64; the loader may bind these at the first call


def check_libraries(file: ElfFile, path: str, results: Results) -> list[str]:
    """Record which of a file's libraries cannot be found, directly or not. Return the paths of the others."""
    libraries = Loader([]).all_libraries_of(file, path)
    found = list(dict.fromkeys(filter(None, libraries.values())))
    unlisted = Loader([], searches_origin=False).all_libraries_of(file, path)
    beside = [name for name, library in libraries.items() if library and name in unlisted and not unlisted[name]]
    if beside:
        reason = f"{first_few(beside)} was found beside it, where the loader looks only if LD_LIBRARY_PATH says so"
        results.skip(Topic.LIBRARIES, len(beside), path, reason)

    missing = [name for name, library in libraries.items() if library is None]
    excused = missing
    if _runs_on_this_machine(file):
        excused = [name for name in missing if name.startswith(_DRIVER_LIBRARIES)]
    results.skip(Topic.LIBRARIES, len(excused), path, f"{first_few(excused, 5)} cannot be found on this machine")

    findings = []
    for name in missing:
        if name not in excused:
            fix = "Install it, or add its folder to LD_LIBRARY_PATH or to the rpath"
            findings.append(Finding(ERROR, f"{path} would not start, because the loader cannot find {name}. {fix}"))
    if not missing and _runs_on_this_machine(file):
        findings += _undefined_variables(file, path, found)
    results.add(Topic.LIBRARIES, len(libraries) - len(excused) - len(beside), path, findings)
    return found


def _runs_on_this_machine(file: ElfFile) -> bool:
    """Tell whether the file is a program for this system's loader.

    A library may get its own libraries from the program that loads it, and another loader has other folders.
    """
    loaders = [decode(section).rstrip("\0") for section in file.sections_named(".interp")]
    return file.is_program and any(name.startswith(("/lib", "/usr/lib")) and os.path.exists(name) for name in loaders)


def _undefined_variables(program: ElfFile, path: str, libraries: list[str]) -> list[Finding]:
    """Report the symbols that a program needs at its start, such as kernel handles, and that no library defines."""
    imports = program.strong_imports()
    undefined = program.copied_symbols()
    for _, relocation_type, index, _ in program.dynamic_relocations():
        if index in imports and relocation_type not in _JUMP_SLOT_RELOCATIONS:
            undefined.add(imports[index])
    undefined.difference_update(registration_symbols_among(undefined))  # `check_entries` explains those
    for library in filter(None, map(open_elf, libraries)):
        undefined -= library.defined_among(undefined)
    if not undefined:
        return []
    names = first_few([describe(name) for name in sorted(undefined)])
    problem = f"{path} would not start, because none of its libraries defines {names}"
    return [Finding(ERROR, f"{problem}. Link it again, with the libraries that it will run with")]
