"""The phases of a link that has device code, in order.

Each phase is given the `Link` and the results of earlier phases, and returns a frozen value. `start.py` imports this
module only for a link that needs it, and calls it again whenever a phase raises `Restart`.
"""

from __future__ import annotations

from pylinkwrap.host.inputs.versions import fork_of
from pylinkwrap.linking.bind import bind_kernels
from pylinkwrap.linking.checks.idle_options import refuse_idle_options
from pylinkwrap.linking.explain import explain_inputs
from pylinkwrap.linking.host.additions import host_additions
from pylinkwrap.linking.host.libraries import request_members_for_images
from pylinkwrap.linking.host.outcome import finish_host_link
from pylinkwrap.linking.host.relocatable import finalise_relocatable
from pylinkwrap.linking.host.run import link_host
from pylinkwrap.linking.images import emit_fat_binary, link_images
from pylinkwrap.linking.plan.images import plan_images
from pylinkwrap.linking.plan.renaming import rename_clashing_kernels
from pylinkwrap.linking.register.objects import write_registration
from pylinkwrap.linking.select.code import collect_device_code
from pylinkwrap.linking.select.correction import confirm_members
from pylinkwrap.linking.select.objects import select_objects
from pylinkwrap.linking.vendor_links import run_vendor_links
from pylinkwrap.model.link import Link
from pylinkwrap.shared_libraries import describe_exports, import_library_code, refuse_unexportable_code
from pylinkwrap.shrinking import confirm_dead_kernels, remove_dead_kernels


def link_device_code(link: Link) -> None:
    """Link the device code, then the host program. Raise Restart if the host's inputs have to change."""
    objects = select_objects(link)  # asks the real linker which archive members it extracts
    imported = import_library_code(link, objects, collect_device_code(link, objects))
    link = link.following(imported.llvm, fork_of(objects.extracted, imported.llvm))
    explain_inputs(link, objects, imported.code)

    plans = plan_images(link, objects, imported)  # one for each target, with its SymbolTable
    refuse_idle_options(link, objects, plans)
    clashes = rename_clashing_kernels(link, objects, plans)
    refuse_unexportable_code(link, objects, plans)
    whole_plans = plans  # other modules know a library by all of its code
    plans, objects, trial = remove_dead_kernels(link, objects, imported, plans)

    linked = link_images(link, objects, plans)
    if linked is None:  # a partial link leaves the device code embedded for the final link
        finish_host_link(link, link_host(link), None)
        return
    if link.options.fatbin_only:
        emit_fat_binary(link, linked.images)
        return
    request_members_for_images(link, objects, linked.images)
    vendor = run_vendor_links(link, objects, imported)  # nvlink for nvcc's objects, and icpx
    exports = describe_exports(link, objects, imported, whole_plans, vendor, linked.undefined_symbol)

    bindings = bind_kernels(link, objects, plans, clashes, linked.images)
    registration = write_registration(link, objects, imported, plans, bindings, exports)
    additions = host_additions(link, registration, vendor)
    confirm_dead_kernels(link, objects, trial, additions)

    host = link_host(link, additions)
    confirm_members(link, objects, host)
    host = finish_host_link(link, host, registration)
    finalise_relocatable(link, registration, host.output)
