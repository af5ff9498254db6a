"""Whether a device link may drop the kernels that the host code of its objects does not use.

nvcc lets it only if all of the user's objects are relocatable ones of its own, since it cannot see what others launch.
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
from pylinkwrap.runtimes.cuda import kernels_in_use
from pylinkwrap.system.places import is_installed

# What a compiler driver adds to every link, and nvcc to its own.
_OF_THE_DRIVERS = frozenset(
    """crt1.o Scrt1.o rcrt1.o gcrt1.o crti.o crtn.o crtbegin.o crtbeginS.o crtbeginT.o crtend.o crtendS.o crtfastmath.o
    libc.a libc_nonshared.a libdl.a libgcc.a libgcc_eh.a libpthread.a libpthread_nonshared.a librt.a libstdc++.a
    libstdc++_nonshared.a libcudadevrt.a libcudart_static.a""".split()
)


def may_drop_kernels(objects: list[Relocatable], inputs: Inputs) -> bool:
    # An object that `ld -r` has merged may hold any compiler's code.
    places = {host_object.id for host_object in inputs.objects if len(host_object.registration_symbols) == 1}
    users = (file for file in inputs.files if os.path.basename(file.path) not in _OF_THE_DRIVERS)
    if any(object_id not in places for file in users for object_id, _ in contents_of(file)):
        return False
    return not _exports_a_kernel(objects, inputs)


def _exports_a_kernel(objects: list[Relocatable], inputs: Inputs) -> bool:
    """Another module may launch it. nvcc's link drops such a kernel, and the launch fails."""
    is_open = inputs.command.output_kind != EXECUTABLE or inputs.command.exports_symbols
    paths = [
        file.path for file in inputs.files if file.file_type == identify.SHARED and not is_installed(file.path, [])
    ]
    imports = {name for file in map(open_elf, paths) if file for name in file.strong_imports().values()}
    for each in objects if is_open or imports else ():
        symbols = elf.ElfFile(each.host.id.byte_range.view()).symbol_table()
        visible = {symbol.name for symbol in symbols if symbol.section and not symbol.is_private}
        exported = visible if is_open else visible & imports
        if exported and not exported.isdisjoint(_kernels_of([each])):
            return True
    return False


def _kernels_of(objects: list[Relocatable]) -> set[str]:
    code = (device_object for each in objects for device_object in code_of(each.host))
    return {
        name
        for device_object in code
        for name in read_contents(device_object.content.view(), device_object.target).kernels
    }


def kept_kernels(request: NvlinkRequest, dead: frozenset[str]) -> frozenset[str] | None:
    """For --gc-kernels. None if it has nothing to add, or if an object has kernels that we cannot read."""
    if not dead or not all(code_of(each.host) for each in request.objects):
        return None
    kept = _kernels_of(request.objects) - dead
    if not request.keeps_all:  # a list of ours would replace nvlink's own choice
        files = (elf.ElfFile(each.host.id.byte_range.view()) for each in request.objects)
        used = {pattern for file in files for pattern in kernels_in_use(file)}
        kept = {name for name in kept if name in used or any(fnmatchcase(name, pattern) for pattern in used)}
    return frozenset(kept)


def lacks_a_wanted_kernel(images: list[tuple[Target, ByteRange]], objects: list[Relocatable], inputs: Inputs) -> bool:
    """Whether any object refers to a kernel that the link has dropped."""
    kept = {name for target, image in images for name in read_contents(image.view(), target).kernels}
    dropped = _kernels_of(objects) - kept
    used = (symbol.name for _, _, symbols in inputs.symbols.references(tuple(dropped)) for symbol in symbols)
    return not dropped.isdisjoint(used) or _exports_a_kernel(objects, inputs)
