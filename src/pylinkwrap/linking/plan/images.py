"""One image for each target, with its runtimes and its options."""

from __future__ import annotations

from pylinkwrap.devices.table import arguments_for
from pylinkwrap.formats.entries import Entry
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.linking.plan.overrides import with_overrides
from pylinkwrap.linking.plan.resolution import follow_the_host
from pylinkwrap.linking.select.code import kernel_symbols
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.code import DeviceCode, symbol_table
from pylinkwrap.model.intake import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.table import code_linked_elsewhere
from pylinkwrap.runtimes.openmp import DEVICE_ARCHIVES
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, SYCL, can_run, preferred_kind, refuse_unsupported


def plan_images(link: Link, selection: Selection, intake: ImportedCode) -> list[Plan]:
    assigned = assign_runtimes(one_for_each_target(intake.code), selection.kinds, link.options)
    resolved = follow_the_host(_trim_libraries(assigned, list(selection.entries)), selection, link)
    variables = tuple(sorted({entry.name for entry in selection.entries if not entry.is_kernel}))
    return [
        _with_surroundings(plan._replace(variables=variables), intake, link.inputs, link.options) for plan in resolved
    ]


def _with_surroundings(plan: Plan, intake: ImportedCode, inputs: Inputs, options: Options) -> Plan:
    """With the device options that are meant for it, and the code that it may borrow."""
    borrowed = [option for option in dict.fromkeys(intake.device_linker) if option not in options.device_linker]
    waiting = (host for host in inputs.objects if host.awaits and not host.code)
    return plan._replace(
        compiler_arguments=tuple(arguments_for(plan.target, options.device_compiler)),
        linker_arguments=tuple(arguments_for(plan.target, (*options.device_linker, *borrowed))),
        borrowable=tuple(code for host in waiting for code in code_linked_elsewhere(host, plan.target.machine)),
    )


def assign_runtimes(plans: list[Plan], entry_kinds: set[str], options: Options) -> list[Plan]:
    """Embedded code names its runtime. Plain code goes to those that have entries and can run it."""
    assigned = []
    for plan in plans:
        kinds = {code.kind for code in plan.taken}
        if "" in kinds:
            kinds.remove("")
            kinds.update(kind for kind in entry_kinds if kind in RUNTIMES and can_run(kind, plan.target))
        if not kinds and options.kernel_runtime:
            refuse_unsupported(plan.taken[0].label, options.kernel_runtime, plan.target)
        assigned.append(plan._replace(kinds=tuple(sorted(kinds)) or (options.kernel_runtime or preferred_kind(set()),)))
    return with_overrides(list(map(_with_demands, assigned)), options.override_images)


def _with_demands(plan: Plan) -> Plan:
    """Return the plan with what the device linkers need to know about its runtimes."""
    return plan._replace(
        may_rename=plan.kinds == (OPENMP,),
        of_runtimes=DEVICE_ARCHIVES if OPENMP in plan.kinds else (),
        linker_role="sycl_linker" if SYCL in plan.kinds else "",
    )


def one_for_each_target(code: list[DeviceCode]) -> list[Plan]:
    """One image for each target that no more specific target covers, whatever the order of the code."""
    offered = {piece.target for piece in code}
    spellings = sorted({piece.target for piece in code if not piece.lazy}, reverse=True)
    targets = {target.key: target for target in spellings}.values()
    plans = []
    for target in sorted(targets):
        if not any(other is not target and target.serves(other) for other in targets):
            serving = {other for other in offered if other.serves(target)}
            usable = [piece for piece in code if piece.target in serving]
            taken, lazy = [piece for piece in usable if not piece.lazy], [piece for piece in usable if piece.lazy]
            plans.append(Plan(target, symbol_table(taken + lazy)))
    return plans


def _trim_libraries(plans: list[Plan], entries: list[Entry]) -> list[Plan]:
    """What a plain library defines stays only if a kernel, an entry or the other code reaches it."""
    return [_for_full_lto(plan)._replace(dispensable=_dispensable(plan, entries)) for plan in plans]


def _for_full_lto(plan: Plan) -> Plan:
    """rustc writes for ThinLTO, which a GPU's code survives only with clang's options. So all becomes full."""
    if not plan.target.traits.is_gpu or not any(code.plain for code in plan.symbols.objects):
        return plan
    from pylinkwrap.device_link.editing import as_one_module

    return plan.with_code([as_one_module(piece) for piece in plan.symbols.objects])


def _dispensable(plan: Plan, entries: list[Entry]) -> frozenset[str]:
    libraries = [piece for piece in plan.symbols.objects if piece.is_library]
    if not libraries:
        return frozenset()
    others = [piece for piece in plan.taken if not piece.is_library]
    names = plan.symbols.defined_by(libraries) - plan.symbols.defined_by(others)
    names -= {name for candidates in candidates_among(names, entries) for name in candidates}
    return frozenset(names.difference(*(kernel_symbols(piece, plan.target) for piece in libraries)))
