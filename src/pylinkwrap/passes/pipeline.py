"""One link, from its inputs to the checked output.

Each phase takes the frozen results of earlier ones and returns its own. A link without device code goes straight to the
host link, and does not import the phases between.
"""

from __future__ import annotations

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.host_linker.real import RealLinker
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.passes.host.run import HostLink, link_host
from pylinkwrap.passes.read import with_files_opened
from pylinkwrap.producers.table import has_device_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.model.registration import Registration

_OUTCOME, _OUTPUT_CHECKS = "pylinkwrap.passes.host.outcome", "pylinkwrap.checks.output"


def link(given: RealLinker, context: Context) -> str:
    """Returns the output's path."""
    linker, inputs = with_files_opened(given, context)
    if not has_device_work(inputs, context.options):
        if context.options.explain:
            context.diagnostics.tell("there is no device code to link; the line goes to the real linker as it is")
        context.children.import_meanwhile(_OUTCOME)
        _check(link_host(linker, Additions(), context.options), None, inputs, linker, context)
    elif not _link_with_device_code(inputs, linker, context, may_guess=True):
        _link_with_device_code(inputs, linker, context, may_guess=False)
    return inputs.output


def _link_with_device_code(inputs: Inputs, linker: RealLinker, context: Context, *, may_guess: bool) -> bool:
    """Returns false if the output shows that we guessed wrongly which archive members host LTO would take."""
    from pylinkwrap.passes import bind, images
    from pylinkwrap.passes.host import additions, relocatable
    from pylinkwrap.passes.plan.images import plan_images
    from pylinkwrap.passes.register.objects import build_registration
    from pylinkwrap.passes.select.code import gather_device_code
    from pylinkwrap.passes.select.objects import select_objects
    from pylinkwrap.reports.explain import explain_inputs
    from pylinkwrap.sharing import offer_device_code, take_in_libraries

    context.children.import_meanwhile(_OUTCOME, _OUTPUT_CHECKS)
    selection = select_objects(inputs, linker, context, may_guess=may_guess)
    code = gather_device_code(selection, inputs, context)
    intake = take_in_libraries(code, selection, inputs, context)
    tools = context.following(intake.llvm)
    explain_inputs(selection, intake.code, inputs, tools)
    plans = plan_images(intake, selection, inputs, linker, tools)
    units = offer_device_code(plans, intake, selection, inputs, tools)
    linked = relocatable.unless_left_open(
        lambda: images.link_images(plans, inputs, tools), plans, selection, linker, tools
    )
    if linked is None:
        _check(link_host(linker, Additions(), tools.options), None, inputs, linker, tools)
        return True
    if tools.options.fatbin_only:
        images.emit_fat_binary(linked, inputs.output, tools)
        return True
    bindings = bind.bind_kernels(selection, plans, linked, inputs, tools)
    registration = build_registration(bindings, units, plans, intake, selection, inputs, tools)
    host = link_host(linker, additions.host_additions(registration, inputs, linker, tools), tools.options)
    if selection.is_guess and _has_guessed_wrongly(host, registration, inputs, tools):
        return False
    _check(host, registration, inputs, linker, tools)
    relocatable.seal_relocatable(registration, inputs, tools)
    return True


def _has_guessed_wrongly(host: HostLink, registration: Registration, inputs: Inputs, context: Context) -> bool:
    from pylinkwrap.checks.output import has_misjudged_members

    if host.finished.status:
        return not registration.objects  # a member that we missed would lack its runtime
    return context.runner.examine_output(lambda: has_misjudged_members(registration.selection, inputs.output), False)


def _check(
    host: HostLink, registration: Registration | None, inputs: Inputs, linker: RealLinker, context: Context
) -> None:
    from pylinkwrap.passes.host.outcome import check_host_link

    context.runner.examine_output(lambda: check_host_link(host, registration, inputs, linker, context), None)
