"""A CPU image is loaded from memory and cannot follow $ORIGIN, so the output has to load its libraries for it."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import Additions
from pylinkwrap.context import Context
from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.formats import identify
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.loader import loader_name, needed_by
from pylinkwrap.registration.build import Registration
from pylinkwrap.registration.platform import host_platform

_STT_TLS = 6


def libraries_of_images(registration: Registration, inputs: Inputs, context: Context) -> Additions:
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
