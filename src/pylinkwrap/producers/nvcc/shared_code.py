"""Presents nvcc's relocatable fat binaries as device objects, so that `shared_libraries/` can treat them like clang's.

A library exports each fat binary whole, because nvlink needs it in that form. The device objects only show its symbols.
"""

from __future__ import annotations

import re

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import FormatError, InputError, LaunchError
from pylinkwrap.formats import cubin, elf_edit, fatbin
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.ptx import TRIPLE, Ptx
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc.linking import ptx_from_ir
from pylinkwrap.symbols.mangling import describe

RUNTIME = "nvcc"  # the runtime of these device objects, which keeps them out of the images of clang's CUDA code
# Strings, tables of classes, and the constants of NVIDIA's libraries, which nvcc all stores as variables.
_NEVER_WRITTEN = re.compile(
    r"\$|_ZT[VTCIS]|__unnamed|__const_|__cudart_|_ZZ.*E\d+__(func|FUNCTION|PRETTY_FUNCTION)__"
    r"|(__nv_static_\w+?)?_ZZ?N(\d+_INTERNAL_\w+?)?(4cuda|6thrust|3cub)"
)


def device_objects_in(fat_binary: ByteRange, origin: ObjectId, link: Link | None) -> list[DeviceObject]:
    """Return one device object for each architecture of a fat binary: the cubin if there is one, or else the PTX.

    NVIDIA's IR is translated to PTX. Without a `link`, in which to run nvlink for that, it is left out.
    """
    try:
        entries = [entry for entries in fatbin.list_fatbins(fat_binary.view()) for entry in entries]
        contents: dict[str, ByteRange] = {}
        for kind in (fatbin.CUBIN, fatbin.PTX, fatbin.LTO_IR):
            for entry in entries:
                if entry.kind != kind or entry.arch in contents:
                    continue
                if kind != fatbin.LTO_IR:
                    contents[entry.arch] = ByteRange.of_view(entry.content())
                elif link:
                    contents[entry.arch] = ptx_from_ir(fat_binary, entry.arch, origin.label, link)
    except FormatError as error:
        raise InputError(f"{origin.label}: {error}") from None
    return [DeviceObject(origin, parse_target(TRIPLE, arch), RUNTIME, code, False) for arch, code in contents.items()]


def mutable_variables_of(code: DeviceObject) -> set[str]:
    """Return the variables of a device object that a program may change."""
    view = code.content.view()
    names = (
        code.query(lambda _: cubin.variables_in(ElfFile(view)), list[str]())
        if is_elf(view)
        else code.mutable_variables()
    )
    return {name for name in names if not _NEVER_WRITTEN.match(name)}


def with_weak_definitions(fat_binary: ByteRange, names: frozenset[str], label: str) -> ByteRange:
    """Return the fat binary with the definitions of these names made weak, so that another object's win.

    We cannot edit NVIDIA's IR, so the result has none. Raise LaunchError if the fat binary has nothing else.
    """

    def weakened(entry: fatbin.FatEntry) -> bytes | None:
        if entry.kind == fatbin.CUBIN:
            return elf_edit.with_weak(ElfFile(entry.content()), set(names))
        return Ptx(entry.content()).with_weak(set(names)) if entry.kind == fatbin.PTX else None

    try:
        content = fatbin.with_code_changed(fat_binary.view(), weakened)
    except FormatError as error:
        raise InputError(f"{label}: {error}") from None
    if not any(fatbin.list_fatbins(memoryview(content))):
        problem = (
            f"{label}: another module's definition of {describe(min(names))} has to replace the one in this object"
        )
        raise LaunchError(f"{problem}, which has only the IR of -dlto. Keep one definition, or compile it with PTX too")
    return ByteRange.of_bytes(content)
