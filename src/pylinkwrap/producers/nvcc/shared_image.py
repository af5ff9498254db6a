"""Links the image of nvcc's objects for a module that shares device code, together with the imported code."""

from __future__ import annotations

import os

from pylinkwrap.device_link.host_platform import host_platform
from pylinkwrap.errors import InputError, ToolchainError, Undefined, Unsupported
from pylinkwrap.formats import fatbin, identify
from pylinkwrap.formats.binary import ByteRange, ObjectId
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.imported_code import ImportedFatBinary, SharedNvccCode
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.nvcc.architectures import can_serve, choose_architectures, has_device_code
from pylinkwrap.producers.nvcc.completion import Completer
from pylinkwrap.producers.nvcc.constructors import named_copy_of
from pylinkwrap.producers.nvcc.device_link import NvlinkResult
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink, is_part_of_a_package
from pylinkwrap.producers.nvcc.linking import NvlinkRequest, object_for_nvlink
from pylinkwrap.producers.nvcc.objects import FUNCTION_PREFIX, Relocatable, UnlinkedBinary, summarise_entries
from pylinkwrap.producers.nvcc.registration import shared_registration_for
from pylinkwrap.producers.nvcc.shared_code import with_weak_definitions
from pylinkwrap.runtimes.table import CUDA, RUNTIMES
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.digests import digest


