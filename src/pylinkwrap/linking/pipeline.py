"""One link, from its inputs to the checked output.

Each phase takes the frozen results of earlier ones and returns its own. A link without device code goes straight to the
host link, and does not import the phases between.
"""

from __future__ import annotations

from pylinkwrap.host.arguments.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.linking.host.run import HostLink, link_host, room_for_images
from pylinkwrap.linking.read import Attempt, first_attempt, with_other_line
from pylinkwrap.producers.table import has_device_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.linking.checks.duplicates import Clash
    from pylinkwrap.formats.stored.shared_units import SharedUnit
    from pylinkwrap.model.image import Image
    from pylinkwrap.model.intake import Intake
    from pylinkwrap.model.plan import Plan
    from pylinkwrap.model.registration import Registration
    from pylinkwrap.model.selection import Selection
    from pylinkwrap.shrinking.kernels import KernelRemoval

_OUTCOME, _OUTPUT_CHECKS = "pylinkwrap.linking.host.outcome", "pylinkwrap.linking.checks.output"


def link(given: RealLinker, context: Context) -> str:
    """Returns the output's path."""
    attempt = first_attempt(given, context)
    if not context.options.offload_archs:
        return _link_attempt(attempt, context)
    from pylinkwrap.shrinking.fat_binaries import for_the_listed_gpus

    pruned, check = for_the_listed_gpus(attempt, context)
    output = _link_attempt(pruned, context)
    context.runner.examine_output(lambda: check(output), None)
    return output


def _link_attempt(attempt: Attempt, context: Context) -> str:
    linker, inputs = attempt.linker, attempt.inputs
    if not has_device_work(inputs, context.options):
        if context.options.explain:
            context.diagnostics.tell("there is no device code to link; the line goes to the real linker as it is")
        context.children.import_meanwhile(_OUTCOME)
        added = room_for_images({}, inputs, linker, context)
        _finish(link_host(linker, added, inputs, context), None, inputs, linker, context)
        return inputs.output
    while another := _link_with_device_code(attempt, context):
        if context.options.explain:
            context.diagnostics.tell("the host has to link other objects than we took it to, so we start again")
        attempt = another
    return inputs.output


def _link_with_device_code(attempt: Attempt, context: Context) -> Attempt | None:
    """Returns the next attempt, if this one shows that the host has to link other objects than we thought."""
    from pylinkwrap.linking.checks.duplicates import find_clashes
    from pylinkwrap.linking.plan.images import plan_images
    from pylinkwrap.linking.select.code import gather_device_code
    from pylinkwrap.linking.select.objects import select_objects
    from pylinkwrap.linking.explain import explain_inputs
    from pylinkwrap.shared_libraries import offer_device_code, take_in_libraries

    context.children.import_meanwhile(_OUTCOME, _OUTPUT_CHECKS)
    linker, inputs = attempt.linker, attempt.inputs
    selection = select_objects(attempt, context)
    code = gather_device_code(selection, inputs, context)
    intake = take_in_libraries(code, selection, inputs, context)
    tools = context.following(intake.llvm)
    explain_inputs(selection, intake.code, inputs, tools)
    plans = plan_images(intake, selection, inputs, linker, tools)
    if not plans and not any(host.awaits for host in selection.taken):
        from pylinkwrap.linking.checks.idle_options import refuse_idle_options

        refuse_idle_options(selection.linked_by_others, inputs, tools.options)
    clashes = find_clashes(selection, plans, tools)
    if clashes and attempt.may_rename:
        from pylinkwrap.linking.plan.renaming import with_kernels_renamed

        return with_kernels_renamed(attempt, clashes, selection, tools)
    offer = offer_device_code(plans, intake, selection, inputs, tools)
    if not context.options.gc_kernels:
        return _link_planned(plans, selection, None, offer, clashes, intake, attempt, tools)
    from pylinkwrap.shrinking.kernels import drop_dead_kernels

    # This comes after the offer, since other modules know a library's objects by their whole code.
    removal = drop_dead_kernels(plans, selection, attempt, tools)
    return _link_planned(removal.plans, removal.selection, removal, offer, clashes, intake, attempt, tools)


