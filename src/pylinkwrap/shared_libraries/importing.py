"""Decides which libraries' device code a link imports into its own images."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import chain

from pylinkwrap.errors import InputError
from pylinkwrap.formats.stored.shared_units import SharedUnit
from pylinkwrap.host.arguments.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.imported_code import ImportedCode, SharedNvccCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.nvcc.completion import with_cuda_of_the_runtime
from pylinkwrap.producers.table import NVCC
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.shared_libraries.contents import STRONG, strong_names, summarise_object
from pylinkwrap.shared_libraries.device_objects import common_layout, device_objects_of, with_library_code
from pylinkwrap.shared_libraries.modules import LinkedModule, outermost, read_module
from pylinkwrap.shared_libraries.nvcc_code import OwnNvccCode, may_share
from pylinkwrap.shared_libraries.symbol_summaries import Summariser, first_clash

_Exports = dict[str, list[DeviceObject]]  # the device objects of each unit, by the unit's id


def import_code(code: list[DeviceObject], selection: Selection, link: Link) -> ImportedCode:
    """Return the link's device code, with that of the libraries which cannot keep their own image."""
    if link.command.output_kind == RELOCATABLE or link.options.fatbin_only or link.options.override_images:
        return ImportedCode(code, selection.layout, selection.llvm)

    if not link.inputs.sharing_libraries:
        exports_nvcc_code = may_share(link, []) and any(NVCC in host.producers for host in selection.extracted)
        return ImportedCode(
            code, selection.layout, selection.llvm, nvcc=SharedNvccCode() if exports_nvcc_code else None
        )

    modules = list(filter(None, map(read_module, link.inputs.sharing_libraries)))
    all_units = [unit for module in modules for unit in module.units]
    link = with_cuda_of_the_runtime(link.following(max(selection.llvm, 0, *(unit.llvm for unit in all_units))))
    depths = {module.own.id: len(module.imported) for module in modules}
    exports: _Exports = {}
    for unit in all_units:
        if unit.is_exported:
            exports[unit.id] = device_objects_of(unit, link, depths.get(unit.id, 0))

    of_libraries = list(chain.from_iterable(exports.values()))
    nvcc = OwnNvccCode(selection, of_libraries, link) if may_share(link, all_units) else None
    own_code = _linked_among(code) + (_linked_among(nvcc.code) if nvcc else [])
    preemptible = _interposable(modules, [own_code, *exports.values()], link)
    preemptible[""] = _defined_by_earlier_libraries(own_code, modules, exports, link)
    summariser = Summariser(link, preemptible, is_library=link.command.output_kind == SHARED_LIBRARY)
    chosen = _modules_to_import(own_code, modules, exports, summariser)
    _refuse_stale(chosen, modules)

    units = _in_the_loaders_order(chosen, modules)
    shared_nvcc_code = nvcc.with_imports(units, _objects_of(units, exports), summariser) if nvcc else None
    keeps_it_private = link.command.output_kind == SHARED_LIBRARY and not link.options.export_device_code
    if shared_nvcc_code and not shared_nvcc_code.fat_binaries and keeps_it_private and not units:
        shared_nvcc_code = None

    has_own_code = any(host_object.code for host_object in selection.extracted)
    reached_through = dict(link.inputs.reached_through)
    return ImportedCode(
        with_library_code(code, [(unit, exports[unit.id]) for unit in units], summariser, link),
        common_layout(selection, units),
        max((selection.llvm, *(unit.llvm for unit in units))),
        units,
        tuple(reached_through.get(module.path, module.path) for module in chosen),
        _device_libraries(units, has_own_code=has_own_code),
        shared_nvcc_code,
    )


def _device_libraries(units: tuple[SharedUnit, ...], *, has_own_code: bool) -> tuple[str, ...]:
    """Return the device linker's options for the libraries that the imported code needs.

    They name the files that the libraries' own links found. If such a file is gone, a link without device code of its
    own searches for it by name.
    """
    options = dict.fromkeys(chain.from_iterable(unit.libraries for unit in units))
    files = [option for option in options if os.path.isfile(option.partition("=")[2])]
    if has_own_code:
        return tuple(files)

    found_names = {os.path.basename(option).partition(".")[0].removeprefix("lib") for option in files}
    searches = []
    for option in options:
        argument = option.split("=")[-1]
        if argument.startswith("-l") and argument[2:] not in found_names:
            searches.append(option)
    return (*files, *searches)


def _linked_among(code: list[DeviceObject]) -> list[DeviceObject]:
    """Return the objects that a link of this code alone would use."""
    linked = []
    for machine in sorted({device_object.target.machine for device_object in code if not device_object.lazy}):
        linked += symbol_table([candidate for candidate in code if candidate.target.machine == machine]).linked
    return linked


