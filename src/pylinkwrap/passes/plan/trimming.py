"""What a plain library defines stays only if a kernel, an entry or the other code reaches it."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.plan import Plan
from pylinkwrap.passes.select.code import defined_by, kernel_symbols


def trim_libraries(plans: list[Plan], entries: list[Entry]) -> list[Plan]:
    return [_for_full_lto(plan)._replace(dispensable=_dispensable(plan, entries)) for plan in plans]


def _for_full_lto(plan: Plan) -> Plan:
    """rustc writes for ThinLTO, which a GPU's code survives only with clang's options. So all becomes full."""
    if not plan.target.traits.is_gpu or not any(code.plain for code in plan.taken + plan.lazy):
        return plan
    from pylinkwrap.device_link.editing import as_one_module

    return plan._replace(taken=list(map(as_one_module, plan.taken)), lazy=list(map(as_one_module, plan.lazy)))


def _dispensable(plan: Plan, entries: list[Entry]) -> frozenset[str]:
    libraries = [piece for piece in plan.taken + plan.lazy if piece.is_library]
    if not libraries:
        return frozenset()
    names = defined_by(libraries) - defined_by([piece for piece in plan.taken if not piece.is_library])
    names -= {name for candidates in candidates_among(names, entries) for name in candidates}
    return frozenset(names.difference(*(kernel_symbols(piece, plan.target) for piece in libraries)))
