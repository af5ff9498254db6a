"""The device code of the selected objects, and of plain files."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.linking.select.gpus import for_the_programs_gpus
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.code import DeviceCode, symbol_table, with_one_processor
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
    table = symbol_table(code)
    weak = {name for name in table.definitions if table.winner(name)[1].weak}
    weak |= {name for name, is_weak in table.undefined().items() if is_weak}
    targets = {piece.target for piece in code if not piece.lazy}

    def overrides(piece: DeviceCode) -> bool:
        is_usable = piece.lazy and any(map(piece.target.serves, targets))
        return is_usable and any(
            each.defined and not each.weak and each.name in weak for each in table.symbols_of(piece)
        )

    return [piece._replace(lazy=False) if overrides(piece) else piece for piece in code]


def _take_wanted_code(code: list[DeviceCode], entries: list[Entry], link: Link) -> list[DeviceCode]:
    """Plain code has no host half to follow, so the entries decide which of its archive members are taken.

    The kernels that its compiler kept to itself are exported.
    """
    for target in sorted({piece.target for piece in code if piece.plain}):
        serving = [piece for piece in code if piece.target.serves(target) and (piece.plain or not piece.lazy)]
        changed = _with_wanted_code_for(target, serving, entries, link)
        code = [changed.get(piece, piece) for piece in code]
    return code


def _with_wanted_code_for(
    target: Target, code: list[DeviceCode], entries: list[Entry], link: Link
) -> dict[DeviceCode, DeviceCode]:
    """Map each piece of plain code for one target to what takes its place."""
    from pylinkwrap.device_link.editing import with_exported  # few links have plain code

    definers = symbol_table(code).first_definers()
    matches = candidates_among(definers, entries)
    unserved = [entry for entry, candidates in zip(entries, matches, strict=True) if not candidates]
    private = {piece: _private_candidates(piece, target, unserved) for piece in code if piece.plain}
    wanted = {definers[name] for candidates in matches for name in candidates}
    wanted.update(piece for piece, names in private.items() if names)
    if not wanted and all(piece.lazy for piece in code):
        wanted = set(code)  # the user asked for an image, and its names will explain what did not match

    changed = {}
    for original, names in private.items():
        piece = original._replace(lazy=False) if original in wanted else original
        changed[original] = with_exported(
            piece, names | (kernel_symbols(piece, target) & _private(piece, target)), link
        )
    return changed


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
        # Only AMD's machine code tells kernels by their names: each has a descriptor.
        names = {symbol.name for symbol in code.symbols() if symbol.defined} | _private(code, target)
        descriptors = {name for name in names if name.endswith(".kd")} if target.machine == "amdgcn" else set()
        return descriptors | {name.removesuffix(".kd") for name in descriptors}
    if code.lazy and not code.may_name(*_KEPT_LISTS):
        return set()
    return set(code.ask(lambda reader: reader.kernels(), list[str]()))