def _interposable(modules: list[LinkedModule], groups: list[list[DeviceObject]], link: Link) -> dict[str, set[str]]:
    """Map the id of a library to the symbols for which the loader may choose another module's definition.

    `groups` has the device objects of each module. A library's relocations are slow to read, so a library is listed
    only if another module has a different strong definition of one of its names.
    """
    definers: dict[str, dict[str, str]] = {}  # by name and content hash, the id of the first library that has it
    for objects in groups:
        strong: dict[str, tuple[str, str]] = {}
        for device_object in objects:
            if not is_device_runtime(device_object):
                summary = summarise_object(device_object, link)
                names = [name for name, binding in summary.names.items() if binding == STRONG]
                strong |= dict.fromkeys(names, (summary.content_hash, device_object.library))
        for name, (content_hash, library) in strong.items():
            definers.setdefault(name, {}).setdefault(content_hash, library)
    rivals: set[str] = set()
    for libraries in definers.values():
        if len(libraries) > 1:
            rivals.update(libraries.values())

    interposable = {}
    for module in modules:
        if module.own.id in rivals and (file := open_elf(module.path)):
            interposable[module.own.id] = unless_damaged(file.bound_by_the_loader, set[str]())
    return interposable


def _defined_by_earlier_libraries(
    own: list[DeviceObject], modules: list[LinkedModule], exports: _Exports, link: Link
) -> set[str]:
    """Return the names in the link's archives that a static link would already have, from an earlier library.

    The host link extracts such a member all the same if it reaches that library only through another library.
    """
    positions = {file.path: position for position, file in enumerate(link.inputs.files)}
    reached_through = dict(link.inputs.reached_through)
    names: set[str] = set()
    for module in modules:
        position = positions.get(reached_through.get(module.path, module.path), len(positions))
        later_members = [member for member in own if positions.get(member.origin.archive, -1) > position]
        if later_members:
            required = [member for member in _objects_of(module.exported, exports) if not member.lazy]
            names |= strong_names(later_members, link) & strong_names(required, link)
    return names


def _objects_of(units: Iterable[SharedUnit], exports: _Exports) -> list[DeviceObject]:
    """Return the device objects that these libraries export, in order."""
    objects = []
    for unit in units:
        objects += exports[unit.id]
    return objects


def _modules_to_import(
    own: list[DeviceObject], modules: list[LinkedModule], exports: _Exports, summariser: Summariser
) -> list[LinkedModule]:
    """Return the libraries that cannot keep their own image.

    First come those whose own code clashes with the link's. Each import changes the link's image, so we then add the
    libraries whose image clashes with that image or with another library's, until there are no more.
    """

    def code_of(imported: list[LinkedModule]) -> list[DeviceObject]:
        return _objects_of(_in_the_loaders_order(imported, modules), exports)

    def is_reordered(module: LinkedModule) -> bool:
        """Tell whether other definitions win in the loader's order than did in the library's own link."""
        as_linked = _objects_of(module.units, exports)
        as_loaded = code_of([module])
        return as_linked != as_loaded and summariser.winners(as_linked) != summariser.winners(as_loaded)

    of_the_link = summariser.summaries(own)
    chosen = []
    for module in modules:
        if module.own.is_exported and first_clash(of_the_link, summariser.summaries(exports[module.own.id])):
            chosen.append(module)

    exporting = [module for module in outermost(modules) if module.own.is_exported]
    remaining = [(module, summariser.summaries(code_of([module]))) for module in exporting]
    while remaining := [(module, image) for module, image in remaining if module not in chosen]:
        our_image = summariser.summaries(own + code_of(chosen))
        more = []
        for module, image in remaining:
            other_images = [our_image, *(other_image for other, other_image in remaining if other is not module)]
            has_no_usable_image = module.own.undefined_symbol or is_reordered(module)
            if has_no_usable_image or any(first_clash(image, other_image) for other_image in other_images):
                more.append(module)
        if not more:
            break
        chosen += more
    return [module for module in modules if module in chosen]


def _in_the_loaders_order(chosen: list[LinkedModule], modules: list[LinkedModule]) -> tuple[SharedUnit, ...]:
    """Return the units of the chosen modules in the loader's order, which decides among their weak definitions."""
    positions: dict[str, int] = {}
    for position, module in enumerate(modules):
        positions.setdefault(module.own.id, position)

    units = {}
    for module in chosen:
        for unit in module.units:
            units[unit.id] = unit._replace(is_required=True, summaries=None, undefined_symbol="")
    return tuple(sorted(units.values(), key=lambda unit: positions.get(unit.id, len(positions))))


def _refuse_stale(chosen: list[LinkedModule], modules: list[LinkedModule]) -> None:
    """Raise InputError if a chosen module has imported another build of a library than this link has."""
    by_name = {module.own.name: (module.own.id, module.path) for module in modules}
    current_ids = {module.own.id for module in modules}  # libraries in different folders may have one name
    for module in chosen:
        for unit in module.imported:
            if unit.id in current_ids:
                continue
            current_id, source = by_name.setdefault(unit.name, (unit.id, module.path))
            if current_id != unit.id:
                problem = f"{module.path} was linked with other device code of {unit.name} than is in {source}"
                raise InputError(f"{problem}. Link {module.path} again")
