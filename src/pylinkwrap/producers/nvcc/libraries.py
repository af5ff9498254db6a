"""Handles shared libraries whose device link is in another module.

Some projects leave nvcc's relocatable objects unlinked in their libraries, and put one object from `nvcc -dlink` into
a last library or into the program. That module defines the registration functions and imports the fat binary wrappers.

We link the device code of such a library too, if it is complete, so that the library works alone. The library then
imports its registration functions weakly, and `registration.c` prefers the project's device link if one is loaded.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import InputError, Undefined
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.producers.nvcc.objects import FUNCTION_PREFIX, WRAPPER_PREFIX, device_symbols_of, names_with_prefix
from pylinkwrap.record import Record
from pylinkwrap.symbols.mangling import describe


class LinkedModule(Record):
    """The registration functions that the dynamic symbols of a program or library show."""

    path: str
    imported: frozenset[str] = frozenset()  # weakly or strongly
    unlinked: frozenset[str] = frozenset()  # of its own objects, which another module's device link may register
    linked_for_others: frozenset[str] = frozenset()  # of objects that are in its device link, but in another module
    hidden_from_others: frozenset[str] = frozenset()  # of such objects, but not exported


def read_module(path: str) -> LinkedModule:
    """Read the registration functions of a program or library. A damaged file counts as having none."""
    file = open_elf(path)
    if file is None or not file.mentions(b"fatbin"):
        return LinkedModule(path)
    return unless_damaged(lambda: _read_module(path, file), LinkedModule(path))


def _read_module(path: str, file: ElfFile) -> LinkedModule:
    """Classify nvcc's registration functions in a linked file, by which of their symbols it defines or imports."""
    functions = _dynamic_names(file, FUNCTION_PREFIX)
    defined = file.defined_among(functions)
    wrappers = _dynamic_names(file, WRAPPER_PREFIX)
    defined_wrappers = file.defined_among(wrappers)
    if defined and defined_wrappers and file.sections_named(".interp"):
        defined_wrappers -= file.copied_symbols()

    local_objects = {FUNCTION_PREFIX + wrapper.removeprefix(WRAPPER_PREFIX) for wrapper in defined_wrappers}
    foreign_objects = {
        FUNCTION_PREFIX + wrapper.removeprefix(WRAPPER_PREFIX) for wrapper in wrappers - defined_wrappers
    }
    return LinkedModule(
        path,
        imported=frozenset(functions - defined),
        unlinked=frozenset(local_objects - defined),
        linked_for_others=frozenset(foreign_objects & defined),
        hidden_from_others=frozenset(foreign_objects - defined),
    )


def _dynamic_names(file: ElfFile, prefix: str) -> set[str]:
    """Find the dynamic symbols with a prefix. A library may have very many others, so only the strings are searched."""
    names: set[str] = set()
    for table in file.sections_named(".dynstr"):
        names.update(names_with_prefix(table, prefix))
    return names


def libraries_with_objects(inputs: Inputs) -> list[LinkedModule]:
    """Return the link's shared libraries that have objects for another module's device link."""
    modules = [read_module(path) for path in inputs.rdc_libraries]
    return [module for module in modules if module.unlinked or module.imported]


def device_link_libraries(inputs: Inputs) -> list[LinkedModule]:
    """Return the link's shared libraries that hold a device link for the objects of other modules."""
    modules = [read_module(path) for path in inputs.fat_libraries]
    return [module for module in modules if module.linked_for_others]


def libraries_to_keep(inputs: Inputs) -> list[str]:
    """Return the libraries that hold the device link of other libraries, and those other libraries.

    A weak import does not keep a library under --as-needed, so the link has to ask for them.
    """
    with_objects = libraries_with_objects(inputs)
    if not with_objects:
        return []

    paths = []
    for device_link in device_link_libraries(inputs):
        served = []
        for library in with_objects:
            if device_link.linked_for_others & (library.unlinked | library.imported):
                served.append(library.path)
        if served:
            paths += [device_link.path, *served]
    return paths


def check_program(program: ElfFile, inputs: Inputs) -> list[str]:
    """Return an error for each library of a program whose kernels would not be registered, or not with one image."""
    if inputs.command.allows_undefined_in_libraries:
        return []
    if not any(read_module(path).imported for path in inputs.rdc_libraries):
        return []

    linked_libraries = [file.path for file in inputs.files if file.file_type == identify.SHARED]
    loader = Loader(linked_libraries, inputs.command.link_paths)
    paths = list(loader.all_libraries_of(program, inputs.output).values())
    if not all(paths):
        return []  # a library that we cannot find may have the device link
    modules = [read_module(path) for path in (inputs.output, *filter(None, paths))]

    linked: set[str] = set()
    for module in modules:
        linked |= module.linked_for_others
    hiding: dict[str, str] = {}  # For each function that is not exported, the library that has it.
    for path in inputs.fat_libraries:
        hiding |= dict.fromkeys(read_module(path).hidden_from_others, path)

    errors = []
    for module in modules:
        missing = module.imported - linked
        if hidden := missing & hiding.keys():
            errors.append(
                f"{hiding[min(hidden)]} has the device link for {module.path}, but does not export {min(hidden)}."
                f" Export {FUNCTION_PREFIX}* in its version script"
            )
        elif missing and module.imported & linked:
            errors.append(
                f"{module.path}: the object from nvcc -dlink has only some of this library's objects, and lacks"
                f" {min(missing)}. Run nvcc -dlink again, over all of them"
            )
        elif required := missing & _strong_imports(module.path):
            errors.append(_never_linked(module.path, min(required)))
    return errors


def advice_on_libraries(inputs: Inputs) -> list[str]:
    """Return a note for a failed host link, for each library that needs a device link which no input has."""
    notes = []
    for path in inputs.rdc_libraries:
        required = _strong_imports(path) & read_module(path).imported
        if missing := required - inputs.symbols.defined(required):
            notes.append(_never_linked(path, min(missing)))
    return notes


def explain_undefined_in_libraries(failure: Undefined, inputs: Inputs) -> None:
    """Add a note to nvlink's failure for each shared library that has one of the undefined device symbols."""
    for path in inputs.rdc_libraries:
        if path in inputs.sharing_libraries:
            continue
        library = HostObject(ObjectId(path, 0, os.path.getsize(path)), False)
        try:
            defined = device_symbols_of(library).intersection(failure.symbols)
        except InputError:
            continue
        if defined:
            problem = f"{describe(min(defined))} is in the device code of {path}, which that library does not export"
            failure.add_explanation(f"{problem}. Link the library with --export-device-code, or statically")


def _strong_imports(path: str) -> set[str]:
    """Return the undefined symbols of a linked file that are not weak, or none if the file cannot be read."""
    file = open_elf(path)
    if file is None:
        return set()
    return unless_damaged(lambda: set(file.strong_imports().values()), set[str]())


def _never_linked(path: str, name: str) -> str:
    """Return the error for a library whose registration function `name` no device link defines."""
    return (
        f"{path} has device code that no device link completes, so {name} is undefined. Link it, and the libraries"
        " whose device code it uses, with --export-device-code. Or add the object that nvcc -dlink makes of this"
        " library's objects and of the objects that they call, or put all of them into one library"
    )
