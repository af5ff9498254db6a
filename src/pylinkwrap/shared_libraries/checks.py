"""Finds in advance what would stop a module with shared device code when it is loaded.

The link and `pylinkwrap verify` both run these checks. `runtimes/sharing.h` makes them again at load time.
"""

from __future__ import annotations

import os
from itertools import combinations

from pylinkwrap.errors import InputError
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.model.findings import ERROR, WARN, Finding
from pylinkwrap.shared_libraries.device_objects import device_objects_of
from pylinkwrap.shared_libraries.modules import LinkedModule, has_moved_note, outermost, read_module
from pylinkwrap.shared_libraries.symbol_summaries import by_key, first_clash
from pylinkwrap.symbols.mangling import describe


def check_sharing(path: str, loader: Loader) -> list[Finding]:
    """Check a linked file together with all the libraries that it will load."""
    file = open_elf(path)
    if file is None:
        return []
    libraries = loader.all_libraries_of(file, path)
    library_paths = dict.fromkeys(map(os.path.realpath, filter(None, libraries.values())))

    modules = []
    unread = []
    for module_path in (path, *library_paths):
        try:
            if module := read_module(module_path):
                modules.append(module)
        except InputError as error:
            unread.append(Finding(ERROR, f"{error.message}, so it was not checked"))

    found_names = {os.path.basename(name) for name, library in libraries.items() if library}
    stale = [] if unread else _check_builds(modules, found_names, is_complete=all(libraries.values()))
    stopping = stale or _check_copies(modules, path) or _check_summaries(modules, path, file)
    return unread + _check_notes(modules) + stopping + _check_copy_relocations(modules, path, file)


def _check_copy_relocations(modules: list[LinkedModule], path: str, program: ElfFile) -> list[Finding]:
    """Report the device symbols of libraries that the program and the library know by different host addresses.

    Code that is not position-independent makes the linker copy a library's variable into the program. A library that
    was linked with -Bsymbolic goes on using its own, and registers only that with the runtime.
    """
    copied = program.copied_symbols()
    if not copied:
        return []

    findings = []
    for module in modules:
        library = open_elf(module.path)
        if library is None or module.path == path:
            continue
        split = library.defined_among(copied) - library.bound_by_the_loader()
        registered = _variables_and_kernels(module) if split else set()
        for name in sorted(split & registered):
            problem = f"{path} has a copy of {describe(name)}, and {module.path} registers its own with the runtime"
            fix = f"Compile the code of {path} that uses it with -fPIC, or link {module.path} without -Bsymbolic"
            findings.append(Finding(ERROR, f"{problem}. {fix}", is_silent=True))
    return findings


def _variables_and_kernels(module: LinkedModule) -> set[str]:
    """Return the names of the mutable variables and the functions in the device code that a library exports."""
    names = set()
    for code in device_objects_of(module.own, None):
        names.update(code.mutable_variables())
        names.update(symbol.name for symbol in code.symbols() if symbol.defined and symbol.function)
    return names


def _check_builds(modules: list[LinkedModule], found_names: set[str], *, is_complete: bool) -> list[Finding]:
    """Report each library whose device code has changed since a module imported it.

    `found_names` are the libraries that the loader finds here, and `is_complete` says whether it finds all of them.
    """
    current_ids = {module.own.id for module in modules}
    exporting = {module.own.name for module in modules if module.own.is_exported}
    findings = []
    for module in modules:
        for unit in module.imported:
            if unit.id in current_ids:
                continue
            if not is_complete and unit.name not in found_names:
                problem = f"{module.path} imports the device code of {unit.name}"
                findings.append(Finding(WARN, f"{problem}, which was not found and so not checked"))
            elif unit.is_required or unit.name in exporting:
                problem = f"the device code of {unit.name} is not the one that {module.path} was linked with"
                fix = f"Link {module.path} again, against a {unit.name} that is linked with --export-device-code"
                findings.append(Finding(ERROR, f"{problem}, so it will stop at load. {fix}"))
    return findings


def _check_copies(modules: list[LinkedModule], path: str) -> list[Finding]:
    """Report two images that each have a copy of one library's device variables."""
    holders: dict[str, LinkedModule] = {}
    for module in outermost(modules):
        for unit in module.units:
            if unit.has_state and (first := holders.setdefault(unit.id, module)) is not module:
                problem = f"{first.path} and {module.path} each have a copy of the device variables of {unit.name}"
                return [_stopping(problem, first, module, path)]
    return []


def _check_summaries(modules: list[LinkedModule], path: str, file: ElfFile) -> list[Finding]:
    """Report two images that clash, or else a library of a program whose undefined device symbol nothing defines."""
    images = [(module, by_key(module.own.summaries or ())) for module in outermost(modules)]
    for (first, of_first), (second, of_second) in combinations(images, 2):
        if clash := first_clash(of_first, of_second):
            symbol = describe(clash.title)
            problem = f"{first.path} and {second.path} have separate device images, and need one for {symbol}"
            return [_stopping(problem, first, second, path)]
    if not file.is_program:  # the program that loads this library may define the symbols
        return []

    findings = []
    fix = f"Link {path} with pylinkwrap, and with device code that defines it"
    for module, _ in images:
        if symbol := module.own.undefined_symbol:
            problem = f"the device code of {module.path} uses {symbol}"
            findings.append(Finding(ERROR, f"{problem}, so {path} will stop at load. {fix}"))
    return findings


def _stopping(problem: str, first: LinkedModule, second: LinkedModule, path: str) -> Finding:
    """Return the error for two modules that need one image, with the way to give them one."""
    not_exporting = [other.path for other in (first, second) if not other.own.is_exported and other.path != path]
    fix = f"Link {' and '.join(not_exporting)} with --export-device-code, and then" if not_exporting else "Link"
    return Finding(ERROR, f"{problem}, so {path} will stop at load. {fix} {path} against both, with pylinkwrap")


def _check_notes(modules: list[LinkedModule]) -> list[Finding]:
    """Report a moved note if one of the modules would crash on it.

    A module without summaries is from a release that follows a note even after a tool has moved it.
    """
    trusting = [module.path for module in modules if module.own.summaries is None]
    moved = [module.path for module in modules if trusting and has_moved_note(open_elf(module.path))]
    fix = f"Link {' and '.join(trusting)} again with this pylinkwrap"
    return [
        Finding(
            ERROR, f"a tool such as patchelf has moved pylinkwrap's note in {path}, so {trusting[0]} will crash. {fix}"
        )
        for path in moved[:1]
    ]
