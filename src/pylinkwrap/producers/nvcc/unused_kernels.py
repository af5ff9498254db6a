"""Decides whether a device link may drop the kernels that the host code of its objects does not use.

nvcc allows that only if all of the user's objects are its own relocatable ones, since it cannot see what others launch.
"""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

from pylinkwrap.devices.table import read_contents
from pylinkwrap.formats import elf, identify
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.host.arguments.line import EXECUTABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import contents_of, open_elf
from pylinkwrap.model.target import Target
from pylinkwrap.producers.nvcc.linking import NvlinkRequest
from pylinkwrap.producers.nvcc.objects import Relocatable, code_of
from pylinkwrap.runtimes.cuda import referenced_kernel_patterns
from pylinkwrap.system.places import is_installed

# What a compiler driver adds to every link, and nvcc to its own.
_DRIVER_INPUTS = frozenset(
    """crt1.o Scrt1.o rcrt1.o gcrt1.o crti.o crtn.o crtbegin.o crtbeginS.o crtbeginT.o crtend.o crtendS.o crtfastmath.o
    libc.a libc_nonshared.a libdl.a libgcc.a libgcc_eh.a libpthread.a libpthread_nonshared.a librt.a libstdc++.a
    libstdc++_nonshared.a libcudadevrt.a libcudart_static.a""".split()
)


def may_drop_kernels(objects: list[Relocatable], inputs: Inputs) -> bool:
    """Tell whether nvlink sees all the host code that might launch the kernels of these objects."""
    if any(relocatable.is_partial_link for relocatable in objects):
        return False

    # Several ids are another sign of a partial link.
    relocatable_ids = {host_object.id for host_object in inputs.objects if len(host_object.registration_symbols) == 1}
    for file in inputs.files:
        if os.path.basename(file.path) in _DRIVER_INPUTS:
            continue
        if any(object_id not in relocatable_ids for object_id, _ in contents_of(file)):
            return False
    return not _exports_a_kernel(objects, inputs)


def _exports_a_kernel(objects: list[Relocatable], inputs: Inputs) -> bool:
    """Tell whether the output exports a kernel of these objects, which another module may then launch.

    nvcc's link drops such a kernel, and the launch fails.
    """
    exports_all = inputs.command.output_kind != EXECUTABLE or inputs.command.exports_symbols
    imported = _imports_of_libraries(inputs)
    if not exports_all and not imported:
        return False

    for relocatable in objects:
        symbols = elf.ElfFile(relocatable.host_object.id.byte_range.view()).symbol_table()
        exported = {symbol.name for symbol in symbols if symbol.section and not symbol.is_private}
        if not exports_all:
            exported &= imported
        if exported and not exported.isdisjoint(_kernels_of([relocatable])):
            return True
    return False


def _imports_of_libraries(inputs: Inputs) -> set[str]:
    """Return the symbols that the project's own shared libraries need. A program exports those that it defines."""
    imported: set[str] = set()
    for file in inputs.files:
        if file.file_type != identify.SHARED or is_installed(file.path, []):
            continue
        if library := open_elf(file.path):
            imported.update(library.strong_imports().values())
    return imported


def _kernels_of(objects: list[Relocatable]) -> set[str]:
    """Return the names of the kernels in these objects' device code."""
    kernels: set[str] = set()
    for relocatable in objects:
        for device_object in code_of(relocatable.host_object):
            kernels.update(read_contents(device_object.content.view(), device_object.target).kernels)
    return kernels


def kept_kernels(request: NvlinkRequest, dead_kernels: frozenset[str]) -> frozenset[str] | None:
    """Return the kernels that nvlink has to keep under --gc-kernels.

    The result is None if that option removes nothing, or if an object has kernels that we cannot read.
    """
    if not dead_kernels or not all(code_of(relocatable.host_object) for relocatable in request.objects):
        return None
    kept = _kernels_of(request.objects) - dead_kernels
    if request.keeps_all_kernels:
        return frozenset(kept)

    # Our list replaces nvlink's own choice, so it must also leave out the kernels that nvlink would drop.
    patterns: set[str] = set()
    for relocatable in request.objects:
        patterns.update(referenced_kernel_patterns(elf.ElfFile(relocatable.host_object.id.byte_range.view())))
    used = set()
    for name in kept:
        if name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns):
            used.add(name)
    return frozenset(used)


def lacks_a_wanted_kernel(images: list[tuple[Target, ByteRange]], objects: list[Relocatable], inputs: Inputs) -> bool:
    """Tell whether an input refers to a kernel that is not in the images, or another module might."""
    dropped = _kernels_of(objects)
    for target, image in images:
        dropped.difference_update(read_contents(image.view(), target).kernels)

    for _, _, symbols in inputs.symbols.references(tuple(dropped)):
        if any(symbol.name in dropped for symbol in symbols):
            return True
    return _exports_a_kernel(objects, inputs)
