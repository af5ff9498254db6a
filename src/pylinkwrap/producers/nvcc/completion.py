"""Decides which images the output needs for nvcc's objects, and what the host link gets for them.

Objects that no `nvcc -dlink` has linked go into one new image. An earlier link stays if it is current. Otherwise it is
replaced by an image of its own, or it joins the new image.
"""

from __future__ import annotations

import os
from contextlib import suppress

from pylinkwrap.errors import JobFailed, LaunchError, ToolchainError, Undefined
from pylinkwrap.formats import cubin, identify
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.host.arguments.line import EXECUTABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.link import Link, Restart
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.nvcc.architectures import (
    can_serve,
    choose_architectures,
    has_device_code,
    refuse_missing_architectures,
)
from pylinkwrap.producers.nvcc.device_link import DeviceLinker, NvlinkResult, functions_of
from pylinkwrap.producers.nvcc.earlier_links import (
    EarlierLink,
    can_be_done_again,
    earlier_links,
    lacks_objects,
    settings_of,
    superfluous_links,
)
from pylinkwrap.producers.nvcc.libraries import (
    device_link_libraries,
    explain_undefined_in_libraries,
    libraries_to_keep,
    libraries_with_objects,
)
from pylinkwrap.producers.nvcc.linking import NvlinkRequest
from pylinkwrap.producers.nvcc.objects import Relocatable, code_of, wrapper_for
from pylinkwrap.producers.nvcc.ptx_versions import warn_of_lowered_ptx_version
from pylinkwrap.producers.nvcc.registration import Caller, registration_for, stand_ins_for
from pylinkwrap.producers.nvcc.staleness import gives_the_same_images, may_stay_after, request_like
from pylinkwrap.runtimes.table import runtime_for
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.wording import first_few
from pylinkwrap.toolchain.cuda import installation_of


