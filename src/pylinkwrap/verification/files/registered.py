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
_MANGLED_STRING = re.compile(rb"_Z[\w$]+(?=\0)")
_C_KERNEL_STUB = re.compile(rb"__device_stub__(\w+)")


class RegistrationCall(Record):
    """One call in the host code that registers a kernel."""

    address: int
    kernel: str  # the kernel's name, which is also the name of its handle


class NullLaunch(Record):
    """A place where host code launches a null kernel."""

    function: str
    is_the_kernel: bool  # `function` is the missing kernel itself, and not just the function that launches it


class Registered(Record):
    """The calls by which a file registers its kernels with one runtime."""

    runtime: str
    calls: list[RegistrationCall]
    unread: int = 0  # the number of calls whose kernel name we could not find
    obstacle: str | None = None  # the reason, if we could find no call at all

    @property
    def names(self) -> list[str]:
        """Return the kernel name of each call."""
        return [call.kernel for call in self.calls]

    def without(self, kernels: set[str]) -> Registered:
        """Return a copy that lacks the calls for these kernels."""
        return self._replace(calls=[call for call in self.calls if call.kernel not in kernels])


def runtimes_with_fat_binaries(file: ElfFile) -> list[str]:
    """Return the runtimes whose fat binaries the file may hold, and whose kernels host code can register."""
    runtimes = []
    for runtime, row in RUNTIMES.items():
        if row.magic_numbers and file.mentions(encode(row.image_section)) and runtime_for(runtime).kernel_registrar:
            runtimes.append(runtime)
    return runtimes


def registered_kernels(runtime: str, file: ElfFile | None) -> Registered:
    """Find the calls that register kernels with a runtime. `file` is None if the host code is not ELF."""
    function = runtime_for(runtime).kernel_registrar
    if file is None or (not file.is_relocatable and file.machine != "x86_64"):
        return Registered(
            runtime, [], obstacle="pylinkwrap reads only ELF objects, and ELF programs and libraries for x86-64"
        )
    calls = strings_passed_to(function, file)
    if calls is None and RUNTIMES[runtime].register_function in file.strong_imports().values():
        # The runtime is shared, so a file that registered a kernel would import this too.
        return Registered(runtime, [])
    if calls is None:
        return Registered(runtime, [], obstacle=f"it has no symbol {function}, as when a static runtime was stripped")

    named_calls = [RegistrationCall(address, name) for address, name in calls if name]
    dropped_kernels: set[str] = set()
    for section in file.sections_named(DROPPED_SECTION):
        dropped_kernels.update(read_names(section))
    return Registered(runtime, named_calls, len(calls) - len(named_calls)).without(dropped_kernels)


def null_launches(runtime: str, file: ElfFile) -> list[NullLaunch]:
    """Find the places where nvcc's host code launches a null kernel, because the device pass never made it."""
    if runtime != CUDA or file.is_relocatable:
        return []
    callers: list[str] = []
    for launcher in cuda.NULL_LAUNCHERS:
        callers += map(demangle, callers_that_pass_null(launcher, file))
    return [NullLaunch(caller.replace(_NVCC_STUB, ""), _NVCC_STUB in caller) for caller in dict.fromkeys(callers)]


def images_of_each_call(registered: Registered, file: ElfFile) -> list[list[Image]]:
    """Return, for each registration call, the images that it registers its kernel with.

    Return an empty list unless we can tell this for every call. We split the host code into objects at the calls that
    unregister, since each object's registration code ends with one. Each object also has one call that names its fat
    binary.
    """
    runtime = registered.runtime
    if file.is_relocatable or runtime != HIP:
        return []
    object_ends = [call.address for call in calls_with_addresses(hip.UNREGISTER_FUNCTION, file) or ()]
    wrappers = _fat_binary_addresses(runtime, file)
    images_at = _images_at(sorted(set(wrappers.values())), runtime, file)

    images_by_object = {}
    for call in calls_with_addresses(RUNTIMES[runtime].register_function, file) or ():
        fat_binaries = [wrappers[address] for address in call.loaded if address in wrappers]
        object_number = bisect(object_ends, call.address)
        images_by_object[object_number] = images_at.get(fat_binaries[0]) if fat_binaries else None

    images_by_call = []
    calls_that_fit = 0
    for address, kernel in registered.calls:
        images = images_by_object.get(bisect(object_ends, address))
        if not images:
            return []
        images_by_call.append(images)
        if any(kernel in image.contents.kernels for image in images):
            calls_that_fit += 1
    # If most do not fit, the linker has put the functions into another order.
    return images_by_call if 2 * calls_that_fit >= len(images_by_call) else []


def has_unread_objects(runtime: str, file: ElfFile) -> bool:
    """Tell whether a linked file has more HIP fat binaries than calls that we can find, as under -mcmodel=large."""
    if file.is_relocatable or runtime != HIP:
        return False
    return len(calls_with_addresses(RUNTIMES[runtime].register_function, file) or ()) < len(
        _fat_binary_addresses(runtime, file)
    )


def _fat_binary_addresses(runtime: str, file: ElfFile) -> dict[int, int]:
    """Map the address of each fat binary wrapper to the address of its fat binary."""
    records = {}
    magic = runtime_for(runtime).wrapper_magic.to_bytes(4, "little")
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


def _images_at(starts: list[int], runtime: str, file: ElfFile) -> dict[int, list[Image]]:
    """Map each of these sorted addresses to the images of the fat binary that starts there."""
    groups = {}
    for section in file.sections:
        if section.name != RUNTIMES[runtime].image_section:
            continue
        offsets = [start - section.address for start in starts if 0 <= start - section.address < section.size]
        for start, end in pairwise([*offsets, section.size]):
            first = next(runtime_for(runtime).fat_binaries_in(file.content(section)[start:end]), None)
            groups[section.address + start] = read_images(first.images) if first else []
    return groups


def exported_handles(file: ElfFile) -> set[str]:
    """Return the exported symbols that may be kernel handles.

    The result can include a few other symbols. No image is read. A C++ kernel's name is also among the file's strings,
    and a C kernel has a device stub.
    """
    names: set[bytes] = set()
    for section in file.sections:
        if ".rodata" in section.name:
            names.update(_MANGLED_STRING.findall(file.content(section)))
    for string_table in file.sections_named(".dynstr"):
        names.update(_C_KERNEL_STUB.findall(string_table))
    return file.defined_among(set(map(decode, names)))
