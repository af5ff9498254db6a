"""Adds the device objects of imported libraries to a link's own."""

from __future__ import annotations

from pylinkwrap.device_link.editing import edited
from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import InputError
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import LAYOUTS, EntryLayout
from pylinkwrap.formats.stored.shared_units import SharedUnit
from pylinkwrap.model.code import DeviceObject, with_one_processor
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.model.target import Target
from pylinkwrap.producers.nvcc import shared_code
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.shared_libraries.symbol_summaries import FIRM, Summariser


def device_objects_of(unit: SharedUnit, link: Link | None, depth: int = 0) -> list[DeviceObject]:
    """Return the device objects that a unit exports.

    A unit keeps only the name of each host object, such as `libk.a(k.o)`. So an object's id also has its position.
    Without a `link`, the IR of nvcc's -dlto is left out.
    """
    code = []
    for position, (name, runtime, triple, arch, lazy, content) in enumerate(unit.objects):
        archive = member = ""
        if name.endswith(")"):
            archive, _, member = name.removesuffix(")").partition("(")
        origin = ObjectId(unit.name, position, content.size, archive, member, shown_as=f"{unit.name}({name})")
        if runtime == shared_code.RUNTIME:
            code += shared_code.device_objects_in(content, origin, link)
        else:
            code.append(DeviceObject(origin, parse_target(triple, arch), runtime, content, lazy))
    return [device_object._replace(library=unit.id, depth=depth) for device_object in code]


def with_library_code(
    own_code: list[DeviceObject],
    libraries: list[tuple[SharedUnit, list[DeviceObject]]],
    summariser: Summariser,
    link: Link,
) -> list[DeviceObject]:
    """Return the link's own device objects, with those that the libraries have for the same targets.

    An object that went into several modules is linked once, as it would be from one archive.
    """
    if not libraries:
        return own_code
    code = [device_object for device_object in own_code if not device_object.lazy]
    own_lazy = [device_object for device_object in own_code if device_object.lazy]

    runtimes = set()
    for _, objects in libraries:
        runtimes |= {device_object.runtime for device_object in objects}
    imported = []
    for runtime in sorted(runtimes - {shared_code.RUNTIME}):
        own_targets = {device_object.target for device_object in code if device_object.runtime == runtime}
        imported += _objects_for(runtime, own_targets, libraries)

    seen = {_content_key(device_object, summariser, link) for device_object in code}
    for device_object in sorted(imported, key=lambda device_object: device_object.lazy):
        key = _content_key(device_object, summariser, link)
        if key not in seen:
            seen.add(key)
            code.append(device_object)
    return with_one_processor(_with_one_winner(code, summariser, link) + own_lazy)


def _objects_for(
    runtime: str, own_targets: set[Target], libraries: list[tuple[SharedUnit, list[DeviceObject]]]
) -> list[DeviceObject]:
    """Return the libraries' objects for one runtime that fit the link's targets. Raise InputError if one lacks any."""
    by_library = []
    for _, objects in libraries:
        by_library.append([device_object for device_object in objects if device_object.runtime == runtime])
    targets = own_targets or _common_targets(by_library)

    fitting = []
    for (unit, _), objects in zip(libraries, by_library, strict=True):
        _refuse_lacking(unit, objects, targets)
        fitting += [device_object for device_object in objects if _fits_any(device_object.target, targets)]
    return fitting


def _content_key(device_object: DeviceObject, summariser: Summariser, link: Link) -> tuple[object, str]:
    """Return a value that is equal for two copies of one object."""
    if is_device_runtime(device_object):
        return device_object.target.key, link.runner.keys.digest(device_object.content)
    return device_object.target.key, summariser.summary_of(device_object).content_hash


def preempted_definitions(code: list[DeviceObject], summariser: Summariser) -> dict[DeviceObject, set[str]]:
    """Return each object's strong definitions that a static link would not extract, or that the host preempts."""
    table = summariser.symbol_table([device_object for device_object in code if not device_object.lazy])
    preempted: dict[DeviceObject, set[str]] = {}
    for name in table.definitions:
        ranked = [device_object for device_object, symbol in table.ranked(name) if not symbol.weak]
        for position, definer in enumerate(ranked):
            better = [other for other in ranked[:position] if other.library != definer.library]
            better = [other for other in better if _fit(other.target, definer.target)]
            # Two firm definitions both stay, so that the linker reports the duplicate.
            if better and {summariser.precedence(better[0], name), summariser.precedence(definer, name)} != {FIRM}:
                preempted.setdefault(definer, set()).add(name)
    return preempted


def _with_one_winner(code: list[DeviceObject], summariser: Summariser, link: Link) -> list[DeviceObject]:
    """Return the code with its preempted definitions turned into references."""
    preempted = preempted_definitions(code, summariser)
    result = []
    for device_object in code:
        if device_object in preempted:
            result.append(edited(device_object, {}, preempted[device_object], link))
        else:
            result.append(device_object)
    return result


def _fit(one: Target, other: Target) -> bool:
    """Tell whether code for two targets can go into one image."""
    is_one_cpu = one.same_triple(other) and not one.traits.chooses_by_processor
    return is_one_cpu or one.serves(other) or other.serves(one)


def _fits_any(target: Target, others: set[Target]) -> bool:
    """Tell whether code for the target can be linked with code for at least one of the others."""
    return any(_fit(target, other) for other in others)


def _common_targets(libraries: list[list[DeviceObject]]) -> set[Target]:
    """Return the targets that all libraries have, for a link without such code of its own.

    If they share none, return all targets, so that the caller reports a library that lacks one.
    """
    by_library = []
    for objects in libraries:
        if targets := {device_object.target for device_object in objects if not device_object.lazy}:
            by_library.append(targets)
    all_targets = set().union(*by_library)
    common = set()
    for target in all_targets:
        if all(_fits_any(target, targets) for targets in by_library):
            common.add(target)
    return common or all_targets


def _refuse_lacking(unit: SharedUnit, objects: list[DeviceObject], targets: set[Target]) -> None:
    """Raise InputError if a library has no code for one of the targets."""
    if all(device_object.lazy for device_object in objects):
        return
    available = {device_object.target for device_object in objects}
    for target in sorted(targets):
        if not _fits_any(target, available):
            listed = ", ".join(sorted(map(str, available)))
            raise InputError(
                f"{unit.name} has no device code for {target}, only for {listed}. Build it for that target too"
            )


def common_layout(selection: Selection, units: tuple[SharedUnit, ...]) -> EntryLayout:
    """Return the layout of the entries of the link and the libraries. Raise InputError if they differ.

    One runtime gets the entries of all these modules.
    """
    with_entries = next((host_object for host_object in selection.extracted if host_object.entries), None)
    layouts = {selection.layout.llvm: with_entries.label} if with_entries else {}
    for unit in units:
        if unit.layout in LAYOUTS:
            layouts.setdefault(unit.layout, unit.name)
    if len(layouts) > 1:
        (one, first), (other, second), *_ = layouts.items()
        origins = f"{first} is from {LAYOUTS[one].writers} and {second} from {LAYOUTS[other].writers}"
        raise InputError(f"{origins}, so they cannot share device code. Compile them with the same compiler")
    return LAYOUTS[next(iter(layouts), selection.layout.llvm)]
