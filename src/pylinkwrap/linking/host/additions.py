"""What an offloading link adds to the user's line."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import EXECUTABLE, RELOCATABLE, Additions
from pylinkwrap.context import Context
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.model.registration import Registration
from pylinkwrap.model.selection import Selection
from pylinkwrap.linking.host.libraries import advice_on_members, keeping_needed, members_for_images
from pylinkwrap.linking.host.run import room_for_images
from pylinkwrap.linking.host.runtime_libraries import runtimes_to_add
from pylinkwrap.linking.register.objects import has_tenants
from pylinkwrap.producers.base import Completion
from pylinkwrap.producers.table import producer_named, producers_of_libraries
from pylinkwrap.runtimes.table import runtime_for


def host_additions(
    registration: Registration, inputs: Inputs, linker: RealLinker, context: Context, *, may_guess: bool
) -> Additions:
    selection, options = registration.selection, members_for_images(registration, inputs)
    is_left_open = inputs.line.output_kind == RELOCATABLE and not linker.invocation.is_wrapper
    completions = [] if is_left_open else _own_device_links(selection, inputs, linker, context, may_guess=may_guess)
    objects = (*registration.objects, *(path for completion in completions for path in completion.objects))
    if inputs.line.output_kind == RELOCATABLE:
        return Additions(objects, tuple(options), dropped=selection.dropped)
    options += [option for completion in completions for option in completion.options]
    kinds = {*registration.kinds, *(entry.kind for entry in registration.entries)}
    kinds |= {kind for completion in completions for kind in completion.kinds}
    if inputs.line.output_kind == EXECUTABLE:
        kinds |= {kind for host in selection.taken for kind in host.registers}
    own = {runtime.kind: runtime for completion in completions for runtime in completion.own_runtimes}
    libraries, advice = runtimes_to_add(kinds, own, inputs, linker, context)
    advice += [text for completion in completions for text in completion.advice if not registration.objects]
    advice += (
        advice_on_members(registration, inputs) if any(word.startswith("--undefined=") for word in options) else []
    )
    options += [*libraries, *registration.options]
    if registration.objects or any(host.claims_entries for host in selection.taken):
        options += linker.keep_entries(selection.taken)
    room = room_for_images(dict(registration.large_sections), inputs, linker, context)
    needed = keeping_needed(
        registration, [path for each in completions for path in each.needed], inputs, linker, context
    )
    objects += room.objects + needed.objects
    options += room.options + needed.options
    if registration.shares_code:
        tenanted = (kind for kind in registration.kinds if has_tenants(kind, selection))
        options += [f"--wrap={runtime_for(kind).unregister_function}" for kind in tenanted]
    if selection.dead_kernels:
        tenanted = (kind for kind in registration.kinds if has_tenants(kind, selection))
        options += [f"--wrap={runtime_for(kind).kernel_registrar}" for kind in tenanted]
    is_tentative = (selection.is_guess and not registration.objects) or any(each.is_tentative for each in completions)
    dropped = (*selection.dropped, *(path for completion in completions for path in completion.dropped))
    return Additions(objects, tuple(options), "", dropped, tuple(advice), is_tentative)


def _own_device_links(
    selection: Selection, inputs: Inputs, linker: RealLinker, context: Context, *, may_guess: bool
) -> list[Completion]:
    """Run the device links that only a compiler's own tools can do."""
    names = [name for host in (*selection.taken, *selection.left) for name in host.producers]
    completions = []
    for name in dict.fromkeys([*names, *producers_of_libraries(inputs)]):
        producer = producer_named(name)
        taken = [host for host in selection.taken if name in host.producers]
        left = [host for host in selection.left if name in host.producers]
        if any(host.awaits or host.has_own_linker for host in taken) or producer.has_link_work(inputs):
            dead = selection.dead_kernels
            completions.append(
                producer.own_device_link(taken, left, dead, inputs, linker, context, may_guess=may_guess)
            )
    return completions
