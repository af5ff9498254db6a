"""The device code of the selected objects, and of plain files."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.linking.select.gpus import for_the_programs_gpus
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.code import DeviceObject, symbol_table, with_one_processor
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.model.target import Target
from pylinkwrap.producers.base import embedded_code
from pylinkwrap.producers.table import producers_asked_for

_KEPT_LISTS = (b"llvm.used", b"llvm.compiler.used")


def collect_device_code(link: Link, selection: Selection) -> list[DeviceObject]:
    """That of the objects that the host leaves is lazy: other device code may still need it."""
    tools = link.following(selection.llvm)
    code = embedded_code(selection.extracted, lazy=False) + embedded_code(selection.unextracted, lazy=True)
    code += selection.extra_inputs.code
    for producer in producers_asked_for(link.options):
        code += producer.loose_code(tools)
    code = _take_wanted_code(with_one_processor(code), list(selection.entries), tools)
    code = for_the_programs_gpus(code, link)
    return _with_overriding_members(code) if link.options.as_hip_link else code


def _with_overriding_members(code: list[DeviceObject]) -> list[DeviceObject]:
    """clang links the device code of every member, so one that the host leaves still replaces a weak definition."""
    if not any(device_object.lazy for device_object in code):
        return code
    table = symbol_table(code)
    weak = {name for name in table.definitions if table.winner(name)[1].weak}
    weak |= {name for name, is_weak in table.undefined().items() if is_weak}
    targets = {device_object.target for device_object in code if not device_object.lazy}

    def overrides(device_object: DeviceObject) -> bool:
        is_usable = device_object.lazy and any(map(device_object.target.serves, targets))
        return is_usable and any(
            symbol.defined and not symbol.weak and symbol.name in weak for symbol in table.symbols_of(device_object)
        )

    return [device_object._replace(lazy=False) if overrides(device_object) else device_object for device_object in code]


def _take_wanted_code(code: list[DeviceObject], entries: list[Entry], link: Link) -> list[DeviceObject]:
    """Plain code has no host half to follow, so the entries decide which of its archive members are taken.

    The kernels that its compiler kept to itself are exported.
    """
    for target in sorted({device_object.target for device_object in code if device_object.is_plain}):
        serving = [
            device_object
            for device_object in code
            if device_object.target.serves(target) and (device_object.is_plain or not device_object.lazy)
        ]
        changed = _with_wanted_code_for(target, serving, entries, link)
        code = [changed.get(device_object, device_object) for device_object in code]
    return code


def _with_wanted_code_for(
    target: Target, code: list[DeviceObject], entries: list[Entry], link: Link
) -> dict[DeviceObject, DeviceObject]:
    """Map each piece of plain code for one target to what takes its place."""
    from pylinkwrap.device_link.editing import with_exported  # few links have plain code

    definers = symbol_table(code).first_definers()
    matches = candidates_among(definers, entries)
    unserved = [entry for entry, candidates in zip(entries, matches, strict=True) if not candidates]
    private = {
        device_object: _private_candidates(device_object, target, unserved)
        for device_object in code
        if device_object.is_plain
    }
    wanted = {definers[name] for candidates in matches for name in candidates}
    wanted.update(device_object for device_object, names in private.items() if names)
    if not wanted and all(device_object.lazy for device_object in code):
        wanted = set(code)  # the user asked for an image, and its names will explain what did not match

    changed = {}
    for original, names in private.items():
        device_object = original._replace(lazy=False) if original in wanted else original
        changed[original] = with_exported(
            device_object, names | (kernel_symbols(device_object, target) & _private(device_object, target)), link
        )
    return changed


def _private(code: DeviceObject, target: Target) -> set[str]:
    """rustc makes a kernel local if only a private static refers to it, and no runtime would find it."""
    can_export = code.is_bitcode or target.traits.can_export_symbols
    return code.query(lambda reader: reader.private_names(), set[str]()) if can_export else set()


def _private_candidates(code: DeviceObject, target: Target, unserved: list[Entry]) -> set[str]:
    matches = candidates_among(_private(code, target), unserved) if unserved else []
    return {name for candidates in matches for name in candidates}


def kernel_symbols(code: DeviceObject, target: Target) -> set[str]:
    """With their descriptors. Bitcode is slow to read, and on mere offer it keeps only the kernels that it pins."""
    if not code.is_bitcode:
        # Only AMD's machine code tells kernels by their names: each has a descriptor.
        names = {symbol.name for symbol in code.symbols() if symbol.defined} | _private(code, target)
        descriptors = {name for name in names if name.endswith(".kd")} if target.machine == "amdgcn" else set()
        return descriptors | {name.removesuffix(".kd") for name in descriptors}
    if code.lazy and not code.may_name(*_KEPT_LISTS):
        return set()
    return set(code.query(lambda reader: reader.kernels(), list[str]()))
