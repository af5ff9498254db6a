"""Implements `--gc-kernels`: drops the kernels that no surviving host code can launch, before they are compiled."""

from __future__ import annotations

from fnmatch import fnmatchcase

from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments.line import RELOCATABLE, Additions
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.table import code_linked_elsewhere
from pylinkwrap.shrinking.census import KernelCensus
from pylinkwrap.shrinking.device_code import can_drop_from, names_used_by_device_code, without_kernels
from pylinkwrap.shrinking.trial import KernelTrial, TrialFailed
from pylinkwrap.symbols.mangling import demangle, describe, openmp_region, parse_name
from pylinkwrap.system.wording import first_few


def without_dead_kernels(
    link: Link, selection: Selection, imported: ImportedCode, plans: list[Plan]
) -> tuple[list[Plan], Selection, KernelTrial | None]:
    """Remove from the plans and from the selection the kernels that neither host code nor device code uses."""
    explanation = link.explanation
    census = KernelCensus(selection, plans, link)
    with_handles = census.with_handles()
    without_handles = census.without_handles()
    if (
        not with_handles
        and not without_handles
        and not selection.linked_by_others
        and not _has_linked_code(selection, link)
    ):
        explanation.summarise("--gc-kernels drops nothing, because there are no kernels")
        return plans, selection, None

    try:
        _refuse_unsuitable_link(plans, link)
        if not with_handles and not without_handles:
            raise TrialFailed("all kernels are in fat binaries that are already linked, or in the IR of -dlto")
        trial = KernelTrial(census.by_object, link) if with_handles else None
        unused = trial.unused_kernels(Additions(dropped=selection.replaced_registrations)) if trial else set()
    except TrialFailed as failure:
        link.diagnostics.warn(f"--gc-kernels drops nothing here: {failure}")
        return plans, selection, None

    dead = _dead_among((unused | without_handles) - link.lessons.used_kernels, link, selection, plans)
    for device_object in imported.nvcc.code if imported.nvcc else ():
        dead -= _names_in(device_object)
    explanation.summarise(f"--gc-kernels drops {len(dead)} of {len(with_handles | without_handles)} kernels")
    if explanation.is_wanted:
        explanation.add_list("kernels that nothing launches:", [f"dropped: {describe(name)}" for name in sorted(dead)])
    if trial:
        _explain_what_stays(trial, unused, with_handles, link)
    plans = [_plan_without(plan, dead, link) for plan in plans]
    return plans, _with_entries_dropped(selection, dead & with_handles), trial


def _has_linked_code(selection: Selection, link: Link) -> bool:
    """Tell whether an input has device code that is not in a form from which we can drop kernels.

    Archive members count too, since no trial link runs if they are all that the link has.
    """
    for host_object in selection.extracted or link.inputs.objects:
        is_relocatable = host_object.code or (host_object.registration_symbols and code_linked_elsewhere(host_object))
        if host_object.registers_with and not is_relocatable:
            return True
    return False


def _explain_what_stays(trial: KernelTrial, unused: set[str], with_handles: set[str], link: Link) -> None:
    """Name the objects whose kernels the trial could not judge. Warn if that was so for every kernel."""
    if coarse := trial.coarse_objects(unused):
        advice = f"more kernels may go if you compile {first_few(coarse)} with -ffunction-sections -fdata-sections"
        if unused or trial.unwatched_kernels >= with_handles:
            link.explanation.add_detail(advice)
        else:
            link.diagnostics.warn(f"--gc-kernels keeps all kernels that host code registers; {advice}")
    if unwatched := trial.unwatched_objects():
        reason = f"host LTO or stripping hides their handles in {first_few(unwatched)}"
        if trial.unwatched_kernels >= with_handles:
            link.diagnostics.warn(f"--gc-kernels keeps the kernels that host code registers, because {reason}")
        else:
            link.explanation.add_detail(f"some kernels stay because {reason}")


