"""What would stop a module at load, found beforehand. The link and `pylinkwrap verify` both ask here."""

from __future__ import annotations

import os

from pylinkwrap.checks.findings import ERROR, WARN, Finding
from pylinkwrap.errors import InputError
from pylinkwrap.inputs.index import open_elf
from pylinkwrap.inputs.loader import Loader
from pylinkwrap.sharing.modules import Module, outermost, read_module


def check_sharing(path: str, loader: Loader) -> list[Finding]:
    file = open_elf(path)
    found = loader.all_libraries_of(file, path) if file else {}
    paths = dict.fromkeys(map(os.path.realpath, filter(None, found.values())))
    modules, unread = list[Module](), []
    for loaded in (path, *paths):
        try:
            modules += filter(None, [read_module(loaded)])
        except InputError as error:
            unread.append(Finding(ERROR, f"{error.message}, so it was not checked"))
    known = {os.path.basename(name) for name, library in found.items() if library}
    builds = [] if unread else _check_builds(modules, known, is_complete=all(found.values()))
    return unread + (builds or _check_copies(modules, path))


def _check_builds(modules: list[Module], known: set[str], *, is_complete: bool) -> list[Finding]:
    findings, builds = [], {module.own.id for module in modules}
    names = {module.own.name for module in modules if module.own.is_offered}
    for module in modules:
        for unit in (unit for unit in module.taken if unit.id not in builds):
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


def _check_copies(modules: list[Module], path: str) -> list[Finding]:
    holders: dict[str, Module] = {}
    for module in outermost(modules):
        for unit in (unit for unit in module.units if unit.has_state):
            if (first := holders.setdefault(unit.id, module)) is not module:
                unwilling = [other.path for other in (first, module) if not other.own.is_offered and other.path != path]
                cure = f"Link {' and '.join(unwilling)} with --export-device-code, and then" if unwilling else "Link"
                problem = f"{first.path} and {module.path} each have a copy of the device globals of {unit.name}"
                return [
                    Finding(
                        ERROR, f"{problem}, so {path} will stop at load. {cure} {path} against both, with pylinkwrap"
                    )
                ]
    return []
