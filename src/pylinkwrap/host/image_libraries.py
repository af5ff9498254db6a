"""The libraries that the output has to bring for its CPU images."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.formats import identify
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import reader_of, symbols_of
from pylinkwrap.inputs.loader import loader_name, needed_by
from pylinkwrap.registration.build import Registration
from pylinkwrap.registration.platform import host_platform

_STT_TLS = 6


def members_for_images(registration: Registration, inputs: Inputs, context: Context) -> list[str]:
    """Makes the host take the members that only kernels use. This goes last, when all else is resolved."""
    imports = {
        each.host_name: each.library for image in registration.images for each in image.imports if not each.is_weak
    }
    # LTO may drop a reference, and mold then lets go of the member.
    for host in (host for host in registration.share.selection.taken if imports and not host.is_bitcode):
        for symbol in symbols_of(reader_of(host.place.extent.view())):
            if not symbol.defined and not symbol.weak:
                imports.pop(symbol.name, None)
    if not imports:
        return []
    uses = DataSection(".data", writable=True)
    for name in imports:
        uses.add_pointer(name)
    content = host_platform(inputs, context.options.host_triple).data_object([uses])
    libraries = [file.path for file in inputs.files if file.kind == identify.ARCHIVE]
    archives = [os.path.join(os.curdir, path) for path in libraries[min(map(libraries.index, imports.values())) :]]
    return [context.runner.write("image-members.o", content), "--start-group", *archives, "--end-group"]


def libraries_of_images(registration: Registration, inputs: Inputs, context: Context) -> Additions:
    """An image is loaded from memory and cannot follow $ORIGIN, so the output has to load its libraries for it."""
    if not any("$" in folder for folder in inputs.line.run_path(context.environment)):
        return Additions()
    real = (image for image in registration.images if image.is_real)
    images = [ElfFile(image.content.view()) for image in real if loads_into_the_process(image)]
    needed = {name for image in images for name in needed_by(image)}
    shared = (file for file in inputs.files if file.kind == identify.SHARED)
    libraries = [file for file in shared if loader_name(file.path) in needed] if needed else []
    if not libraries:
        return Additions()
    symbols = (symbol for image in images for symbol in image.symbol_table())
    imports = {symbol.name for symbol in symbols if not symbol.section and symbol.type != _STT_TLS}
    options, uses = [], DataSection(".data", writable=True)
    for file in libraries:
        folder, name = os.path.split(file.path)
        options += [f"-L{folder}", f"-l:{name}"] if file.searched else [file.path]
        for symbol in sorted(inputs.symbols.defined(imports, [file]))[:1]:
            uses.add_pointer(symbol)  # mold goes by a library's first mention, so it has to see a use
    content = host_platform(inputs, context.options.host_triple).data_object([uses])
    path = context.runner.write("image-libraries.o", content)
    return Additions((path,), ("--push-state", "-Bdynamic", "--no-as-needed", *options, "--pop-state"))
