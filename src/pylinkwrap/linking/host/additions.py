"""Works out what an offloading link adds to the user's command line."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import EXECUTABLE, RELOCATABLE, Additions
from pylinkwrap.linking.host.libraries import advice_on_members, keeping_needed, members_for_images
from pylinkwrap.linking.host.run import room_for_images
from pylinkwrap.linking.host.runtime_libraries import runtimes_to_add
from pylinkwrap.linking.register.objects import has_self_registering_objects
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.runtimes import hip
from pylinkwrap.runtimes.table import HIP


def host_additions(link: Link, registration: Registration, vendor: VendorLinkResult) -> Additions:
    """Return the objects and the options that the host link needs for the registration and the vendors' links."""
    selection = registration.selection
    objects = (*registration.objects, *vendor.objects)
    options = members_for_images(registration, link.inputs)
    if link.command.output_kind == RELOCATABLE:
        return Additions(objects, tuple(options), dropped=selection.replaced_registrations)

    libraries, advice = runtimes_to_add(_runtimes_in_use(link, registration, vendor), vendor.own_runtimes, link)
    if not registration.objects:
        advice += vendor.advice
    if options:
        advice += advice_on_members(registration, link.inputs)
    options += [*vendor.options, *libraries, *registration.options]
    if registration.objects or any(host_object.registers_all_entries for host_object in selection.extracted):
        options += link.linker.keep_entries(selection.extracted)

    room = room_for_images(dict(registration.large_sections), link)
    needed = keeping_needed(registration, list(vendor.needed), link)
    return Additions(
        objects=(*objects, *room.objects, *needed.objects),
        options=(*options, *room.options, *needed.options, *_wrapped_runtime_calls(registration)),
        dropped=(*selection.replaced_registrations, *vendor.dropped),
        advice=tuple(advice),
        is_tentative=(selection.is_guess and not registration.objects) or vendor.is_tentative,
    )


def _runtimes_in_use(link: Link, registration: Registration, vendor: VendorLinkResult) -> set[str]:
    """Return the runtimes whose libraries the output needs."""
    runtimes = {*registration.runtimes, *vendor.runtimes}
    runtimes.update(entry.runtime for entry in registration.entries)
    if link.command.output_kind == EXECUTABLE:
        for host_object in registration.selection.extracted:
            runtimes.update(host_object.registers_with)
    return runtimes


def _wrapped_runtime_calls(registration: Registration) -> list[str]:
    """Return the `--wrap` options that route the runtime calls of self-registering HIP objects through fat_binary.c."""
    if HIP not in registration.runtimes or not has_self_registering_objects(HIP, registration.selection):
        return []

    functions = []
    if registration.shares_code:
        functions.append(hip.FUNCTIONS.end)
    if registration.selection.dead_kernels:
        functions.append(hip.FUNCTIONS.kernel)
    return [f"--wrap={function}" for function in functions]
