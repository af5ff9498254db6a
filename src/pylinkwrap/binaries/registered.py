"""The kernels that host code registers by calls of its own, with no entries.

That is how nvcc, HIP without -fgpu-rdc and HIP's default driver do it.
"""

from __future__ import annotations

import re

from pylinkwrap.formats.binary import decode, encode
from pylinkwrap.formats.call_sites import callers_that_pass_null, calls_of, strings_passed_to
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.mangling import demangle
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import RUNTIMES, read_image, runtime_for

_NVCC_STUB = "__wrapper__device_stub_"


class Registered(Record):
    kind: str
    names: list[str]  # once for each call; the host's handle has the same name
    unread: int = 0  # the calls whose name we could not find
    obstacle: str = ""  # why we could find none


def kinds_with_fat_binaries(file: ElfFile) -> list[str]:
    present = (kind for kind, row in RUNTIMES.items() if row.magic_numbers and file.mentions(encode(row.image_section)))
    return [kind for kind in present if runtime_for(kind).kernel_registrar]


def registered_kernels(kind: str, file: ElfFile | None) -> Registered:
    """`file` is None for host code in another format."""
    function = runtime_for(kind).kernel_registrar
    if file is None or (not file.is_relocatable and file.machine != "x86_64"):
        return Registered(kind, [], obstacle="we read only ELF objects, and ELF programs and libraries for x86-64")
    names = strings_passed_to(function, file)
    if names is None:
        return Registered(kind, [], obstacle=f"it has no symbol {function}, as when a static runtime was stripped")
    return Registered(kind, list(filter(None, names)), names.count(""))


def never_compiled(kind: str, file: ElfFile) -> list[str]:
    """The kernels that host code launches and does not even register, as far as its symbols describe them."""
    launchers = () if file.is_relocatable else runtime_for(kind).null_launchers
    callers = dict.fromkeys(demangle(caller) for name in launchers for caller in callers_that_pass_null(name, file))
    return [
        f"kernel {caller.replace(_NVCC_STUB, '')}"
        if _NVCC_STUB in caller
        else f"a kernel that {caller or 'it'} launches"
        for caller in callers
    ]


def fat_binaries(kind: str, file: ElfFile) -> list[list[Image]]:
    """The images of each. A list is empty if we cannot read what its fat binary holds."""
    sections = file.sections_named(RUNTIMES[kind].image_section)
    groups = (group for section in sections for group in runtime_for(kind).read_images(section))
    return [[read_image(stored, kind) for stored in group] for group in groups]


def has_one_fat_binary_per_object(kind: str, file: ElfFile, count: int) -> bool:
    """Then each object registers its kernels with its own, and no other's will do."""
    if file.is_relocatable or count < 2 or runtime_for(kind).code_before_its_link(file):
        return False
    return len(calls_of(RUNTIMES[kind].register_function, file) or ()) == count


def exported_handles(file: ElfFile) -> set[str]:
    """Those of C++ kernels, and few other symbols: a kernel's name is among the strings too. This reads no image."""
    sections = file.sections_named(".rodata") + file.sections_named(".llvm.rodata.offloading")
    strings = {name for section in sections for name in re.findall(rb"_Z[\w$]+(?=\0)", section)}
    return file.defined_among(set(map(decode, strings)))
