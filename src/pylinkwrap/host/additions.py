"""What an offloading link adds to the user's line."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import EXECUTABLE, RELOCATABLE, Additions
from pylinkwrap.context import Context
from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.formats import identify
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.loader import loader_name, needed_by
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.producers.selection import own_device_links
from pylinkwrap.registration.build import Registration
from pylinkwrap.registration.platform import host_platform
from pylinkwrap.runtimes.libraries import is_supplied, missing_library_advice, runtime_library
from pylinkwrap.runtimes.table import RUNTIMES


def host_additions(registration: Registration, inputs: Inputs, linker: RealLinker, context: Context) -> Additions:
    share, taken = registration.share, registration.share.selection.taken
    if inputs.line.output_kind == RELOCATABLE:
        return Additions(registration.objects, dropped=share.dropped)
    completions = own_device_links(share.selection, inputs, context)
    objects = (*registration.objects, *(path for completion in completions for path in completion.objects))
    kinds = {*registration.kinds, *share.kinds, *(kind for completion in completions for kind in completion.kinds)}
    if inputs.line.output_kind == EXECUTABLE:
        kinds |= {kind for host in taken for kind in host.registers}
    options, advice = [path for completion in completions for path in completion.archives], []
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
    options += _libraries_of_images(registration, inputs, context)
    return Additions(objects, tuple(options), dropped=share.dropped, advice=tuple(advice))


def _libraries_of_images(registration: Registration, inputs: Inputs, context: Context) -> list[str]:
    """An image cannot follow $ORIGIN, so the output has to load the image's libraries for it."""
    if not any("$" in folder for folder in inputs.line.run_path(context.environment)):
        return []
    real = (image for image in registration.images if image.is_real)
    images = [ElfFile(image.content.view()) for image in real if loads_into_the_process(image)]
    needed = {name for image in images for name in needed_by(image)}
    imports = {name for image in images for name in image.strong_imports().values()}
    options = []
    for file in inputs.files:
        if file.kind == identify.SHARED and needed and loader_name(file.path) in needed:
            folder, name = os.path.split(file.path)
            options += [f"-L{folder}", f"-l:{name}"] if file.searched else [file.path]
            # mold goes by a library's first mention, so it has to see a use.
            options += [f"--undefined={name}" for name in sorted(inputs.symbols.defined(imports, [file]))[:1]]
    return ["--push-state", "-Bdynamic", "--no-as-needed", *options, "--pop-state"] if options else []