class Completer:
    """Completes the device links of one output.

    `extracted` holds nvcc's objects that the host link uses, and `unextracted` the archive members that it does not
    use.
    """

    def __init__(
        self,
        extracted: list[HostObject],
        unextracted: list[HostObject],
        dead_kernels: frozenset[str],
        link: Link,
    ) -> None:
        self._dead_kernels = dead_kernels
        self._inputs = link.inputs
        self._host_linker = link.linker
        self._link = with_cuda_of_the_runtime(link)
        self._is_library = link.command.output_kind == SHARED_LIBRARY

        self._extracted_ids = {host_object.id for host_object in extracted}
        libraries = libraries_with_objects(link.inputs)
        self._links = earlier_links(link.inputs, self._extracted_ids, libraries)
        # If we may have to do an earlier link again, the selection has left its objects their registration symbols.
        served = _functions_defined_by(self._links)
        self._extracted = _without_functions(extracted, served)
        self._unextracted = _without_functions(unextracted, served)
        self._linker = DeviceLinker(self._links, dead_kernels, self._link)
        self._imported_by_libraries: set[str] = set()
        for library in libraries:
            self._imported_by_libraries |= library.imported

    def complete(self, *, may_guess: bool) -> VendorLinkResult:
        """Link the device code that needs it, and return the additions to the host link.

        With `may_guess`, the result may be tentative: it also has the archive members that the program does not need.
        """
        unlinked = [host_object for host_object in self._extracted if host_object.registration_symbols]
        self._remove_overlapping_links()
        in_use = self._links_in_use()
        joining = []  # the links whose objects go into the new image
        replacements = []
        for number, link in enumerate(in_use, 1):
            if self._has_to_join(link) or self._is_broken(link, unlinked):
                joining.append(link)
                continue
            try:
                replacement = self._replacement_for(link, f"nvcc-link{number}")
            except Undefined:
                joining.append(link)  # after an edit, its objects may call new ones
                continue
            if replacement and unlinked and not link.host_object.id.archive:
                joining.append(link)  # it is the project's one link, and lacks the new objects
            elif replacement:
                replacements.append(replacement)

        new_image, is_tentative = self._new_image(unlinked, joining, may_guess=may_guess)
        results = [new_image] if new_image else []
        in_new_image = functions_of(new_image.request.objects) if new_image else set()
        for replacement in replacements:
            if in_new_image.isdisjoint(functions_of(replacement.request.objects)):
                results.append(replacement)

        for linked in results:
            self._report(linked)
        return self._host_additions(results, in_use, joining)._replace(is_tentative=is_tentative)

    def _remove_overlapping_links(self) -> None:
        """Raise Restart, with empty objects in the place of some earlier links, if an object is in several."""
        extracted = [link for link in self._links if link.host_object.id in self._extracted_ids]
        if superfluous := [link.host_object for link in superfluous_links(extracted)]:
            raise Restart(self._link.without_objects(superfluous), "objects from nvcc -dlink overlap")

    def _links_in_use(self) -> list[EarlierLink]:
        """Return the earlier links that the host link extracts, and those in archives that one of its objects needs."""
        in_use = [link for link in self._links if link.host_object.id in self._extracted_ids]
        if len(in_use) == len(self._links):
            return in_use

        defined = _functions_defined_by(in_use)
        for library in device_link_libraries(self._inputs):
            defined |= library.linked_for_others

        for link in self._links:
            is_needed = any(
                host_object.id in self._extracted_ids or self._is_in_library(host_object) for host_object in link.served
            )
            if is_needed and defined.isdisjoint(link.defines):
                in_use.append(link)
                defined.update(link.defines)
        return in_use

    def _is_in_library(self, host_object: HostObject) -> bool:
        """Tell whether the relocatable code belongs to a shared library, and not to an object or an archive."""
        return host_object.id.path in self._inputs.rdc_libraries

    def _has_to_join(self, link: EarlierLink) -> bool:
        """Tell whether an earlier link's objects belong in the new image, although that link may be current."""
        return False

    def _is_broken(self, link: EarlierLink, unlinked: list[HostObject]) -> bool:
        """Tell whether the host link would fail with this earlier link, whatever its images hold."""
        if link.host_object.id not in self._extracted_ids:
            # A library with its own copy of an object would keep the link's member from being extracted.
            libraries = [file for file in self._inputs.files if file.file_type == identify.SHARED]
            if self._inputs.symbols.defined(set(link.defines), libraries):
                return True
        return lacks_objects(link, unlinked, self._inputs)

    def _replacement_for(self, link: EarlierLink, name: str) -> NvlinkResult | None:
        """Link the objects of an earlier link again. Return None if the earlier link stays."""
        request = request_like(link, name, self._linker)
        if request is None:
            return None

        # A dry run has no images to compare, so it shows the commands that link the objects again.
        has_other_options = self._has_other_options(link)
        if not has_other_options and gives_the_same_images(request, link, self._linker):
            return None

        try:
            isolated_linker = DeviceLinker([], self._dead_kernels, self._link)
            return isolated_linker.link_with_callees(self._with_usable_archs(request), [], may_link_less=True)
        except (JobFailed, ToolchainError) as failure:
            if may_stay_after(failure, link, request):
                if has_other_options:
                    problem = (
                        f"the options cannot apply to {link.host_object.label}, since linking its objects again failed"
                    )
                    self._link.diagnostics.warn(f"{problem}: {failure.message}")
                return None
            if not isinstance(failure, Undefined):
                failure.message += f"\nnote: {link.host_object.label} is out of date. Run nvcc -dlink again"
            raise

    def _has_other_options(self, link: EarlierLink) -> bool:
        """Tell whether our options ask for another image than an earlier link has, even if that link is current."""
        options = self._link.options
        if not can_be_done_again(link, self._inputs):
            return False
        chosen = {arch for arch in options.device_archs if arch.startswith("sm_")}
        if chosen and not options.offload_archs and not chosen.issuperset(link.archs()):
            return True
        return bool(self._dead_kernels) or (options.changes_nvlinks_image and bool(options.device_linker))

    def _with_usable_archs(self, request: NvlinkRequest) -> NvlinkRequest:
        """Keep an earlier link's architectures, unless an option names others or the objects are now for others."""
        with_code = list(filter(has_device_code, request.objects))
        archs = []
        for arch in request.archs:
            if any(can_serve(relocatable, arch) for relocatable in with_code or request.objects):
                archs.append(arch)

        all_objects_fit = all(_serves_any(relocatable, request.archs) for relocatable in with_code)
        if self._link.options.device_archs or not all_objects_fit or not archs:
            archs = choose_architectures(request.objects, self._extracted, self._link.options)
        return request._replace(archs=archs)

    def _new_image(
        self, unlinked: list[HostObject], joining: list[EarlierLink], *, may_guess: bool
    ) -> tuple[NvlinkResult | None, bool]:
        """Link the objects that no current link serves. Also tell whether unused archive members were linked."""
        host_objects = {host_object.id: host_object for host_object in unlinked}
        for link in joining:
            for host_object in link.served:
                host_objects.setdefault(host_object.id, host_object)
        needed = self._objects_to_link(list(host_objects.values()))
        if not needed:
            return None, False

        _refuse_wrapping(needed, self._inputs)
        request = self._linker.request_for(needed, self._architectures_for(needed))
        refuse_missing_architectures(needed, self._link.options)
        if joining:
            settings = settings_of(joining[0])
            request = request._replace(options=settings.options, uses_ir=settings.uses_ir)

        # nvcc links every member that has device code, and one may replace a weak definition or run by itself.
        members = self._unextracted_members(needed)
        usable = [member for member in members if self._is_worth_linking(member, request.archs)]
        try:
            if usable and may_guess:
                with suppress(JobFailed):
                    with_all = request._replace(objects=needed + usable)
                    return self._linker.link_with_callees(with_all, members, may_link_less=False), True
            return self._linker.link_with_callees(request, members, may_link_less=True), False
        except (Undefined, ToolchainError) as failure:
            if isinstance(failure, Undefined):
                explain_undefined_in_libraries(failure, self._inputs)
            if not self._is_library or self._inputs.command.refuses_undefined:
                raise
            return self._leave_unlinked(failure, request, has_earlier_link=bool(joining)), False

    def _objects_to_link(self, host_objects: list[HostObject]) -> list[Relocatable]:
        """Return what the new image has to have, given the link's own objects for it."""
        return self._linker.read(host_objects)

    def _architectures_for(self, objects: list[Relocatable]) -> list[str]:
        """Return the architectures of the new image."""
        return choose_architectures(objects, self._extracted, self._link.options)

    def _is_worth_linking(self, member: Relocatable, archs: list[str]) -> bool:
        """Tell whether an archive member that nothing needs should be in the new image, as it would be under nvcc."""
        return _serves_any(member, archs)

    def _leave_unlinked(
        self, failure: Undefined | ToolchainError, request: NvlinkRequest, *, has_earlier_link: bool
    ) -> NvlinkResult | None:
        """Let a library go without an image, or raise the failure.

        The library keeps its undefined registration functions, for a later device link to define.
        """
        if has_earlier_link:
            raise failure
        problem = f"the device code of {self._inputs.output} is left for a later nvcc -dlink"
        if isinstance(failure, ToolchainError):
            self._link.diagnostics.warn(f"{problem}: {failure.message}")
        elif self._link.options.explain:
            self._link.explanation.summarise(f"{problem}, because {describe(failure.symbols[0])} is undefined")
        return None

    def _unextracted_members(self, needed: list[Relocatable]) -> list[Relocatable]:
        """Return the archive members that the host link does not extract, with only the first copy of each."""
        known = functions_of(needed)
        members = []
        for host_object in self._unextracted:
            if host_object.registration_symbols and known.isdisjoint(host_object.registration_symbols):
                members.append(host_object)
                known.update(host_object.registration_symbols)
        return self._linker.read(members)

    def _report(self, linked: NvlinkResult) -> None:
        """Pass on nvlink's messages, and describe the device link for --explain."""
        diagnostics = self._link.diagnostics
        request = linked.request
        if request.name == "nvcc":  # about an earlier link's objects, `nvcc -dlink` has said the same
            diagnostics.write(linked.messages())
            warn_of_lowered_ptx_version(linked, self._link)
        if linked.warning:
            diagnostics.warn(linked.warning)
        if self._link.options.explain:
            is_cached = all(outcome.cached for outcome in linked.outcomes)
            how = "cache hit" if is_cached else "linked by nvcc's nvlink"
            labels = [relocatable.label for relocatable in request.objects]
            archs = ", ".join(request.archs)
            if request.lto:
                how += ", with LTO"
            self._link.explanation.summarise(f"device code of {first_few(labels, 6)} for {archs}: {how}")

    def _host_additions(
        self, results: list[NvlinkResult], in_use: list[EarlierLink], joining: list[EarlierLink]
    ) -> VendorLinkResult:
        """Return what registers the new images, removes the links that they replace, and keeps the other links."""
        linked_again: set[str] = set()
        for linked in results:
            linked_again |= functions_of(linked.request.objects)
        replaced = [link for link in self._links if link in joining or linked_again.intersection(link.defines)]
        kept = [link for link in in_use if link not in replaced]

        dropped_paths = tuple(link.host_object.id.path for link in replaced if self._can_drop(link))
        additions = VendorLinkResult(dropped=dropped_paths, needed=tuple(libraries_to_keep(self._inputs)))
        for number, linked in enumerate(results):
            additions = additions.merged(self._registration(linked, number, replaced))
        additions = additions.merged(self._route_to_kept_links(kept, len(results)))
        return additions.merged(self._define_lost_wrappers(replaced))

    def _can_drop(self, link: EarlierLink) -> bool:
        """Tell whether the link is a word of the command line, and not an archive member or an input of a script."""
        is_alone = not link.host_object.id.archive and not link.is_merged
        return is_alone and not link.host_object.lazy and link.host_object.id.path in self._inputs.command.words

    def _still_in_output(self, replaced: list[EarlierLink]) -> list[EarlierLink]:
        """Return the replaced links that the host link uses all the same."""
        return [link for link in replaced if (link.is_merged or not link.host_object.lazy) and not self._can_drop(link)]

    def _registration(self, linked: NvlinkResult, number: int, replaced: list[EarlierLink]) -> VendorLinkResult:
        """Return the objects and options that register one of our images. `number` tells it from the others."""
        runtime_functions = self._linker.runtime_functions(linked)
        callers = self._callers(linked, runtime_functions, replaced)

        options = self._export_options([caller.function for caller in callers if caller.is_in_another_module])
        if runtime_functions:
            options += self._linker.device_runtime
        registration = registration_for(self._fat_binary_of(linked), callers, number, self._link)
        return registration.merged(VendorLinkResult(options=tuple(options)))

    def _fat_binary_of(self, linked: NvlinkResult) -> list[ByteRange]:
        """Return the fat binary with a device link's images, which are stripped if the host link strips."""
        images = linked.images()
        if self._inputs.command.strips:
            images = [image._replace(content=cubin.stripped(image.content)) for image in images]
        return runtime_for("cuda").fat_binary(images, self._link) or []

    def _callers(self, linked: NvlinkResult, runtime_functions: list[str], replaced: list[EarlierLink]) -> list[Caller]:
        """Describe, for each registration function of an image, the object that calls it."""
        still_in_output = self._still_in_output(replaced)
        defined_twice = _functions_defined_by(still_in_output)
        # A library that had its own device link did not import these functions, and must not begin to: the link of a
        # program would then reject a device link for only some of them. Also, under --wrap, lld would extract an
        # archive member that defines them.
        had_own_link = _functions_defined_by(replaced)
        can_import = self._is_library and self._host_linker.keeps_wrapped_references_weak

        in_image = _by_function([relocatable.host_object for relocatable in linked.own_objects])
        in_host_link: dict[str, HostObject] = {}
        for link in replaced:
            in_host_link |= _by_function(link.served)
        in_host_link |= _by_function(self._extracted)

        callers = []
        for name in [*in_image, *runtime_functions]:
            host_object = in_image.get(name) or in_host_link.get(name)
            caller = Caller(name, is_defined_twice=name in defined_twice)
            if host_object and any(host_object.id == link.host_object.id for link in still_in_output):
                caller = caller._replace(is_beside_its_definition=True)
            elif host_object and self._is_in_library(host_object):
                caller = caller._replace(is_in_another_module=True)
            elif host_object and host_object.id in self._extracted_ids:
                caller = caller._replace(can_import=can_import and name not in had_own_link)
            else:
                caller = caller._replace(is_extra=name not in in_host_link, is_private=name in runtime_functions)
            callers.append(caller)
        return callers

    def _route_to_kept_links(self, kept: list[EarlierLink], number: int) -> VendorLinkResult:
        """Make sure that the objects of each earlier link call that link, in whichever module they are."""
        options = []
        callers = []
        for link in kept:
            for host_object in link.served:
                functions = [name for name in host_object.registration_symbols if name in link.defines]
                if self._is_in_library(host_object):
                    options += self._export_options(functions)
                elif self._is_library and not host_object.is_bitcode and host_object.id != link.host_object.id:
                    # Another module may export these functions too.
                    callers += [Caller(name, is_defined_twice=True) for name in functions]
            if link.host_object.id not in self._extracted_ids:  # nothing may ask for it in time, or only a weak import
                options.append(f"--undefined={link.defines[0]}")

        additions = VendorLinkResult(options=tuple(options), runtimes=("cuda",) if options else ())
        if not callers:
            return additions
        return additions.merged(registration_for(None, callers, number, self._link))

    def _export_options(self, functions: list[str]) -> list[str]:
        """Return the options that export functions from a program. A library's import has the same effect."""
        if self._inputs.command.output_kind != EXECUTABLE:
            return []
        return [f"--export-dynamic-symbol={name}" for name in functions if name not in self._imported_by_libraries]

    def _define_lost_wrappers(self, replaced: list[EarlierLink]) -> VendorLinkResult:
        """Define the wrappers of objects that are gone, for a replaced link that stays in the output."""
        wrappers: set[str] = set()
        for link in self._still_in_output(replaced):
            wrappers.update(map(wrapper_for, link.missing()))
        return stand_ins_for(sorted(wrappers - self._inputs.symbols.defined(wrappers)), self._link)


