"""Checks, for `verify`, that the dynamic loader will find a file's libraries and the symbols that they must define."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import decode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.producers.table import registration_symbols_among
from pylinkwrap.runtimes.table import RUNTIMES
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.wording import first_few
from pylinkwrap.verification.files.linked import is_static_program
from pylinkwrap.verification.results import Results, Topic

# A GPU's driver installs these, so the machine that builds a program often lacks them.
_DRIVER_LIBRARIES = ("libcuda.so", "libnvidia-", "libnvcuvid.so", "libnvoptix.so", "libze_loader.so")
_KERNEL_STUB = "__device_stub__"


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
            findings.append(Finding(ERROR, f"{path} would not start, because the loader finds no usable {name}. {fix}"))
    if not missing and _runs_on_this_machine(file):
        findings += _undefined_symbols(file, path, found)
    elif not missing and not file.is_program:
        _note_absent_runtime(file, path, found, results)
    for loader in _loaders_of(file) if file.is_program and not is_static_program(file) else ():
        if not os.path.exists(loader):
            results.skip(Topic.LIBRARIES, 1, path, f"its dynamic loader {loader} is not on this machine")
    results.add(Topic.LIBRARIES, len(libraries) - len(excused) - len(beside), path, findings)
    return found


def _runs_on_this_machine(file: ElfFile) -> bool:
    """Tell whether the file is a program for this system's loader.

    A library may get its own libraries from the program that loads it, and another loader has other folders.
    """
    is_of_the_system = any(name.startswith(("/lib", "/usr/lib")) and os.path.exists(name) for name in _loaders_of(file))
    return file.is_program and is_of_the_system


def _loaders_of(file: ElfFile) -> list[str]:
    """Return a list with the path of the file's dynamic loader, or an empty list."""
    return [decode(section).rstrip("\0") for section in file.sections_named(".interp")]


def _undefined_symbols(program: ElfFile, path: str, libraries: list[str]) -> list[Finding]:
    """Report the symbols that the process needs and does not define.

    Of the program's own symbols all count, since its link had them. Of a library's, only those of offloading count.
    """
    modules = {path: program}
    for library in libraries:
        if file := open_elf(library):
            modules[library] = file

    findings = []
    for user, file in modules.items():
        undefined = _used_imports(file) | file.copied_symbols() if file is program else _runtime_imports(file)
        undefined.difference_update(registration_symbols_among(undefined))  # `check_entries` explains those
        for module in modules.values():
            if undefined and module is not file:
                undefined -= module.defined_among(undefined)
        if undefined:
            names = first_few([describe(name) for name in sorted(undefined)])
            problem = f"{user} would stop with a symbol lookup error, because none of its libraries defines {names}"
            findings.append(Finding(ERROR, f"{problem}. Link it again, with the libraries that it will run with"))
    return findings


def _used_imports(file: ElfFile) -> set[str]:
    """Return the undefined symbols that a file's relocations name."""
    imports = file.strong_imports()
    return {imports[index] for _, _, index, _ in file.dynamic_relocations() if index in imports}


def _runtime_imports(file: ElfFile) -> set[str]:
    """Return the functions that a file imports to register its images, and the stubs of HIP's kernels."""
    registering = {row.register_function for row in RUNTIMES.values()}
    return {name for name in file.strong_imports().values() if name in registering or _KERNEL_STUB in name}


def _note_absent_runtime(library: ElfFile, path: str, libraries: list[str], results: Results) -> None:
    """Record that a library uses a runtime, or another module's kernel, that none of its own libraries has."""
    undefined = _runtime_imports(library)
    for other in filter(None, map(open_elf, libraries if undefined else ())):
        undefined -= other.defined_among(undefined)
    if undefined:
        reason = f"none of its libraries defines {describe(min(undefined))}, so the program that loads it has to"
        results.skip(Topic.LIBRARIES, None, path, reason)
