"""Lists the kernels of a link for `--gc-kernels`, and tells which objects have a handle for each.

A kernel may have no handle at all. clang compiles a template kernel for the GPU as soon as an inline function uses
it, and emits the handle only if that function is used. Nothing can launch such a kernel.
"""

from __future__ import annotations

from pylinkwrap.devices.table import read_contents
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.binary import ObjectId, decode, encode
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.producers.table import NVCC, code_linked_elsewhere
from pylinkwrap.runtimes.table import CUDA, HIP
from pylinkwrap.shrinking.trial import editable_file


class KernelCensus:
    """The kernels of the images that we link. Those in linked fat binaries are not among them, since they stay."""

    def __init__(self, selection: Selection, plans: list[Plan], link: Link) -> None:
        self._selection = selection
        self._link = link
        self._defined = _kernels_by_origin(selection, plans)
        self._is_complete = True  # we know of every handle that the extracted objects have

        # Each object that registers something, with its kernels. The trial link has to edit even one without kernels.
        self.by_object: list[tuple[HostObject, set[str]]] = []
        all_kernels = set[str]().union(*self._defined.values())
        for host_object in selection.extracted:
            kernels = self._registered_by(host_object, all_kernels)
            if kernels or host_object.registration_symbols:
                self.by_object.append((host_object, kernels))

    def with_handles(self) -> set[str]:
        """Return the kernels that an extracted object registers."""
        return set[str]().union(*(kernels for _, kernels in self.by_object))

    def without_handles(self) -> set[str]:
        """Return the kernels that no extracted object registers, if we can be sure of that.

        That includes the kernels of the archive members that only the device link extracts, unless host LTO may yet
        extract such a member.
        """
        entries = (*self._selection.entries, *self._selection.self_registered)
        if not self._is_complete or any(not entry.is_paired or entry.device_name for entry in entries):
            return set()
        unextracted = {member.id for member in self._selection.unextracted}

        kernels: set[str] = set()
        for origin, names in self._defined.items():
            if origin not in unextracted or not self._link.inputs.has_lto:
                kernels |= names
        if self._link.inputs.has_lto:
            for member in self._selection.unextracted:
                kernels.difference_update(member.registered_kernels, (entry.name for entry in member.entries))
        return kernels - self.with_handles() - {entry.name for entry in entries}

    def _registered_by(self, host_object: HostObject, all_kernels: set[str]) -> set[str]:
        """Return the device names of the kernels that an object registers, or may register."""
        kernels = {entry.name for entry in host_object.entries if entry.is_kernel} if host_object.code else set()
        if not host_object.registration_symbols:
            return kernels
        if NVCC in host_object.producers:
            self._is_complete = False  # nvlink may yet bring in members that launch clang's kernels
            kernels |= _marked_kernels(code_linked_elsewhere(host_object))

        file = editable_file(reader_of(host_object.id.byte_range.view()))
        if file is not None:
            return kernels | _named_in(file, all_kernels, self._defined.get(host_object.id, set()))

        # Under host LTO we cannot see the registration, so it may have every kernel of the object's own device code.
        if not host_object.code:
            self._is_complete = False
            return kernels | (set() if NVCC in host_object.producers else all_kernels)
        return (
            kernels
            | self._defined.get(host_object.id, set())
            | all_kernels.intersection(host_object.registered_kernels)
        )


def _kernels_by_origin(selection: Selection, plans: list[Plan]) -> dict[ObjectId, set[str]]:
    """Map each file whose device code is linked to the kernels that this code defines.

    Plain files of device code and imported libraries are left out, because their kernels always stay.
    """
    hosts = {host_object.id: host_object for host_object in (*selection.extracted, *selection.unextracted)}
    kernels: dict[ObjectId, set[str]] = {}
    for plan in plans:
        for code in plan.symbols.linked:
            if code.library or code.is_plain:
                continue
            names = kernels.setdefault(code.origin, set())
            if code.runtime in (HIP, CUDA):
                names |= _marked_kernels([code])
            elif code.origin in hosts:  # OpenMP has an entry for each kernel
                names.update(entry.name for entry in hosts[code.origin].entries if entry.is_kernel)
    return kernels


def _marked_kernels(code: list[DeviceObject]) -> set[str]:
    """Return the functions that are marked as kernels in these device objects."""
    kernels: set[str] = set()
    for device_object in code:
        contents = read_contents(device_object.content.view(), device_object.target)
        if contents.marks_kernels:
            kernels.update(contents.kernels)
    return kernels


def _named_in(file: elf.ElfFile, kernels: set[str], own_kernels: set[str]) -> set[str]:
    """Return the kernels whose names are among an object's strings, as they are if the object registers them."""
    contents = []
    for section in file.sections:
        if section.flags & (elf_sections.SHF_ALLOC | elf_sections.SHF_EXECINSTR) == elf_sections.SHF_ALLOC:
            contents.append(file.content(section))
    data = b"\0".join(contents)

    named = kernels.intersection(map(decode, data.split(b"\0")))
    # A string may follow other data without a NUL between them.
    return named | {kernel for kernel in own_kernels - named if encode(kernel) + b"\0" in data}