def _link_planned(
    plans: list[Plan],
    selection: Selection,
    removal: KernelRemoval | None,
    offer: tuple[SharedUnit, ...],
    clashes: list[Clash],
    intake: Intake,
    attempt: Attempt,
    tools: Context,
) -> Attempt | None:
    from pylinkwrap.linking import bind, images
    from pylinkwrap.linking.host import additions, relocatable
    from pylinkwrap.linking.register.objects import build_registration
    from pylinkwrap.shared_libraries import unless_left_to_others

    linker, inputs = attempt.linker, attempt.inputs

    def link_images() -> tuple[list[Image], tuple[SharedUnit, ...]]:
        return unless_left_to_others(lambda: images.link_images(plans, inputs, tools), plans, offer, inputs)

    if (made := relocatable.unless_left_open(link_images, plans, selection, linker, tools)) is None:
        _finish(link_host(linker, Additions(), inputs, tools), None, inputs, linker, tools)
        return None
    linked, units = made
    if tools.options.fatbin_only:
        images.emit_fat_binary(linked, inputs.output, tools)
        return None
    if names := _asked_for_late(linked, selection, attempt):
        attempt = attempt._replace(requested=attempt.requested.union(names))
        return with_other_line(attempt, {}, [f"--undefined={name}" for name in names], tools)
    bindings = bind.bind_kernels(selection, plans, clashes, linked, inputs, tools)
    registration = build_registration(bindings, units, plans, intake, selection, inputs, linker, tools)
    added = additions.host_additions(registration, inputs, linker, tools, may_guess=attempt.may_guess)
    if removal:
        from pylinkwrap.shrinking.kernels import kernels_used_after_all

        if used := kernels_used_after_all(removal, added, inputs):
            return attempt._replace(used_kernels=attempt.used_kernels | used)
    host = link_host(linker, added, inputs, tools)
    if corrected := _corrected_by(host, selection, attempt):
        return corrected
    host = _finish(host, registration, inputs, linker, tools)
    relocatable.seal_relocatable(registration, host.output, inputs, tools)
    return None


def _asked_for_late(images: list[Image], selection: Selection, attempt: Attempt) -> list[str]:
    """A member that only a kernel uses may bring in one that we took for unused."""
    from pylinkwrap.linking.host.libraries import unrequested_imports

    names = unrequested_imports(images, selection, attempt.inputs, trusts_lto=True) if selection.left else []
    return [name for name in names if name not in attempt.requested]


def _corrected_by(host: HostLink, selection: Selection, attempt: Attempt) -> Attempt | None:
    """Return the next attempt if the host link shows that it has other archive members than we predicted."""
    if host.finished.status:  # a member that we missed may lack its runtime, or one that we added may be unfit
        return attempt._replace(may_guess=False) if host.additions.is_tentative else None
    members = [member for member in (*selection.taken, *selection.left) if member.lazy and member.entries]
    if not members or attempt.entries_in_output is not None:
        return None
    from pylinkwrap.linking.select.correction import compare_with_output, entry_names_in

    entries = entry_names_in(host.output)
    if entries is None:
        return None
    unexpected, absent = compare_with_output(entries, selection.taken, selection.left, attempt.inputs)
    # LTO can extract or drop machine code, which a trial that includes LTO shows in full. It cannot add more bitcode.
    if selection.is_guess and not all(member.is_bitcode for member in unexpected + absent):
        return attempt._replace(may_guess=False)
    return attempt._replace(entries_in_output=entries) if unexpected or absent else None


def _finish(
    host: HostLink, registration: Registration | None, inputs: Inputs, linker: RealLinker, context: Context
) -> HostLink:
    from pylinkwrap.linking.host.outcome import finish_host_link

    return finish_host_link(host, registration, inputs, linker, context)
