"""Links one image from nvcc's objects: finds the other objects that they need, and runs nvlink."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import ToolchainError, Undefined
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.host.inputs.index import reader_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.model.image import OPAQUE, Image
from pylinkwrap.model.link import Link
from pylinkwrap.producers.nvcc.architectures import (
    can_serve,
    raised_to_fit,
    with_specific_variants,
    without_unlinkable_variants,
)
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink
from pylinkwrap.producers.nvcc.linking import LTO_FIX, NvlinkRequest, lacking_lto, link_each_architecture
from pylinkwrap.producers.nvcc.objects import (
    DEVICE_RUNTIME,
    FUNCTION_PREFIX,
    Relocatable,
    device_symbols_of,
    read_relocatable,
    undefined_registration_functions,
)
from pylinkwrap.producers.nvcc.unused_kernels import kept_kernels, lacks_a_wanted_kernel, may_drop_kernels
from pylinkwrap.record import Record
from pylinkwrap.toolchain.cuda import cuda_library_folders, folder_for_lto

_PARTIAL_LTO_NOTE = "so doing partial LTO"
_RUNTIME_SOURCE = "_cuda_device_runtime_"  # in the id of its object


class NvlinkResult(Record):
    """The result of a device link, with an outcome for each architecture of the request."""

    request: NvlinkRequest
    outcomes: list[Outcome]
    warning: str | None = None  # It says why the result is less than was asked for.

    @property
    def own_objects(self) -> list[Relocatable]:
        """Return the linked objects that were not imported from a shared library."""
        return [relocatable for relocatable in self.request.objects if not relocatable.is_imported]

    def images(self) -> list[Image]:
        """Return the linked cubin of each architecture as an image, without reading its symbols."""
        images = []
        for arch, outcome in zip(self.request.archs, self.outcomes, strict=True):
            name = f"{self.request.name}-{arch}.cubin"
            images.append(Image(parse_target(TRIPLE, arch), ("cuda",), outcome.content, OPAQUE, file_name=name))
        return images

    def messages(self) -> str:
        """Return what nvlink printed, without repeats.

        Its note on each object without -dlto is left out, because it was we who asked for LTO.
        """
        printed = "".join(dict.fromkeys(outcome.printed for outcome in self.outcomes))
        return "".join(line for line in printed.splitlines(keepends=True) if _PARTIAL_LTO_NOTE not in line)


class DeviceLinker:
    """Runs nvlink for one output, whose earlier links are `links`. --gc-kernels has removed the `dead_kernels`."""

    def __init__(self, links: list[EarlierLink], dead_kernels: frozenset[str], link: Link) -> None:
        self._links = links
        self._dead_kernels = dead_kernels
        self._link = link
        self.last_objects: list[Relocatable] = []  # those that nvlink was last given, even if it failed

        # An object from `nvcc -dlink` launches no kernel, so it has no say in which kernels stay.
        link_paths = set()
        for earlier in links:
            if not earlier.host_object.id.archive and not earlier.is_merged:
                link_paths.add(earlier.host_object.id.path)
        self.inputs = link.inputs._replace(files=[file for file in link.inputs.files if file.path not in link_paths])

        folders = cuda_library_folders(link.toolchain, link.options.cuda_path)
        paths = [file.path for file in link.inputs.files if os.path.basename(file.path) == DEVICE_RUNTIME]
        paths += [os.path.join(folder, DEVICE_RUNTIME) for folder in folders]
        self.device_runtime = tuple(filter(os.path.isfile, paths))[:1]

    def read(self, host_objects: list[HostObject] | tuple[HostObject, ...]) -> list[Relocatable]:
        """Read the objects for nvlink, except the device runtime's, which nvlink takes from its archive if needed."""
        objects = []
        for host_object in host_objects:
            if host_object.id.path in self.inputs.rdc_libraries:
                functions = tuple(name for name in host_object.registration_symbols if _RUNTIME_SOURCE not in name)
                if functions:
                    objects.append(read_relocatable(host_object._replace(registration_symbols=functions)))
            elif host_object.registration_symbols and os.path.basename(host_object.id.archive) != DEVICE_RUNTIME:
                objects.append(read_relocatable(host_object))
        return objects

    def request_for(self, objects: list[Relocatable], archs: list[str]) -> NvlinkRequest:
        """Return the request to link these objects with nvlink's default options."""
        return NvlinkRequest(objects, archs, self.device_runtime, (), self._must_keep_all_kernels(objects))

    def _must_keep_all_kernels(self, objects: list[Relocatable]) -> bool:
        """Tell whether code that nvlink does not see may launch kernels, as any code in a shared library may."""
        return any(relocatable.is_library for relocatable in objects) or not may_drop_kernels(objects, self.inputs)

    def link_with_callees(
        self, request: NvlinkRequest, members: list[Relocatable], *, may_link_less: bool
    ) -> NvlinkResult:
        """Link the request's objects, together with the archive `members` and the earlier links that they call into.

        An object's code goes into one image only, so to use the code of an earlier link we do all of that link again.
        With `may_link_less`, a symbol that stays undefined may cost an architecture or an unused kernel.
        """
        objects = request.objects
        while True:
            objects = self._with_earlier_links(objects, functions_of(objects))
            archs = with_specific_variants(request.archs, objects, self._link.options)
            keeps_all_kernels = self._must_keep_all_kernels(objects)
            attempt = request._replace(objects=objects, archs=archs, keeps_all_kernels=keeps_all_kernels)
            try:
                linked = self.link(attempt)
            except Undefined as failure:
                extended = self._with_definers(objects, set(failure.symbols), members)
                if len(extended) == len(objects):
                    if not may_link_less:
                        raise
                    return self._link_less(failure, attempt, members)
            else:
                extended = self._with_earlier_links(objects, set(self.runtime_functions(linked)))
                if len(extended) == len(objects):
                    return linked
            objects = extended

    def _with_earlier_links(self, objects: list[Relocatable], functions: set[str]) -> list[Relocatable]:
        """Add all objects of the earlier links that define any of these registration functions."""
        objects = list(objects)
        for earlier in self._links:
            if functions.isdisjoint(earlier.defines):
                continue
            known = functions_of(objects)
            for host_object in earlier.served:
                if known.isdisjoint(host_object.registration_symbols):
                    objects += self.read([host_object])
        return objects

    def _with_definers(
        self, objects: list[Relocatable], undefined: set[str], members: list[Relocatable]
    ) -> list[Relocatable]:
        """Add the archive members and the objects of earlier links that define these device symbols."""
        candidates = [member.host_object for member in members]
        for earlier in self._links:
            candidates += earlier.served

        objects = list(objects)
        known = functions_of(objects)
        for host_object in candidates:
            if not undefined:
                break
            if known.intersection(host_object.registration_symbols):
                continue
            if defined := undefined & device_symbols_of(host_object):
                objects += self.read([host_object])
                undefined = undefined - defined
        return objects

    def _link_less(self, failure: Undefined, request: NvlinkRequest, members: list[Relocatable]) -> NvlinkResult:
        """Try to link less. The undefined function may exist for other architectures, or be in an unused kernel."""
        archs = without_unlinkable_variants(request.archs, request.objects)
        if archs != request.archs:
            return self.link_with_callees(request._replace(archs=archs), members, may_link_less=True)

        if problem := _describe_missing_code(request):
            if archs := raised_to_fit(request.archs, request.objects):
                linked = self.link_with_callees(request._replace(archs=archs), members, may_link_less=True)
                return linked._replace(warning=f"{problem}, so the device code is linked only for {', '.join(archs)}")
            failure.add_explanation(f"{problem}. Compile it for that too, or choose the GPUs with --device-arch=")
        if not request.keeps_all_kernels or any(relocatable.is_imported for relocatable in request.objects):
            raise failure  # for imported code, nvlink cannot tell which kernels are unused

        linked = self.link(request._replace(keeps_all_kernels=False))
        images = [(image.target, image.content) for image in linked.images()]
        if lacks_a_wanted_kernel(images, request.objects, self.inputs):
            raise failure
        return linked

    def link(self, request: NvlinkRequest) -> NvlinkResult:
        """Run nvlink on exactly the request's objects, with LTO if they have NVIDIA's IR."""
        link = self._link
        self.last_objects = request.objects
        if not request.is_replay:
            request = request._replace(kept=kept_kernels(request, self._dead_kernels))
        with_ir = [relocatable for relocatable in request.objects if relocatable.archs(fatbin.LTO_IR)]
        can_do_without = all(relocatable.archs(fatbin.CUBIN, fatbin.PTX) for relocatable in with_ir)
        if not with_ir or (can_do_without and not request.uses_ir):
            return NvlinkResult(request, link_each_architecture(request, link))

        if lto := folder_for_lto(link.runner, link.toolchain, link.options.cuda_path):
            request = request._replace(lto=lto)
            return NvlinkResult(request, link_each_architecture(request, link))

        problem = lacking_lto(with_ir[0].label)
        if not can_do_without:
            raise ToolchainError(f"{problem}. {LTO_FIX}")
        warning = f"{problem}, so there is no LTO. {LTO_FIX}"
        return NvlinkResult(request, link_each_architecture(request, link), warning)

    def runtime_functions(self, linked: NvlinkResult) -> list[str]:
        """Return the registration functions of the device runtime, if an image has its code.

        The runtime's static symbols contain its id.
        """
        if not self.device_runtime:
            return []
        path = self.device_runtime[0]

        def read() -> list[str]:
            functions: list[str] = []
            for _, view in objects_in(path):
                if reader := reader_of(view):
                    functions += undefined_registration_functions(reader)
            return functions

        used = []
        for name in self._link.cache.memo_of_file("awaited functions", path, read):
            module_id = encode(name.removeprefix(FUNCTION_PREFIX))
            if any(contains(outcome.content.view(), module_id) for outcome in linked.outcomes):
                used.append(name)
        return used


def functions_of(objects: list[Relocatable]) -> set[str]:
    """Return the registration functions that the objects call."""
    functions: set[str] = set()
    for relocatable in objects:
        functions.update(relocatable.host_object.registration_symbols)
    return functions


def _describe_missing_code(request: NvlinkRequest) -> str | None:
    """Name the first object that has no code for one of the request's architectures, if there is one."""
    for relocatable in request.objects:
        for arch in request.archs:
            if not can_serve(relocatable, arch):
                return f"{relocatable.label} has no code for {arch}"
    return None
