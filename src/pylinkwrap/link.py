"""One link, from its inputs to the checked output."""

from __future__ import annotations

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.host.run import link_host
from pylinkwrap.inputs.collect import collect_inputs
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.producers.table import has_device_work, scanner


def link(linker: RealLinker, context: Context) -> str:
    """Returns the output's path."""
    inputs = collect_inputs(linker.line, linker, scanner(), context.cache)
    additions, registration = Additions(), None

    if has_device_work(inputs, context.options):
        from pylinkwrap import steps  # a plain link does not pay for importing these

        linker, inputs = steps.with_bundles_opened(linker, inputs, context)
        registration, additions, context = steps.link_device_code(inputs, linker, context)
        if context.options.fatbin_only:
            return inputs.output
    elif context.options.explain:
        context.diagnostics.tell("there is no device code to link; the line goes to the real linker as it is")

    context.children.import_meanwhile("pylinkwrap.host.verdict")
    host = link_host(linker, additions, context.options)
    if registration is not None and steps.has_misjudged_members(host, registration, inputs):
        linker.may_guess = False
        return link(linker, context)
    if host is not None:  # else it was only shown or prepared
        from pylinkwrap.host.verdict import check_host_link

        check_host_link(host, registration, inputs, linker, context)
    if registration is not None:
        steps.seal_relocatable(registration, inputs, context)
    return inputs.output