class SharingCompleter(Completer):
    """Completes the device links of an output that exports or imports nvcc's code. All of it goes into one image."""

    def __init__(
        self,
        extracted: list[HostObject],
        unextracted: list[HostObject],
        dead_kernels: frozenset[str],
        shared: SharedNvccCode,
        link: Link,
    ) -> None:
        super().__init__(extracted, unextracted, dead_kernels, link)
        self._shared = shared
        self._preempted = dict(shared.preempted)
        self._exports = self._is_library and link.options.export_device_code
        self._undefined_symbol = ""

    def _has_to_join(self, link: EarlierLink) -> bool:
        """Tell whether an earlier link's objects go into the shared image.

        They do, unless that link is part of an installed package, or serves the objects of other shared libraries.
        """
        serves_a_library = any(map(self._is_in_library, link.served))
        return not serves_a_library and not is_part_of_a_package(link, self._inputs)

    def _objects_to_link(self, host_objects: list[HostObject]) -> list[Relocatable]:
        objects = [self._without_preempted(relocatable) for relocatable in self._linker.read(host_objects)]
        objects += map(self._imported, self._shared.fat_binaries)
        if objects and (self._exports or self._shared.fat_binaries):
            self._refuse_static_runtime()
        return objects

    def _without_preempted(self, relocatable: Relocatable) -> Relocatable:
        """Return one of the link's own objects with those definitions made weak that lose to a library's."""
        names = self._preempted.get(relocatable.host_object.id)
        if not names:
            return relocatable
        binaries = []
        for binary in relocatable.binaries:
            content = with_weak_definitions(binary.content, names, relocatable.label)
            binaries.append(UnlinkedBinary(binary.function, content, summarise_entries(content.view())))
        return relocatable._replace(binaries=tuple(binaries))

    def _imported(self, imported: ImportedFatBinary) -> Relocatable:
        """Write an imported fat binary into an object, so that it can be read and linked like the link's own."""
        content = imported.content
        if names := self._preempted.get(imported.origin):
            content = with_weak_definitions(content, names, imported.origin.label)
        name = f"imported_{digest(content)[:16]}"
        binary = UnlinkedBinary(f"{FUNCTION_PREFIX}_{name}", content, summarise_entries(content.view()))

        machine = host_platform(self._inputs, self._link.options.host_triple).machine
        written = object_for_nvlink(binary, {}, machine)
        path = self._link.runner.write(f"{name}.o", [written])
        object_id = ObjectId(path, 0, written.size, shown_as=imported.origin.label)
        host_object = HostObject(object_id, False, ("nvcc",), machine=machine, registration_symbols=(binary.function,))
        return Relocatable(host_object, (binary,), {}, is_library=True, is_imported=True)

    def _refuse_static_runtime(self) -> None:
        """Raise Unsupported if the output would get a CUDA runtime of its own, which no other module can use."""
        function = {RUNTIMES[CUDA].register_function}
        runtimes = (file for file in self._inputs.files if self._inputs.symbols.defined(function, [file]))
        first = next(runtimes, None)
        if first and first.file_type == identify.ARCHIVE:
            problem = f"{self._inputs.output} shares device code with other modules, so they all need one CUDA runtime"
            fix = f"Link with -lcudart in place of {os.path.basename(first.path)}; for nvcc, that is -cudart=shared"
            raise Unsupported(f"{problem}. {fix}")

    def _architectures_for(self, objects: list[Relocatable]) -> list[str]:
        """Return the architectures of the link's own objects, or else those that all imported code has.

        Raise InputError if imported code lacks one.
        """
        own = [relocatable for relocatable in objects if not relocatable.is_imported]
        imported = [relocatable for relocatable in objects if relocatable.is_imported and has_device_code(relocatable)]
        if not imported or any(map(has_device_code, own)):
            archs = choose_architectures(own or objects, self._extracted, self._link.options)
        else:
            archs = choose_architectures(imported, self._extracted, self._link.options)
            archs = [arch for arch in archs if all(can_serve(relocatable, arch) for relocatable in imported)] or archs

        for relocatable in imported:
            if lacking := [arch for arch in archs if not can_serve(relocatable, arch)]:
                listed = ", ".join(dict.fromkeys(entry.arch for entry in relocatable.entries))
                problem = f"{relocatable.label} has no device code for {lacking[0]}, only for {listed}"
                raise InputError(f"{problem}. Build it for that target too")
        return archs

    def _is_worth_linking(self, member: Relocatable, archs: list[str]) -> bool:
        """A static link would have each member once, so one that a library has is linked only if it is needed."""
        is_in_a_library = member.host_object.id in self._shared.members_in_libraries
        return not is_in_a_library and super()._is_worth_linking(member, archs)

    def _leave_unlinked(
        self, failure: Undefined | ToolchainError, request: NvlinkRequest, *, has_earlier_link: bool
    ) -> NvlinkResult | None:
        """Return a result without images if the program may define the undefined symbols, and otherwise raise."""
        passes_on_imports = all(relocatable.is_imported for relocatable in request.objects)
        if not isinstance(failure, Undefined) or not (self._exports or passes_on_imports):
            raise failure
        if self._inputs.symbols.defined(set(failure.symbols)):  # an input has it, but not for the device
            raise failure
        self._undefined_symbol = demangle(min(failure.symbols))
        return NvlinkResult(request._replace(objects=self._linker.last_objects, archs=[]), [])

    def _report(self, linked: NvlinkResult) -> None:
        if linked.outcomes:
            super()._report(linked)
        else:
            self._link.explanation.summarise(
                "no image: the device code has undefined symbols, so a program has to link it"
            )

    def _registration(self, linked: NvlinkResult, number: int, replaced: list[EarlierLink]) -> VendorLinkResult:
        if linked.request.name != "nvcc":  # it replaces a link that stays apart
            return super()._registration(linked, number, replaced)
        for relocatable in linked.own_objects:
            if relocatable.is_library:
                problem = f"{self._inputs.output} uses the device code of {relocatable.label}"
                raise Unsupported(f"{problem}, which that library does not export. Link it with --export-device-code")

        runtime_functions = self._linker.runtime_functions(linked)
        callers = self._callers(linked, runtime_functions, replaced)
        fat_binary = self._fat_binary_of(linked) if linked.outcomes else []
        registration = shared_registration_for(fat_binary, self._imported_ptx(linked), callers, self._link)
        return registration.merged(
            VendorLinkResult(
                objects=self._device_runtime_objects() if runtime_functions else (),
                shared_objects=tuple(relocatable.host_object for relocatable in linked.own_objects),
                undefined_symbol=self._undefined_symbol,
            )
        )

    def _imported_ptx(self, linked: NvlinkResult) -> list[ByteRange]:
        """Return the imported fat binaries with only their PTX, from which the driver can link for a newer GPU.

        Under `--no-ptx` they have no entries at all. The list is empty if no image was linked.
        """
        parts = []
        for relocatable in linked.request.objects if linked.outcomes else ():
            for binary in relocatable.binaries if relocatable.is_imported else ():
                (entries,) = fatbin.list_fatbins(binary.content.view())
                ptx = [position for position, entry in enumerate(entries) if entry.kind == fatbin.PTX]
                kept = () if self._link.options.no_ptx else ptx
                parts.append(ByteRange.of_bytes(fatbin.with_entries_of(binary.content.view(), kept)))
        return parts

    def _device_runtime_objects(self) -> tuple[str, ...]:
        """Return copies of libcudadevrt's objects whose constructors have names, unless that archive is an input."""
        (archive,) = self._linker.device_runtime
        if any(file.path == archive for file in self._inputs.files):
            return ()
        paths = []
        for number, (object_id, _) in enumerate(objects_in(archive)):
            if content := named_copy_of(object_id):
                paths.append(self._link.runner.write(f"device-runtime{number}.o", [ByteRange.of_bytes(content)]))
        return tuple(paths)
