"""Finds the kernels that host code registers by calls of its own, without offload entries.

That is how nvcc, HIP without -fgpu-rdc and HIP's default driver do it.
"""

from __future__ import annotations

import re
from bisect import bisect
from itertools import pairwise

from pylinkwrap.formats.binary import decode, encode
from pylinkwrap.formats.call_sites import callers_that_pass_null, calls_with_addresses, strings_passed_to
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import WRAPPER_MARKER
from pylinkwrap.formats.stored.device_names import DROPPED_SECTION, read_names
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record
from pylinkwrap.runtimes import cuda, hip
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.table import CUDA, HIP, RUNTIMES, runtime_for
from pylinkwrap.symbols.mangling import demangle

_NVCC_STUB = "__wrapper__device_stub_"


class Registered(Record):
    """The calls by which a file registers its kernels with one runtime."""

    kind: str
    calls: list[tuple[int, str]]  # each call's address and kernel name, which is also the host handle's name
    unread: int = 0  # the number of calls whose kernel name we could not find
    obstacle: str = ""  # the reason, if we could find no call at all

    @property
    def names(self) -> list[str]:
        """Return the kernel name of each call."""
        return [name for _, name in self.calls]


def kinds_with_fat_binaries(file: ElfFile) -> list[str]:
    """Return the runtimes whose fat binaries the file may hold, and whose kernels host code can register."""
    present = (kind for kind, row in RUNTIMES.items() if row.magic_numbers and file.mentions(encode(row.image_section)))
    return [kind for kind in present if runtime_for(kind).kernel_registrar]


def registered_kernels(kind: str, file: ElfFile | None) -> Registered:
    """Find the calls that register kernels with a runtime. `file` is None if the host code is not ELF."""
    function = runtime_for(kind).kernel_registrar
    if file is None or (not file.is_relocatable and file.machine != "x86_64"):
        return Registered(kind, [], obstacle="we read only ELF objects, and ELF programs and libraries for x86-64")
    calls = strings_passed_to(function, file)
    if calls is None and RUNTIMES[kind].register_function in file.strong_imports().values():
        return Registered(kind, [])  # The runtime is shared, so a file that registered a kernel would import this too.
    if calls is None:
        return Registered(kind, [], obstacle=f"it has no symbol {function}, as when a static runtime was stripped")
    named = [(address, name) for address, name in calls if name]
    dropped = {name for section in file.sections_named(DROPPED_SECTION) for name in read_names(section)}
    return Registered(kind, [call for call in named if call[1] not in dropped], len(calls) - len(named))


def null_launches(kind: str, file: ElfFile) -> list[tuple[str, str]]:
    """Find the places where nvcc's host code launches a null kernel, because the device pass never made it.

    Each result is `(kernel, "")` if we can name the kernel, or else `("", caller)`.
    """
    launchers = cuda.NULL_LAUNCHERS if kind == CUDA and not file.is_relocatable else ()
    callers = dict.fromkeys(demangle(caller) for name in launchers for caller in callers_that_pass_null(name, file))
    return [(caller.replace(_NVCC_STUB, ""), "") if _NVCC_STUB in caller else ("", caller) for caller in callers]


def fat_binary_of_each(registered: Registered, file: ElfFile) -> list[list[Image]]:
    """Return, for each registration call, the images that it registers its kernel with.

    Return an empty list unless we can tell this for every call. We split the host code into objects at the calls that
    unregister, since each object's registration code ends with one. Each object also has one call that names its fat
    binary.
    """
    kind = registered.kind
    if file.is_relocatable or kind != HIP:
        return []
    ends = [call.address for call in calls_with_addresses(hip.UNREGISTER_FUNCTION, file) or ()]
    wrappers = _wrappers(kind, file)
    starts = {
        bisect(ends, call.address): next((wrappers[at] for at in call.loaded if at in wrappers), 0)
        for call in calls_with_addresses(RUNTIMES[kind].register_function, file) or ()
    }
    groups = _groups_at(sorted(set(wrappers.values())), kind, file)
    images_by_call = [groups.get(starts.get(bisect(ends, address), 0), []) for address, _ in registered.calls]
    fitting = sum(
        any(name in image.contents.kernels for image in group)
        for name, group in zip(registered.names, images_by_call, strict=True)
    )
    # If most do not fit, the linker has put the functions into another order.
    return images_by_call if all(images_by_call) and 2 * fitting >= len(images_by_call) else []


def has_unread_objects(kind: str, file: ElfFile) -> bool:
    """Tell whether a linked file has more HIP fat binaries than calls that we can find, as under -mcmodel=large."""
    if file.is_relocatable or kind != HIP:
        return False
    return len(calls_with_addresses(RUNTIMES[kind].register_function, file) or ()) < len(_wrappers(kind, file))


def _wrappers(kind: str, file: ElfFile) -> dict[int, int]:
    """Map the address of each fat binary wrapper to the address of its fat binary."""
    records = {}
    magic = runtime_for(kind).wrapper_magic.to_bytes(4, "little")
    for section in file.sections_mentioning(WRAPPER_MARKER):
        content = file.content(section)
        # A sanitizer pads the records.
        for at in range(0, len(content), 8):
            if content[at : at + 4] == magic:
                records[section.address + at] = int.from_bytes(content[at + 8 : at + 16], "little")
    for address, _, symbol, addend in file.dynamic_relocations():
        if address - 8 in records:
            records[address - 8] = addend + (file.dynamic_symbol_value(symbol) if symbol else 0)
    return records


def _groups_at(starts: list[int], kind: str, file: ElfFile) -> dict[int, list[Image]]:
    """Map each of these sorted addresses to the images of the fat binary that starts there."""
    groups = {}
    for section in file.sections:
        if section.name != RUNTIMES[kind].image_section:
            continue
        offsets = [start - section.address for start in starts if 0 <= start - section.address < section.size]
        for start, end in pairwise([*offsets, section.size]):
            first = next(runtime_for(kind).fat_binaries_in(file.content(section)[start:end]), None)
            groups[section.address + start] = read_images(first.images) if first else []
    return groups


def exported_handles(file: ElfFile) -> set[str]:
    """Return the exported symbols that may be kernel handles.

    The result can include a few other symbols. No image is read. A C++ kernel's name is also among the file's strings,
    and a C kernel has a device stub.
    """
    constants = (file.content(section) for section in file.sections if ".rodata" in section.name)
    names = {name for content in constants for name in re.findall(rb"_Z[\w$]+(?=\0)", content)}
    names.update(
        name for table in file.sections_named(".dynstr") for name in re.findall(rb"__device_stub__(\w+)", table)
    )
    return file.defined_among(set(map(decode, names)))
