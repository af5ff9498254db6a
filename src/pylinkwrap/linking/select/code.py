"""Collects the device objects of a link, from the selected host objects and from files of plain device code."""

from __future__ import annotations

from pylinkwrap.device_link.editing import with_exported
from pylinkwrap.formats.entries import Entry
from pylinkwrap.linking.select.gpus import for_the_programs_gpus
from pylinkwrap.linking.select.hip_link import resolve_as_clang_does
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.code import DeviceObject, symbol_table, with_one_processor
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.model.target import Target
from pylinkwrap.producers.base import embedded_code
from pylinkwrap.producers.table import producers_asked_for

_KEPT_LISTS = (b"llvm.used", b"llvm.compiler.used")


def collect_device_code(link: Link, selection: Selection) -> list[DeviceObject]:
    """Return the device objects of all inputs.

    Those in members that the host link does not extract are lazy, since other device code may still need them.
    """
    link = link.following(selection.llvm)
    code = embedded_code(selection.extracted, lazy=False) + embedded_code(selection.unextracted, lazy=True)
    code += selection.extra_inputs.code
    for producer in producers_asked_for(link.options):
        code += producer.loose_code(link)

    code = with_one_processor(code)
    code = _with_plain_kernels_extracted(code, list(selection.entries), link)
    code = for_the_programs_gpus(code, link)
    if link.options.as_hip_link:
        code = resolve_as_clang_does(code, link)
    return code


def _with_plain_kernels_extracted(code: list[DeviceObject], entries: list[Entry], link: Link) -> list[DeviceObject]:
    """Extract the lazy plain objects that define a symbol which an entry names.

    Plain code has no host half to follow, so the entries decide which of its archive members are linked.
    """
    plain_targets = {device_object.target for device_object in code if device_object.is_plain}
    for target in sorted(plain_targets):
        serving = []
        for device_object in code:
            if device_object.target.serves(target) and (device_object.is_plain or not device_object.lazy):
                serving.append(device_object)
        replacements = _replace_plain_objects(target, serving, entries, link)
        code = [replacements.get(device_object, device_object) for device_object in code]
    return code


def _replace_plain_objects(
    target: Target, code: list[DeviceObject], entries: list[Entry], link: Link
) -> dict[DeviceObject, DeviceObject]:
    """Map each plain object for one target to a copy that exports its kernels, and is not lazy if an entry needs it."""
    definers = symbol_table(code).first_definers()
    needed: set[DeviceObject] = set()
    unmatched = []
    for entry, candidates in zip(entries, candidates_among(definers, entries), strict=True):
        needed.update(definers[name] for name in candidates)
        if not candidates:
            unmatched.append(entry)

    private_matches = {}
    for device_object in code:
        if device_object.is_plain:
            private_matches[device_object] = _private_matches(device_object, target, unmatched)
            if private_matches[device_object]:
                needed.add(device_object)
    if not needed and all(device_object.lazy for device_object in code):
        needed = set(code)  # the user asked for an image, and its names will explain what did not match

    replacements = {}
    for original, names in private_matches.items():
        device_object = original._replace(lazy=False) if original in needed else original
        private_kernels = kernel_symbols(device_object, target) & _private_names(device_object, target)
        replacements[original] = with_exported(device_object, names | private_kernels, link)
    return replacements


def _private_names(device_object: DeviceObject, target: Target) -> set[str]:
    """Return the local and hidden symbols of an object that we are able to export.

    rustc makes a kernel local if only a private static refers to it, and then no runtime would find the kernel.
    """
    if not device_object.is_bitcode and not target.traits.can_export_symbols:
        return set()
    return device_object.query(lambda reader: reader.private_names(), set[str]())


def _private_matches(device_object: DeviceObject, target: Target, entries: list[Entry]) -> set[str]:
    """Return the private symbols of an object that match one of the entries."""
    if not entries:
        return set()
    matches: set[str] = set()
    for candidates in candidates_among(_private_names(device_object, target), entries):
        matches.update(candidates)
    return matches


def kernel_symbols(code: DeviceObject, target: Target) -> set[str]:
    """Return the symbols of an object's kernels, and of their descriptors.

    Bitcode is slow to read. So lazy bitcode is read only if it has `llvm.used`, without which LTO keeps no unused
    kernel.
    """
    if not code.is_bitcode:
        # Only AMD's machine code tells kernels by their names: each has a descriptor.
        names = {symbol.name for symbol in code.symbols() if symbol.defined} | _private_names(code, target)
        if target.machine != "amdgcn":
            return set()
        descriptors = {name for name in names if name.endswith(".kd")}
        return descriptors | {name.removesuffix(".kd") for name in descriptors}
    if code.lazy and not code.may_name(*_KEPT_LISTS):
        return set()
    return set(code.query(lambda reader: reader.kernels(), list[str]()))
