"""Plain device code has no host half to follow, so the host's entries decide what is needed of it."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.devices.editing import as_one_module, with_exported
from pylinkwrap.devices.table import device_for
from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.target import Target

_KEPT_LISTS = (b"llvm.used", b"llvm.compiler.used")


def take_wanted_code(code: list[DeviceCode], entries: list[Entry], context: Context) -> list[DeviceCode]:
    """Take the archive members that have kernels, and export the kernels that the compiler kept to itself."""
    code = list(code)
    for target in sorted({piece.target for piece in code if piece.plain}):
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
            code[at] = with_exported(piece, names | (_kernels(piece, target) & _private(piece, target)), context)
    return code


def trim_libraries(plans: list[Plan], entries: list[Entry]) -> list[Plan]:
    """What a plain library defines stays only if a kernel, an entry or the other code reaches it."""
    return [_for_full_lto(plan)._replace(dispensable=_dispensable(plan, entries)) for plan in plans]


def _for_full_lto(plan: Plan) -> Plan:
    """rustc writes for ThinLTO, which a GPU's code survives only with clang's options. So all becomes full."""
    if not plan.target.traits.is_gpu or not any(code.plain for code in plan.taken + plan.lazy):
        return plan
    return plan._replace(taken=list(map(as_one_module, plan.taken)), lazy=list(map(as_one_module, plan.lazy)))


def _dispensable(plan: Plan, entries: list[Entry]) -> frozenset[str]:
    libraries = [piece for piece in plan.taken + plan.lazy if piece.is_library]
    if not libraries:
        return frozenset()
    names = _defined(libraries) - _defined([piece for piece in plan.taken if not piece.is_library])
    names -= {name for candidates in candidates_among(names, entries) for name in candidates}
    return frozenset(names.difference(*(_kernels(piece, plan.target) for piece in libraries)))


def _defined(code: list[DeviceCode]) -> set[str]:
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


def _kernels(code: DeviceCode, target: Target) -> set[str]:
    """With their descriptors. Bitcode is slow to read, and on mere offer it keeps only the kernels that it pins."""
    if not code.is_bitcode:
        return device_for(target).kernels_among(_defined([code]) | _private(code, target))
    if code.lazy and not code.may_name(*_KEPT_LISTS):
        return set()
    return set(code.ask(lambda reader: reader.kernels(), list[str]()))
