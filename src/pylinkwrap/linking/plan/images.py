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
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.table import code_linked_elsewhere
from pylinkwrap.runtimes.openmp import DEVICE_ARCHIVES
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, SYCL, can_run, preferred_runtime, refuse_unsupported


def plan_images(link: Link, selection: Selection, imported: ImportedCode) -> list[Plan]:
    assigned = assign_runtimes(one_for_each_target(imported.code), selection.runtimes, link.options)
    resolved = follow_the_host(_trim_libraries(assigned, list(selection.entries)), selection, link)
    variables = tuple(sorted({entry.name for entry in selection.entries if not entry.is_kernel}))
    return [
        _with_surroundings(plan._replace(variables=variables), imported, link.inputs, link.options) for plan in resolved
    ]


def _with_surroundings(plan: Plan, imported: ImportedCode, inputs: Inputs, options: Options) -> Plan:
    """With the device options that are meant for it, and the code that it may borrow."""
    borrowed = [option for option in dict.fromkeys(imported.device_linker) if option not in options.device_linker]
    waiting = (
        host_object for host_object in inputs.objects if host_object.registration_symbols and not host_object.code
    )
    return plan._replace(
        compiler_arguments=tuple(arguments_for(plan.target, options.device_compiler)),
        linker_arguments=tuple(arguments_for(plan.target, (*options.device_linker, *borrowed))),
        borrowable=tuple(
            code for host_object in waiting for code in code_linked_elsewhere(host_object, plan.target.machine)
        ),
    )


def assign_runtimes(plans: list[Plan], entry_kinds: set[str], options: Options) -> list[Plan]:
    """Embedded code names its runtime. Plain code goes to those that have entries and can run it."""
    assigned = []
    for plan in plans:
        kinds = {code.runtime for code in plan.required}
        if "" in kinds:
            kinds.remove("")
            kinds.update(kind for kind in entry_kinds if kind in RUNTIMES and can_run(kind, plan.target))
        if not kinds and options.kernel_runtime:
            refuse_unsupported(plan.required[0].label, options.kernel_runtime, plan.target)
        assigned.append(
            plan._replace(runtimes=tuple(sorted(kinds)) or (options.kernel_runtime or preferred_runtime(set()),))
        )
    return with_overrides(list(map(_with_demands, assigned)), options.override_images)


def _with_demands(plan: Plan) -> Plan:
    """Return the plan with what the device linkers need to know about its runtimes."""
    return plan._replace(
        may_rename=plan.runtimes == (OPENMP,),
        runtime_archives=DEVICE_ARCHIVES if OPENMP in plan.runtimes else (),
        linker_role="sycl_linker" if SYCL in plan.runtimes else "",
    )


def one_for_each_target(code: list[DeviceObject]) -> list[Plan]:
    """One image for each target that no more specific target covers, whatever the order of the code."""
    offered = {device_object.target for device_object in code}
    spellings = sorted({device_object.target for device_object in code if not device_object.lazy}, reverse=True)
    targets = {target.key: target for target in spellings}.values()
    plans = []
    for target in sorted(targets):
        if not any(other is not target and target.serves(other) for other in targets):
            serving = {other for other in offered if other.serves(target)}
            usable = [device_object for device_object in code if device_object.target in serving]
            taken, lazy = (
                [device_object for device_object in usable if not device_object.lazy],
                [device_object for device_object in usable if device_object.lazy],
            )
            plans.append(Plan(target, symbol_table(taken + lazy)))
    return plans


def _trim_libraries(plans: list[Plan], entries: list[Entry]) -> list[Plan]:
    """What a plain library defines stays only if a kernel, an entry or the other code reaches it."""
    return [_for_full_lto(plan)._replace(internalisable=_dispensable(plan, entries)) for plan in plans]


def _for_full_lto(plan: Plan) -> Plan:
    """rustc writes for ThinLTO, which a GPU's code survives only with clang's options. So all becomes full."""
    if not plan.target.traits.is_gpu or not any(code.is_plain for code in plan.symbols.objects):
        return plan
    from pylinkwrap.device_link.editing import as_one_module

    return plan.with_code([as_one_module(device_object) for device_object in plan.symbols.objects])


def _dispensable(plan: Plan, entries: list[Entry]) -> frozenset[str]:
    libraries = [device_object for device_object in plan.symbols.objects if device_object.is_library]
    if not libraries:
        return frozenset()
    others = [device_object for device_object in plan.required if not device_object.is_library]
    names = plan.symbols.defined_by(libraries) - plan.symbols.defined_by(others)
    names -= {name for candidates in candidates_among(names, entries) for name in candidates}
    return frozenset(names.difference(*(kernel_symbols(device_object, plan.target) for device_object in libraries)))
