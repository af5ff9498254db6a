"""Which libraries' device code a link takes into its own images."""

from __future__ import annotations

import os

from pylinkwrap.errors import InputError
from pylinkwrap.formats.stored.shared_units import SharedUnit, SymbolSummary
from pylinkwrap.host.arguments.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.shared_libraries.contents import STRONG, contents_of, strong_names
from pylinkwrap.shared_libraries.device_objects import common_layout, device_objects_of, with_library_code
from pylinkwrap.shared_libraries.modules import LinkedModule, outermost, read_module
from pylinkwrap.shared_libraries.symbol_summaries import Claimant, first_clash


def take_in(code: list[DeviceObject], selection: Selection, link: Link) -> ImportedCode:
    if link.command.output_kind == RELOCATABLE or link.options.fatbin_only or link.options.override_images:
        return ImportedCode(code, selection.layout, selection.llvm)
    modules = [module for path in link.inputs.sharing_libraries if (module := read_module(path))]
    depths = {module.own.id: len(module.imported) for module in modules}
    own = _needed_of(code)
    offered = {
        unit.id: device_objects_of(unit, depths.get(unit.id, 0)) for module in modules for unit in module.offered
    }
    tools = link.following(max([selection.llvm, *(unit.llvm for module in modules for unit in module.units)]))
    displaced = _interposable(modules, [own, *offered.values()], tools)
    displaced[""] = _met_before(own, modules, offered, tools)
    claimant = Claimant(tools, displaced, is_library=link.command.output_kind == SHARED_LIBRARY)
    chosen = _not_apart(own, modules, offered, claimant)
    _refuse_stale(chosen, modules)
    units = _in_the_loaders_order(chosen, modules)
    has_own_code, leading = (
        any(host_object.code for host_object in selection.extracted),
        dict(link.inputs.reached_through),
    )
    return ImportedCode(
        with_library_code(code, [(unit, offered[unit.id]) for unit in units], claimant, tools),
        common_layout(selection, units),
        max((selection.llvm, *(unit.llvm for unit in units))),
        units,
        tuple(leading.get(module.path, module.path) for module in chosen),
        _device_libraries(units, has_own_code=has_own_code),
    )


def _device_libraries(units: tuple[SharedUnit, ...], *, has_own_code: bool) -> tuple[str, ...]:
    """The files that their own links found. If those are gone, a link with no options of its own searches by name."""
    options = dict.fromkeys(option for unit in units for option in unit.libraries)
    files = [option for option in options if os.path.isfile(option.partition("=")[2])]
    found = {os.path.basename(option).partition(".")[0].removeprefix("lib") for option in files}
    names = {option: option.split("=")[-1] for option in options if not has_own_code}
    return (*files, *(option for option, name in names.items() if name.startswith("-l") and name[2:] not in found))


def _needed_of(code: list[DeviceObject]) -> list[DeviceObject]:
    machines = sorted({device_object.target.machine for device_object in code if not device_object.lazy})
    by_machine = (
        [device_object for device_object in code if device_object.target.machine == machine] for machine in machines
    )
    return [device_object for pieces in by_machine for device_object in symbol_table(pieces).linked]


def _interposable(modules: list[LinkedModule], groups: list[list[DeviceObject]], link: Link) -> dict[str, set[str]]:
    """A library's relocations are slow to read, so only where another object defines one of its names too."""
    definers: dict[str, dict[str, str]] = {}  # by name and fingerprint, the library
    for pieces in groups:
        found = dict[str, tuple[str, str]]()
        for device_object in (device_object for device_object in pieces if not is_device_runtime(device_object)):
            contents = contents_of(device_object, link)
            found |= {
                name: (contents.fingerprint, device_object.library)
                for name, how in contents.names.items()
                if how == STRONG
            }
        for name, (fingerprint, library) in found.items():
            definers.setdefault(name, {}).setdefault(fingerprint, library)
    rivals = {library for libraries in definers.values() if len(libraries) > 1 for library in libraries.values()}
    files = ((module.own.id, open_elf(module.path)) for module in modules if module.own.id in rivals)
    return {library: unless_damaged(file.bound_by_the_loader, set[str]()) for library, file in files if file}


def _met_before(
    own: list[DeviceObject], modules: list[LinkedModule], offered: dict[str, list[DeviceObject]], link: Link
) -> set[str]:
    """The names in the link's own archives that a static link would already have, from a library earlier on the line.

    The host takes such a member if that library is only reached through another.
    """
    places, leading = {file.path: at for at, file in enumerate(link.inputs.files)}, dict(link.inputs.reached_through)
    names = set[str]()
    for module in modules:
        place = places.get(leading.get(module.path, module.path), len(places))
        if later := [device_object for device_object in own if places.get(device_object.origin.archive, -1) > place]:
            theirs = [
                device_object for unit in module.offered for device_object in offered[unit.id] if not device_object.lazy
            ]
            names |= strong_names(later, link) & strong_names(theirs, link)
    return names


def _not_apart(
    own: list[DeviceObject], modules: list[LinkedModule], offered: dict[str, list[DeviceObject]], claimant: Claimant
) -> list[LinkedModule]:
    """Those whose own code clashes with the link's, and then those whose images would clash with any other."""

    def claims(first: list[DeviceObject], taken: list[LinkedModule]) -> dict[int, SymbolSummary]:
        units = _in_the_loaders_order(taken, modules)
        return claimant.claims(first + [device_object for unit in units for device_object in offered[unit.id]])

    def is_reordered(module: LinkedModule) -> bool:
        """Its image has the winners of its own link, in which it came before all that it took in."""
        orders = module.units, _in_the_loaders_order([module], modules)
        then, now = ([device_object for unit in units for device_object in offered[unit.id]] for units in orders)
        return then != now and claimant.choices(then) != claimant.choices(now)

    offering, of_the_link = [module for module in modules if module.own.is_exported], claimant.claims(own)
    chosen = [module for module in offering if first_clash(of_the_link, claimant.claims(offered[module.own.id]))]
    apart = [(module, claims([], [module])) for module in outermost(modules) if module.own.is_exported]
    while apart := [(module, image) for module, image in apart if module not in chosen]:
        joined = claims(own, chosen)
        more = [
            module
            for module, image in apart
            if module.own.lacks
            or is_reordered(module)
            or first_clash(image, joined)
            or any(first_clash(image, theirs) for other, theirs in apart if other is not module)
        ]
        if not more:
            break
        chosen += more
    return [module for module in modules if module in chosen]


def _in_the_loaders_order(chosen: list[LinkedModule], modules: list[LinkedModule]) -> tuple[SharedUnit, ...]:
    """Which is that of a static link, and so decides among weak definitions."""
    places = {module.own.id: at for at, module in reversed(list(enumerate(modules)))}
    units = {
        unit.id: unit._replace(is_required=True, summaries=None, lacks="") for each in chosen for unit in each.units
    }
    return tuple(sorted(units.values(), key=lambda unit: places.get(unit.id, len(places))))


def _refuse_stale(chosen: list[LinkedModule], on_the_line: list[LinkedModule]) -> None:
    sources = {module.own.name: (module.own.id, module.path) for module in on_the_line}
    builds = {module.own.id for module in on_the_line}  # libraries in different folders may have one name
    for module in chosen:
        for unit in (unit for unit in module.imported if unit.id not in builds):
            current, source = sources.setdefault(unit.name, (unit.id, module.path))
            if current != unit.id:
                problem = f"{module.path} was linked with other device code of {unit.name} than is in {source}"
                raise InputError(f"{problem}. Link {module.path} again")
