"""What would stop a module at load, found beforehand. The link and `pylinkwrap verify` both ask here."""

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
    file = open_elf(path)
    if file is None:
        return []
    found = loader.all_libraries_of(file, path)
    paths = dict.fromkeys(map(os.path.realpath, filter(None, found.values())))
    modules, unread = list[LinkedModule](), []
    for loaded in (path, *paths):
        try:
            modules += filter(None, [read_module(loaded)])
        except InputError as error:
            unread.append(Finding(ERROR, f"{error.message}, so it was not checked"))
    known = {os.path.basename(name) for name, library in found.items() if library}
    builds = [] if unread else _check_builds(modules, known, is_complete=all(found.values()))
    stops = builds or _check_copies(modules, path) or _check_claims(modules, path, file)
    return unread + _check_notes(modules) + stops + _check_copy_relocations(modules, path, file)


def _check_copy_relocations(modules: list[LinkedModule], path: str, program: ElfFile) -> list[Finding]:
    """Report the device symbols of libraries that the program and the library know by different host addresses.

    Code that is not position-independent makes the linker copy a library's variable into the program. A library that
    was linked with -Bsymbolic goes on using its own, and registers only that with the runtime.
    """
    copied = program.copied_symbols()
    findings = []
    for module in modules if copied else ():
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
    for code in device_objects_of(module.own):
        names.update(code.mutable_variables())
        names.update(symbol.name for symbol in code.symbols() if symbol.defined and symbol.function)
    return names


def _check_builds(modules: list[LinkedModule], known: set[str], *, is_complete: bool) -> list[Finding]:
    findings, builds = [], {module.own.id for module in modules}
    names = {module.own.name for module in modules if module.own.is_exported}
    for module in modules:
        for unit in (unit for unit in module.imported if unit.id not in builds):
            if not is_complete and unit.name not in known:
                problem = (
                    f"{module.path} took in the device code of {unit.name}, which was not found and so not checked"
                )
                findings.append(Finding(WARN, problem))
            elif unit.is_required or unit.name in names:
                problem = f"the device code of {unit.name} is not the one that {module.path} was linked with"
                cure = f"Link {module.path} again, against a {unit.name} that is linked with --export-device-code"
                findings.append(Finding(ERROR, f"{problem}, so it will stop at load. {cure}"))
    return findings


def _check_copies(modules: list[LinkedModule], path: str) -> list[Finding]:
    holders: dict[str, LinkedModule] = {}
    for module in outermost(modules):
        for unit in (unit for unit in module.units if unit.has_state):
            if (first := holders.setdefault(unit.id, module)) is not module:
                problem = f"{first.path} and {module.path} each have a copy of the device globals of {unit.name}"
                return [_stopping(problem, first, module, path)]
    return []


def _check_claims(modules: list[LinkedModule], path: str, file: ElfFile) -> list[Finding]:
    """The program that loads a library may have what it lacks."""
    images = [(module, by_key(module.own.summaries or ())) for module in outermost(modules)]
    for (first, claims), (second, others) in combinations(images, 2):
        if clash := first_clash(claims, others):
            problem = (
                f"{first.path} and {second.path} have separate device images, and need one for {describe(clash.title)}"
            )
            return [_stopping(problem, first, second, path)]
    cure = f"Link {path} with pylinkwrap, and with device code that defines it"
    return [
        Finding(ERROR, f"the device code of {module.path} uses {module.own.lacks}, so {path} will stop at load. {cure}")
        for module, _ in images
        if module.own.lacks and file.is_program
    ]


def _stopping(problem: str, first: LinkedModule, second: LinkedModule, path: str) -> Finding:
    unwilling = [other.path for other in (first, second) if not other.own.is_exported and other.path != path]
    cure = f"Link {' and '.join(unwilling)} with --export-device-code, and then" if unwilling else "Link"
    return Finding(ERROR, f"{problem}, so {path} will stop at load. {cure} {path} against both, with pylinkwrap")


def _check_notes(modules: list[LinkedModule]) -> list[Finding]:
    """A module without claims is from a release that follows a note even after a tool has moved it."""
    trusting = [module.path for module in modules if module.own.summaries is None]
    moved = [module.path for module in modules if trusting and has_moved_note(open_elf(module.path))]
    cure = f"Link {' and '.join(trusting)} again with this pylinkwrap"
    return [
        Finding(ERROR, f"a tool such as patchelf has moved our note in {path}, so {trusting[0]} will crash. {cure}")
        for path in moved[:1]
    ]
