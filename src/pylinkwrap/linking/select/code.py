"""The device code of the selected objects, and of plain files."""

from __future__ import annotations

from pylinkwrap.devices.table import device_for
from pylinkwrap.formats.entries import Entry
from pylinkwrap.linking.select.gpus import for_the_programs_gpus
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.code import DeviceCode, needed_code, with_one_processor
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import Selection
from pylinkwrap.model.target import Target
from pylinkwrap.producers.base import embedded_code
from pylinkwrap.producers.table import producers_asked_for

_KEPT_LISTS = (b"llvm.used", b"llvm.compiler.used")


def collect_device_code(link: Link, selection: Selection) -> list[DeviceCode]:
    """That of the objects that the host leaves is lazy: other device code may still need it."""
    tools = link.following(selection.llvm)
    code = embedded_code(selection.taken, lazy=False) + embedded_code(selection.left, lazy=True)
    code += selection.brought.code
    for producer in producers_asked_for(link.options):
        code += producer.loose_code(tools)
    code = _take_wanted_code(with_one_processor(code), list(selection.entries), tools)
    code = for_the_programs_gpus(code, link)
    return _with_overriding_members(code) if link.options.as_hip_link else code


def _with_overriding_members(code: list[DeviceCode]) -> list[DeviceCode]:
    """clang links the device code of every member, so one that the host leaves still replaces a weak definition."""
    if not any(piece.lazy for piece in code):
        return code
    needed = [symbol for piece in needed_code(code) for symbol in piece.symbols()]
    weak = {symbol.name for symbol in needed if symbol.weak}
    weak -= {symbol.name for symbol in needed if symbol.defined and not symbol.weak}
    targets = {piece.target for piece in code if not piece.lazy}

    def overrides(piece: DeviceCode) -> bool:
        is_usable = piece.lazy and any(map(piece.target.serves, targets))
        return is_usable and any(each.defined and not each.weak and each.name in weak for each in piece.symbols())

    return [piece._replace(lazy=False) if overrides(piece) else piece for piece in code]


def _take_wanted_code(code: list[DeviceCode], entries: list[Entry], link: Link) -> list[DeviceCode]:
    """Plain code has no host half to follow, so the entries decide which of its archive members are taken.

    The kernels that its compiler kept to itself are exported.
    """
    code = list(code)
    for target in sorted({piece.target for piece in code if piece.plain}):
        from pylinkwrap.device_link.editing import with_exported

        serving = [
            at for at, piece in enumerate(code) if piece.target.serves(target) and (piece.plain or not piece.lazy)
        ]
        definers = _definers(code, serving)
        matches = candidates_among(definers, entries)
        unserved = [entry for entry, candidates in zip(entries, matches, strict=True) if not candidates]
        private = {at: _private_candidates(code[at], target, unserved) for at in serving if code[at].plain}
        wanted = {definers[name] for candidates in matches for name in candidates}
        wanted.update(at for at, names in private.items() if names)
        if not wanted and all(code[at].lazy for at in serving):
            wanted = set(serving)  # the user asked for an image, and its names will explain what did not match
        for at, names in private.items():
            piece = code[at]._replace(lazy=False) if at in wanted else code[at]
            code[at] = with_exported(piece, names | (kernel_symbols(piece, target) & _private(piece, target)), link)
    return code


def defined_by(code: list[DeviceCode]) -> set[str]:
    return {symbol.name for piece in code for symbol in piece.symbols() if symbol.defined}


def _definers(code: list[DeviceCode], serving: list[int]) -> dict[str, int]:
    definers: dict[str, int] = {}
    for at in sorted(serving, key=lambda at: code[at].lazy):
        for symbol in code[at].symbols():
            if symbol.defined:
                definers.setdefault(symbol.name, at)
    return definers


def _private(code: DeviceCode, target: Target) -> set[str]:
    """rustc makes a kernel local if only a private static refers to it, and no runtime would find it."""
    can_export = code.is_bitcode or target.traits.can_export_symbols
    return code.ask(lambda reader: reader.private_names(), set[str]()) if can_export else set()


def _private_candidates(code: DeviceCode, target: Target, unserved: list[Entry]) -> set[str]:
    matches = candidates_among(_private(code, target), unserved) if unserved else []
    return {name for candidates in matches for name in candidates}


def kernel_symbols(code: DeviceCode, target: Target) -> set[str]:
    """With their descriptors. Bitcode is slow to read, and on mere offer it keeps only the kernels that it pins."""
    if not code.is_bitcode:
        return device_for(target).kernels_among(defined_by([code]) | _private(code, target))
    if code.lazy and not code.may_name(*_KEPT_LISTS):
        return set()
    return set(code.ask(lambda reader: reader.kernels(), list[str]()))
