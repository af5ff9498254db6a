"""Makes one plan for each target, with the runtimes that get its image and the options that apply to it."""

from __future__ import annotations

from pylinkwrap.device_link.editing import as_one_module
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
from pylinkwrap.model.target import Target
from pylinkwrap.producers.table import code_linked_elsewhere
from pylinkwrap.runtimes.openmp import DEVICE_ARCHIVES
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, SYCL, can_run, preferred_runtime, refuse_unsupported


def plan_images(link: Link, selection: Selection, imported: ImportedCode) -> list[Plan]:
    """Return a plan for each image that the link has to make."""
    plans = one_for_each_target(imported.code)
    plans = assign_runtimes(plans, selection.runtimes, link.options, selection.entries)
    plans = _trim_libraries(plans, list(selection.entries))
    plans = follow_the_host(plans, selection, link)

    variables = tuple(sorted({entry.name for entry in selection.entries if not entry.is_kernel}))
    return [_with_options(plan._replace(variables=variables), imported, link.inputs, link.options) for plan in plans]


def _with_options(plan: Plan, imported: ImportedCode, inputs: Inputs, options: Options) -> Plan:
    """Add the device options that are meant for the plan's target, and the code of nvcc's that it may borrow."""
    of_libraries = [option for option in dict.fromkeys(imported.device_linker) if option not in options.device_linker]
    borrowable = []
    for host_object in inputs.objects:
        if host_object.registration_symbols and not host_object.code:
            borrowable += code_linked_elsewhere(host_object, plan.target.machine)
    for code in imported.nvcc.code if imported.nvcc else ():
        if code.target.machine == plan.target.machine:
            borrowable.append(code._replace(lazy=True, library=""))

    return plan._replace(
        compiler_arguments=tuple(arguments_for(plan.target, options.device_compiler)),
        linker_arguments=tuple(arguments_for(plan.target, (*options.device_linker, *of_libraries))),
        borrowable=tuple(borrowable),
    )


def assign_runtimes(
    plans: list[Plan], with_entries: set[str], options: Options, entries: tuple[Entry, ...] = ()
) -> list[Plan]:
    """Decide which runtimes get each image, and apply `--override-image`.

    Embedded code names its runtime. Plain code goes to those of the runtimes `with_entries` that can run it.
    If it shares its image with embedded code, it goes only to the further runtimes whose `entries` may need it.
    """
    assigned = []
    for plan in plans:
        runtimes = {device_object.runtime for device_object in plan.required}
        if "" in runtimes:
            runtimes.remove("")
            able = {runtime for runtime in with_entries & RUNTIMES.keys() if can_run(runtime, plan.target)}
            if runtimes:
                able = {runtime for runtime in able - runtimes if _may_need_plain_code(runtime, plan, entries)}
            runtimes |= able
        if not runtimes:
            refuse_unsupported(plan.required[0].label, options.kernel_runtime, plan.target)
            runtimes = {options.kernel_runtime or preferred_runtime(set())}
        assigned.append(_with_demands(plan._replace(runtimes=tuple(sorted(runtimes)))))
    return with_overrides(assigned, options.override_images)


def _may_need_plain_code(runtime: str, plan: Plan, entries: tuple[Entry, ...]) -> bool:
    """Tell whether a runtime may need a plan's plain code. It does not if its entries have their code elsewhere."""
    own_entries = [entry for entry in entries if entry.runtime == runtime]
    if not own_entries or not all(entry.is_paired for entry in own_entries):
        return True
    plain_code = [device_object for device_object in plan.symbols.objects if not device_object.runtime]
    return any(candidates_among(plan.symbols.defined_by(plain_code), own_entries))


def _with_demands(plan: Plan) -> Plan:
    """Return the plan with what the device linkers need to know about its runtimes."""
    return plan._replace(
        may_rename=plan.runtimes == (OPENMP,),
        runtime_archives=DEVICE_ARCHIVES if OPENMP in plan.runtimes else (),
        linker_role="sycl_linker" if SYCL in plan.runtimes else "",
    )


def one_for_each_target(code: list[DeviceObject]) -> list[Plan]:
    """Return a plan for each target that no more specific target covers, whatever the order of the code.

    For example, code for gfx90a and code for gfx90a:xnack+ give one plan, for gfx90a:xnack+.
    """
    all_targets = {device_object.target for device_object in code}
    spellings = sorted({device_object.target for device_object in code if not device_object.lazy}, reverse=True)
    targets = {target.key: target for target in spellings}.values()

    plans = []
    for target in sorted(targets):
        is_covered = any(other is not target and target.serves(other) for other in targets)
        if is_covered and not _is_whole_family(target, code):
            continue
        serving = {other for other in all_targets if other.serves(target)}
        usable = _without_family_copies(
            [device_object for device_object in code if device_object.target in serving], target
        )
        lazy_last = sorted(usable, key=lambda device_object: device_object.lazy)
        plans.append(Plan(target, symbol_table(lazy_last)))
    return plans


def _is_whole_family(target: Target, code: list[DeviceObject]) -> bool:
    """Tell whether the target is a family for which every object has code. Its image then runs on more GPUs."""
    if not target.members:
        return False
    required = [device_object for device_object in code if not device_object.lazy]
    for_members = {device_object.origin for device_object in required if target.is_family_of(device_object.target)}
    for_family = {device_object.origin for device_object in required if device_object.target.key == target.key}
    return bool(for_members) and for_members <= for_family


def _without_family_copies(code: list[DeviceObject], target: Target) -> list[DeviceObject]:
    """Leave out an object's code for the target's family if it also has code for the target itself."""
    exact = {device_object.origin for device_object in code if device_object.target.processor == target.processor}
    return [
        device_object
        for device_object in code
        if device_object.origin not in exact or not device_object.target.is_family_of(target)
    ]


def _trim_libraries(plans: list[Plan], entries: list[Entry]) -> list[Plan]:
    """Let the device link drop whatever a plain library defines and no kernel, entry or other code reaches."""
    return [_for_full_lto(plan)._replace(internalisable=_internalisable(plan, entries)) for plan in plans]


def _for_full_lto(plan: Plan) -> Plan:
    """Turn the bitcode of a GPU plan that has plain code into bitcode for full LTO.

    rustc writes bitcode for ThinLTO, and a GPU's code survives ThinLTO only with clang's options.
    """
    if not plan.target.traits.is_gpu or not any(code.is_plain for code in plan.symbols.objects):
        return plan
    return plan.with_code([as_one_module(device_object) for device_object in plan.symbols.objects])


def _internalisable(plan: Plan, entries: list[Entry]) -> frozenset[str]:
    """Return the symbols that only plain libraries define, and that are neither kernels nor named by an entry."""
    libraries = [device_object for device_object in plan.symbols.objects if device_object.is_library]
    if not libraries:
        return frozenset()
    others = [device_object for device_object in plan.required if not device_object.is_library]
    names = plan.symbols.defined_by(libraries) - plan.symbols.defined_by(others)

    for candidates in candidates_among(names, entries):
        names.difference_update(candidates)
    for device_object in libraries:
        names -= kernel_symbols(device_object, plan.target)
    return frozenset(names)
