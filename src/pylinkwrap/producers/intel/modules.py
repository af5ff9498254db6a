"""Reads the device symbols that Intel's SYCL images import from other modules, or export to them.

A module is a linked program or shared library. The SYCL runtime links the images of several modules when it loads them.
"""

from __future__ import annotations

import re

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.intel_sections import FINISHED
from pylinkwrap.formats.object_file import Symbol
from pylinkwrap.formats.spirv import SpirvModule
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.model.target import Target
from pylinkwrap.producers.intel.objects import images_in
from pylinkwrap.symbols.mangling import describe

FIX_FOR_UNDEFINED_FUNCTION = (
    "Mark its definition SYCL_EXTERNAL; if that is in a shared library, link the library with --export-device-code"
)
_FIX_FOR_UNDEFINED_VARIABLE = "A device_global has to be defined in the module that uses it"
# The names of the property sets in which an image lists those symbols for the runtime.
_IMPORTED_SYMBOLS = b"SYCL/imported symbols"
_EXPORTED_SYMBOLS = b"SYCL/exported symbols"
_DRIVER_SYMBOL = re.compile(r"_(Z\d+_)?_|_Z\d+intel_|_ZTV|llvm\.")  # starts the names that a GPU's driver supplies


def libraries_with_images(inputs: Inputs) -> list[ElfFile]:
    """Return the link's shared libraries that hold images from Intel's tools."""
    files = (open_elf(file.path) for file in inputs.files if file.file_type == identify.SHARED)
    return [file for file in files if file and file.mentions(FINISHED.encode())]


def has_imports(module: ElfFile) -> bool:
    """Tell whether one of a module's images has a list of imported symbols."""
    return contains(module.view, _IMPORTED_SYMBOLS)


def exports_symbol(module: ElfFile, name: str, target: Target) -> bool:
    """Tell whether one of a module's images for the target's machine exports the symbol."""
    images = images_in(module)
    if not contains(module.view, _EXPORTED_SYMBOLS):
        return False

    for image in images:
        if image.target.machine != target.machine:
            continue
        content = image.content.view()
        if not contains(content, encode(name) + b"\0"):
            continue
        if not identify.is_spirv(content):
            return True  # we cannot read its symbols, so finding the name has to do
        if any(symbol.defined and symbol.name == name for symbol in SpirvModule(content).symbols()):
            return True
    return False


def unresolved_imports(program: ElfFile, libraries: dict[str, ElfFile]) -> list[str]:
    """Return a message for each symbol that an image of the program or its libraries imports, and no module exports."""
    modules = {"the program": program, **libraries}
    messages = []
    for label, module in modules.items():
        for target, symbol in _imports(module):
            if symbol.function and any(exports_symbol(other, symbol.name, target) for other in modules.values()):
                continue
            problem = f"the SYCL code of {label} for {target.machine} uses {describe(symbol.name)}"
            fix = FIX_FOR_UNDEFINED_FUNCTION if symbol.function else _FIX_FOR_UNDEFINED_VARIABLE
            messages.append(f"{problem}, which no module exports. {fix}")
    return messages


def _imports(module: ElfFile) -> list[tuple[Target, Symbol]]:
    """Return the symbols that a module's images need from other modules, each with its target."""
    imports = []
    for image in images_in(module):
        if "sycl" in image.runtimes and identify.is_spirv(image.content.view()):
            symbols = SpirvModule(image.content.view()).symbols()
            imports += [(image.target, symbol) for symbol in symbols if _is_imported(symbol, module)]
    return imports


def _is_imported(symbol: Symbol, module: ElfFile) -> bool:
    """Tell whether a symbol of one of the module's images has to come from another module.

    A function counts only if the runtime's list of imports, which is in `.rodata`, names it. There is no such list of
    variables.
    """
    if symbol.defined or _DRIVER_SYMBOL.match(symbol.name):
        return False
    if not symbol.function:
        return True
    return any(contains(section, encode(symbol.name)) for section in module.sections_named(".rodata"))
