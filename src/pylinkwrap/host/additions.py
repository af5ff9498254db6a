"""What an offloading link adds to the user's line."""

from __future__ import annotations

from pylinkwrap.cmdline.line import EXECUTABLE, RELOCATABLE, Additions
from pylinkwrap.context import Context
from pylinkwrap.host.image_libraries import libraries_of_images, members_for_images
from pylinkwrap.host.needed_libraries import keeping_options
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.producers.selection import own_device_links
from pylinkwrap.registration.build import Registration, has_tenants
from pylinkwrap.registration.platform import host_platform
from pylinkwrap.runtimes.libraries import is_supplied, missing_library_advice, runtime_library
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for


def host_additions(registration: Registration, inputs: Inputs, linker: RealLinker, context: Context) -> Additions:
    share, taken = registration.share, registration.share.selection.taken
    members = members_for_images(registration, inputs, context)
    if inputs.line.output_kind == RELOCATABLE:
        return Additions(registration.objects, tuple(members), dropped=share.dropped)
    completions = own_device_links(share.selection, inputs, context)
    objects = (*registration.objects, *(path for completion in completions for path in completion.objects))
    kinds = {*registration.kinds, *share.kinds, *(kind for completion in completions for kind in completion.kinds)}
    if inputs.line.output_kind == EXECUTABLE:
        kinds |= {kind for host in taken for kind in host.registers}
    options, advice = [*members, *(path for completion in completions for path in completion.archives)], []
    for kind in sorted(kinds & RUNTIMES.keys()):
        if is_supplied(kind, inputs):
            continue
        machine = host_platform(inputs, context.options.host_triple).machine
        if inputs.line.is_static_program:
            function = RUNTIMES[kind].register_function
            advice.append(f"{inputs.output} is linked statically, so a static library has to supply {function}")
        elif library := runtime_library(kind, machine, inputs, context):
            options += linker.add_library(library)
        else:
            advice.append(missing_library_advice(kind, context))
    if registration.objects or any(host.claims_entries for host in taken):
        options += linker.keep_entries(taken)
    if registration.large_sections:
        options += linker.kind.make_room(dict(registration.large_sections))
    if share.units:
        needed = [file for file in inputs.files if file.path in share.needed_libraries]
        options += keeping_options(needed, inputs, linker.kind)
        tenanted = (kind for kind in registration.kinds if has_tenants(kind, share))
        options += [f"--wrap={runtime_for(kind).unregister_function}" for kind in tenanted]
    for_images = libraries_of_images(registration, inputs, context)
    objects, options = objects + for_images.objects, [*options, *for_images.options]
    is_tentative = share.selection.is_guess and not registration.objects
    return Additions(objects, tuple(options), "", share.dropped, tuple(advice), is_tentative)
