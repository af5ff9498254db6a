"""One offloading link, from its inputs to the checked output. Links without device code never get here."""

from __future__ import annotations

from pylinkwrap.cmdline.invocation import Invocation
from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.devices.code import gather_device_code
from pylinkwrap.devices.images import link_images
from pylinkwrap.devices.plan import plan_images
from pylinkwrap.host.additions import host_additions
from pylinkwrap.host.output import check_output
from pylinkwrap.host.relocatable import seal_relocatable
from pylinkwrap.host.run import link_host
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.selection import select_objects
from pylinkwrap.kernels.binding import bind_entries
from pylinkwrap.kernels.checks import check_bindings, report
from pylinkwrap.kernels.duplicates import check_duplicates
from pylinkwrap.kernels.roots import take_wanted_code
from pylinkwrap.registration.build import build_registration
from pylinkwrap.registration.existing import our_share
from pylinkwrap.registration.fat_binaries import emit_fat_binary
from pylinkwrap.reports.explain import explain_images, explain_inputs
from pylinkwrap.system.workspace import Workspace
from pylinkwrap.toolchain.resolved import load_toolchain


def link(invocation: Invocation, inputs: Inputs, workspace: Workspace) -> None:
    options = invocation.options
    selection = select_objects(invocation, inputs, workspace)
    share = our_share(selection, options)
    toolchain = load_toolchain(options.toolchain, workspace.cache, legacy=selection.legacy)

    code = take_wanted_code(gather_device_code(share.selection, options), share.entries)
    if options.explain:
        explain_inputs(share, code, inputs)
    plans = plan_images(code, {entry.kind for entry in share.entries})
    images = link_images(plans, invocation, inputs, toolchain, workspace)
    if options.fatbin_only:
        return emit_fat_binary(images, inputs.output, options, toolchain, workspace)

    bound = bind_entries(share.entries, images)
    if options.explain:
        explain_images(plans, images, bound, workspace.cache.reuses_results)
    if not options.dry_run:
        report(check_duplicates(selection, plans, toolchain, workspace))
        report(check_bindings(share.entries, bound, options.missing_kernels))

    registration = build_registration(bound, share, invocation, inputs, toolchain, workspace)
    additions = host_additions(registration, share, invocation, inputs, toolchain, workspace.cache)
    link_host(invocation, inputs, additions, workspace)
    if invocation.line.output_kind == RELOCATABLE and registration.kinds and not options.prepare_only:
        seal_relocatable(inputs.output, registration, selection, toolchain, workspace)
    check_output(invocation, inputs, selection.taken)