def _dead_among(unused_by_host: set[str], link: Link, selection: Selection, plans: list[Plan]) -> set[str]:
    """Return the kernels that can be dropped: those that no option keeps and no device code refers to.

    A kernel also stays if its object registers an image of its own, or if `--kernel` has renamed it.
    """
    dead = {name for name in unused_by_host if not _is_kept(name, link.options.kept_kernels)}
    dead -= {entry.name for entry in selection.self_registered}
    dead -= {entry.name for entry in selection.entries if entry.device_name}

    code: list[DeviceObject] = []
    for plan in plans:
        code += plan.symbols.linked
    for host_object in selection.extracted:
        if not host_object.code:
            code += code_linked_elsewhere(host_object)

    for device_object in dict.fromkeys(code):
        mentioned = dead & _names_in(device_object)
        if mentioned and can_drop_from(device_object):
            dead -= names_used_by_device_code(device_object, mentioned, link)
        else:
            dead -= mentioned
    return dead


def _refuse_unsuitable_link(plans: list[Plan], link: Link) -> None:
    """Raise TrialFailed if this is a kind of link in which a trial cannot find the unused kernels."""
    is_final = link.command.output_kind != RELOCATABLE and not link.options.fatbin_only
    if not is_final or link.command.container != ELF or any(plan.is_prelinked for plan in plans):
        raise TrialFailed("it works only for ELF programs and libraries whose images pylinkwrap links")
    if link.inputs.has_sections_script and not link.command.collects_garbage:  # it can put symbols around any section
        raise TrialFailed("the linker script may use sections that nothing refers to")


def _names_in(device_object: DeviceObject) -> set[str]:
    """Return the names of all symbols that a device object defines or refers to, including private ones."""
    private_names = device_object.query(lambda reader: reader.private_names(), set[str]())
    return {symbol.name for symbol in device_object.symbols()} | private_names


def _is_kept(name: str, patterns: tuple[str, ...]) -> bool:
    """Tell whether one of the user's patterns keeps the kernel.

    A pattern may match the symbol, the function with or without its parameters, or just the function's name.
    """
    if not patterns:
        return False
    function = region.function if (region := openmp_region(name)) else name
    path = parse_name(function).path
    template = path.partition("<")[0]
    unqualified = template.rpartition("::")[2]
    for spelling in (name, demangle(function), path, template, unqualified):
        if any(spelling == pattern or fnmatchcase(spelling, pattern) for pattern in patterns):
            return True
    return False


def _plan_without(plan: Plan, dead: set[str], link: Link) -> Plan:
    """Return the plan without the dead kernels. We edit bitcode, and have the linker drop them from machine code."""
    code = []
    in_machine_code: set[str] = set()
    for device_object in plan.symbols.objects:
        names = dead & _names_in(device_object)
        if not device_object.is_bitcode:
            in_machine_code |= names
        code.append(without_kernels(device_object, names, link) if names else device_object)
    plan = plan.with_code(code)

    if not plan.target.traits.links_with_lld:
        return plan._replace(dropped=frozenset(in_machine_code))
    entries = set()
    for name in in_machine_code:
        entries |= {f".offloading.entry.{name}", f".omp_offloading.entry.{name}"}
    return plan._replace(internalisable=plan.internalisable | in_machine_code | entries)


def _with_entries_dropped(selection: Selection, dead: set[str]) -> Selection:
    """Return the selection with the entries of the dead kernels marked as unused.

    A self-registering object can have static kernels that no entry names, so unused entries are made for those.
    """
    unused = [entry for entry in selection.entries if entry.name in dead]
    others = sorted(dead - {entry.name for entry in unused})
    for runtime in sorted(selection.self_registering_runtimes):
        unused += [Entry(name, runtime=runtime) for name in others]
    return selection._replace(
        entries=tuple(entry for entry in selection.entries if entry.name not in dead),
        unused=(*selection.unused, *unused),
        dead_kernels=frozenset(dead),
    )
