"""The device code of the libraries that a link took in, as part of its own."""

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
from pylinkwrap.runtimes.openmp import is_device_runtime
from pylinkwrap.shared_libraries.symbol_summaries import FIRM, Claimant


def device_objects_of(unit: SharedUnit, depth: int = 0) -> list[DeviceObject]:
    """A unit keeps only the name of a piece's object, such as `libk.a(k.o)`, so its number tells it from others."""
    code = []
    for number, (name, kind, triple, arch, lazy, content) in enumerate(unit.objects):
        archive, _, member = name.removesuffix(")").partition("(") if name.endswith(")") else ("", "", "")
        origin = ObjectId(unit.name, number, content.size, archive, member, shown_as=f"{unit.name}({name})")
        code.append(DeviceObject(origin, parse_target(triple, arch), kind, content, lazy, library=unit.id, depth=depth))
    return code


def with_library_code(
    own: list[DeviceObject], libraries: list[tuple[SharedUnit, list[DeviceObject]]], claimant: Claimant, link: Link
) -> list[DeviceObject]:
    """For the link's own targets. An object that went into several modules is linked once, as from one archive."""
    if not libraries:
        return own
    units = [unit for unit, _ in libraries]
    offered = [objects for _, objects in libraries]
    fitting = []
    for kind in sorted({piece.runtime for pieces in offered for piece in pieces}):
        of_the_kind = [[piece for piece in pieces if piece.runtime == kind] for pieces in offered]
        targets = {piece.target for piece in own if piece.runtime == kind and not piece.lazy} or _common(of_the_kind)
        for unit, pieces in zip(units, of_the_kind, strict=True):
            _refuse_lacking(unit, pieces, targets)
            fitting += [piece for piece in pieces if any(_fit(piece.target, target) for target in targets)]
    taken, lazy = [piece for piece in own if not piece.lazy], [piece for piece in own if piece.lazy]
    seen = {_identity(piece, claimant, link) for piece in taken}
    for piece in sorted(fitting, key=lambda piece: piece.lazy):
        if (identity := _identity(piece, claimant, link)) not in seen:
            seen.add(identity)
            taken.append(piece)
    return with_one_processor(_with_one_winner(taken, claimant, link) + lazy)


def _identity(device_object: DeviceObject, claimant: Claimant, link: Link) -> tuple[object, str]:
    digest = (
        link.runner.keys.digest(device_object.content)
        if is_device_runtime(device_object)
        else claimant.contents(device_object).fingerprint
    )
    return device_object.target.key, digest


def _with_one_winner(code: list[DeviceObject], claimant: Claimant, link: Link) -> list[DeviceObject]:
    """Of several strong definitions, one gives way where it would in an archive, or on the host."""
    table = claimant.symbol_table([device_object for device_object in code if not device_object.lazy])
    losing: dict[DeviceObject, set[str]] = {}
    for name in table.definitions:
        ranked = [device_object for device_object, symbol in table.ranked(name) if not symbol.weak]
        for at, device_object in enumerate(ranked):
            rivals = [
                each
                for each in ranked[:at]
                if each.library != device_object.library and _fit(each.target, device_object.target)
            ]
            if rivals and {claimant.standing(each, name) for each in (rivals[0], device_object)} != {FIRM}:
                losing.setdefault(device_object, set()).add(name)
    return [
        edited(device_object, {}, losing[device_object], link) if device_object in losing else device_object
        for device_object in code
    ]


def _fit(one: Target, other: Target) -> bool:
    is_one_cpu = one.same_triple(other) and not one.traits.chooses_by_processor
    return is_one_cpu or one.serves(other) or other.serves(one)


def _common(libraries: list[list[DeviceObject]]) -> set[Target]:
    """For a link with no such code of its own. If the libraries share no target it is all, and one will lack."""
    offered = [{device_object.target for device_object in pieces if not device_object.lazy} for pieces in libraries]
    every = set().union(*offered)
    return {
        target for target in every if all(not own or any(_fit(target, other) for other in own) for own in offered)
    } or every


def _refuse_lacking(unit: SharedUnit, pieces: list[DeviceObject], targets: set[Target]) -> None:
    offered = {device_object.target for device_object in pieces}
    for target in sorted(targets) if any(not device_object.lazy for device_object in pieces) else ():
        if not any(_fit(target, other) for other in offered):
            has = ", ".join(sorted(map(str, offered)))
            raise InputError(
                f"{unit.name} has no device code for {target}, only for {has}. Build it for that target too"
            )


def common_layout(selection: Selection, units: tuple[SharedUnit, ...]) -> EntryLayout:
    """One runtime gets the entries of all, so their layouts must agree."""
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
