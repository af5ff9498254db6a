"""The middle of `link.py`: the steps that only a link with device code takes, and so has to import."""

from __future__ import annotations

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.devices.images import link_images
from pylinkwrap.errors import Undefined
from pylinkwrap.host.additions import host_additions
from pylinkwrap.host.relocatable import is_left_open, leave_for_the_final_link, seal_relocatable
from pylinkwrap.host.second_thoughts import has_misjudged_members
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.kernels.created import with_entries_from_images
from pylinkwrap.kernels.resolution import follow_the_host
from pylinkwrap.kernels.roots import take_wanted_code, trim_libraries
from pylinkwrap.kernels.share import our_share
from pylinkwrap.kernels.static import fit_to_static_program
from pylinkwrap.kernels.verdict import check_kernels
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.model.binding import bind_entries
from pylinkwrap.model.plan import plan_images
from pylinkwrap.producers.selection import gather_device_code, select_objects
from pylinkwrap.producers.unbundling import with_bundles_opened
from pylinkwrap.registration.build import Registration, build_registration
from pylinkwrap.reports.explain import explain_images, explain_inputs
from pylinkwrap.runtimes.assignment import assign_runtimes, emit_fat_binary
from pylinkwrap.sharing.steps import offer_device_code, take_in_libraries

__all__ = ["has_misjudged_members", "link_device_code", "seal_relocatable", "with_bundles_opened"]


def link_device_code(
    inputs: Inputs, linker: RealLinker, context: Context
) -> tuple[Registration | None, Additions, Context]:
    """Also returns the context with the tools that suit the objects."""
    context.children.import_meanwhile("pylinkwrap.host.verdict", "pylinkwrap.host.launch_check")
    selection = select_objects(inputs, linker, context)
    context = context.following(selection.llvm)
    share = fit_to_static_program(our_share(selection, inputs, context.options), inputs)
    code = gather_device_code(share.selection, inputs, context)
    code = take_wanted_code(code, share.entries, context)
    code, share, context = take_in_libraries(code, share, inputs, context)
    explain_inputs(share, code, inputs, context)

    plans = assign_runtimes(plan_images(code), share.kinds, context.options)
    plans = follow_the_host(trim_libraries(plans, share.entries), share.selection, linker, context)
    share = offer_device_code(plans, share, inputs, context)
    if is_left_open(plans, share, inputs, linker, context):
        return None, Additions(), context
    try:
        images = link_images(plans, inputs, context)
    except Undefined as failure:
        leave_for_the_final_link(failure, inputs, linker, context)
        return None, Additions(), context
    if context.options.fatbin_only:
        emit_fat_binary(images, inputs.output, context)
        return None, Additions(), context

    share = with_entries_from_images(share, images)
    bound = bind_entries(share.entries, images)
    explain_images(plans, images, bound, context)
    check_kernels(share, plans, bound, inputs, context)
    registration = build_registration(plans, bound, share, inputs, context)
    return registration, host_additions(registration, inputs, linker, context), context