def _functions_defined_by(links: list[EarlierLink]) -> set[str]:
    functions: set[str] = set()
    for link in links:
        functions.update(link.defines)
    return functions


def _without_functions(host_objects: list[HostObject], functions: set[str]) -> list[HostObject]:
    """Return the objects, of which those that call one of these registration functions no longer ask for a link."""
    result = []
    for host_object in host_objects:
        is_served = not functions.isdisjoint(host_object.registration_symbols)
        result.append(host_object._replace(registration_symbols=()) if is_served else host_object)
    return result


def _by_function(host_objects: list[HostObject] | tuple[HostObject, ...]) -> dict[str, HostObject]:
    """Map each registration function to the last of these objects that calls it."""
    callers: dict[str, HostObject] = {}
    for host_object in host_objects:
        callers |= dict.fromkeys(host_object.registration_symbols, host_object)
    return callers


def _serves_any(relocatable: Relocatable, archs: list[str]) -> bool:
    """Tell whether the object has code that can be linked for one of these architectures."""
    return any(can_serve(relocatable, arch) for arch in archs)


def with_cuda_of_the_runtime(link: Link) -> Link:
    """Prefer the installation whose runtime the command line names, because it has most likely compiled the objects."""
    if link.options.cuda_path or link.toolchain.cuda_path:
        return link
    for file in link.inputs.files:
        if os.path.basename(file.path).startswith("libcudart") and (root := installation_of(file.path)):
            return link._replace(options=link.options._replace(cuda_path=root))
    return link


def _refuse_wrapping(objects: list[Relocatable], inputs: Inputs) -> None:
    """Raise an error if device code defines the wrapper of a function that --wrap names."""
    wrappers = {"__wrap_" + name for name in inputs.command.wrapped}
    if not wrappers:
        return
    for relocatable in objects:
        defined: set[str] = set()
        for device_object in code_of(relocatable.host_object):
            defined.update(symbol.name for symbol in device_object.symbols() if symbol.defined)
        if name := min(wrappers & defined, default=None):
            raise LaunchError(
                f"--wrap={name.removeprefix('__wrap_')} does not apply to the device code of {relocatable.label},"
                f" because nvlink has no such option. Call {name} there by its own name, or define it for the host only"
            )
