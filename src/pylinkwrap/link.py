"""One link, from its inputs to the checked output."""

from __future__ import annotations

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.errors import Undefined
from pylinkwrap.host.dependency_file import correct_dependency_file
from pylinkwrap.host.leak_check import find_leaks, judge_host_link, relink_with_stubs
from pylinkwrap.host.output import check_output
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
        selection = steps.select_objects(inputs, linker, context)
        context = context.following(selection.llvm)
        share = steps.fit_to_static_program(steps.our_share(selection, inputs, context.options), inputs)
        code = steps.gather_device_code(share.selection, inputs, context)
        code = steps.take_wanted_code(code, share.entries, context)
        steps.explain_inputs(share, code, inputs, context)
        plans = steps.assign_runtimes(steps.plan_images(code), share.kinds, context.options)
        plans = steps.follow_the_host(steps.trim_libraries(plans, share.entries), share.selection, linker, context)
        try:
            images = steps.link_images(plans, inputs, context)
        except Undefined as failure:
            steps.leave_for_the_final_link(failure, inputs, linker, context)
        else:
            if context.options.fatbin_only:
                steps.emit_fat_binary(images, inputs.output, context)
                return inputs.output
            share = steps.with_created_globals(share, images)
            bound = steps.bind_entries(share.entries, images)
            steps.explain_images(plans, images, bound, context)
            steps.check_kernels(share, plans, bound, context)
            registration = steps.build_registration(plans, bound, share, inputs, context)
            additions = steps.host_additions(registration, inputs, linker, context)
    elif context.options.explain:
        context.diagnostics.tell("there is no device code to link; the line goes to the real linker as it is")

    host = link_host(linker, additions, context.options)
    if registration is not None and steps.has_misjudged_members(host, registration, inputs):
        linker.may_guess = False
        return link(linker, context)
    if host is not None:  # else it was only shown or prepared
        leaks = find_leaks(host, inputs, linker, context)
        host, leaks = relink_with_stubs(host, leaks, inputs, linker, context)
        judge_host_link(host, leaks, inputs, context)
        correct_dependency_file(inputs.line, host.additions, context.options)
        check_output(registration, inputs, context)
    if registration is not None:
        steps.seal_relocatable(registration, inputs, context)
    return inputs.output
