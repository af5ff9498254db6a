"""Decides which images the output needs for nvcc's objects, and what the host link gets for them.

Objects that no `nvcc -dlink` has linked go into one new image. An earlier link stays if it is current. Otherwise it is
replaced by an image of its own, or it joins the new image.
"""

from __future__ import annotations

import os
from contextlib import suppress

from pylinkwrap.errors import JobFailed, LaunchError, ToolchainError, Undefined
from pylinkwrap.formats import cubin, identify
from pylinkwrap.host.arguments.line import EXECUTABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import VendorLinkResult
from pylinkwrap.producers.nvcc.architectures import can_serve, choose_architectures, has_device_code, refuse_lacking
from pylinkwrap.producers.nvcc.device_link import DeviceLinker, Linked, functions_of
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink, earlier_links, lacks_objects, settings_of
from pylinkwrap.producers.nvcc.libraries import device_link_libraries, libraries_to_keep, libraries_with_objects
from pylinkwrap.producers.nvcc.linking import NvlinkRequest
from pylinkwrap.producers.nvcc.objects import Relocatable, code_of, wrapper_for
from pylinkwrap.producers.nvcc.registration import Caller, registration_for, stand_ins_for
from pylinkwrap.producers.nvcc.staleness import gives_the_same_images, may_stay_after, request_like
from pylinkwrap.runtimes.table import runtime_for
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.toolchain.cuda import installation_of


class Completer:
    """Completes the device links of one output. The host link uses the `taken` objects, and not the `left` ones."""

    def __init__(
        self,
        taken: list[HostObject],
        left: list[HostObject],
        dead: frozenset[str],
        link: Link,
    ) -> None:
        self._taken = taken
        self._left = left
        self._dead = dead
        self._inputs = link.inputs
        self._host_linker = link.linker
        self._link = _with_the_lines_cuda(link)
        self._is_library = link.command.output_kind == SHARED_LIBRARY

        self._taken_places = {host_object.id for host_object in taken}
        libraries = libraries_with_objects(link.inputs)
        self._links = earlier_links(link.inputs, self._taken_places, libraries)
        self._linker = DeviceLinker(self._links, dead, self._link)
        self._imported_by_libraries = {name for library in libraries for name in library.imported}

    def completion(self, *, may_guess: bool) -> VendorLinkResult:
        """Link the device code that needs it, and return the additions to the host link."""
        unlinked = [host_object for host_object in self._taken if host_object.registration_symbols]
        in_use = self._links_in_use()
        joining = []  # the links whose objects go into the new image
        replacements = []
        for number, link in enumerate(in_use, 1):
            if self._is_broken(link, unlinked):
                joining.append(link)
                continue
            try:
                replacement = self._replacement_for(link, f"nvcc-link{number}")
            except Undefined:
                joining.append(link)  # after an edit, its objects may call new ones
                continue
            if replacement and unlinked and not link.host.id.archive:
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
        return self._for_the_host(results, in_use, joining)._replace(is_tentative=is_tentative)

    def _links_in_use(self) -> list[EarlierLink]:
        """Return the earlier links that the host link takes, and those in archives that an object is waiting for."""
        in_use = [link for link in self._links if link.host.id in self._taken_places]
        defined = {name for link in in_use for name in link.defines}
        if len(in_use) == len(self._links):
            return in_use
        for library in device_link_libraries(self._inputs):
            defined |= library.linked_for_others

        for link in self._links:
            is_awaited = any(
                host_object.id in self._taken_places or self._is_in_library(host_object) for host_object in link.served
            )
            if is_awaited and defined.isdisjoint(link.defines):
                in_use.append(link)
                defined.update(link.defines)
        return in_use

    def _is_in_library(self, host_object: HostObject) -> bool:
        return host_object.id.path in self._inputs.rdc_libraries

    def _is_broken(self, link: EarlierLink, unlinked: list[HostObject]) -> bool:
        """Tell whether the host link would fail with this earlier link, whatever its images hold."""
        if link.host.id not in self._taken_places:
            # A library with its own copy of an object would keep the link's member from being extracted.
            libraries = [file for file in self._inputs.files if file.file_type == identify.SHARED]
            if self._inputs.symbols.defined(set(link.defines), libraries):
                return True
        return lacks_objects(link, unlinked, self._inputs)

    def _replacement_for(self, link: EarlierLink, name: str) -> Linked | None:
        """Link the objects of an earlier link again. Return None if the earlier link stays."""
        request = request_like(link, name, self._linker)
        if request is None:
            return None

        # A dry run has no images to compare, so it shows the commands that link the objects again.
        if gives_the_same_images(request, link, self._linker):
            return None

        try:
            alone = DeviceLinker([], self._dead, self._link)
            return alone.link_with_callees(self._with_usable_archs(request), [], is_lenient=True)
        except (JobFailed, ToolchainError) as failure:
            if may_stay_after(failure, link, request):
                return None
            if not isinstance(failure, Undefined):
                failure.message += f"\nnote: {link.host.label} is out of date. Run nvcc -dlink again"
            raise

    def _with_usable_archs(self, request: NvlinkRequest) -> NvlinkRequest:
        """Keep an earlier link's architectures, unless an option names others or the objects are now for others."""
        options = self._link.options
        with_code = [each for each in request.objects if has_device_code(each)]
        fits = all(any(can_serve(each, arch) for arch in request.archs) for each in with_code)
        archs = [arch for arch in request.archs if any(can_serve(each, arch) for each in with_code or request.objects)]
        if options.device_archs or not fits or not archs:
            archs = choose_architectures(request.objects, self._taken, options)
        return request._replace(archs=archs)

    def _new_image(
        self, unlinked: list[HostObject], joining: list[EarlierLink], *, may_guess: bool
    ) -> tuple[Linked | None, bool]:
        """Link the objects that no current link serves. Also tell whether unused archive members were linked."""
        hosts = {host_object.id: host_object for host_object in unlinked}
        for link in joining:
            hosts.update({host_object.id: host_object for host_object in link.served if host_object.id not in hosts})
        needed = self._linker.read(list(hosts.values()))
        if not needed:
            return None, False

        options = self._link.options
        _refuse_wrapping(needed, self._inputs)
        request = self._linker.request_for(needed, choose_architectures(needed, self._taken, options))
        refuse_lacking(needed, options)
        if joining:
            settings = settings_of(joining[0])
            request = request._replace(options=settings.options, uses_ir=settings.uses_ir)

        # nvcc links every member that has device code, and one may replace a weak definition or run by itself.
        members = self._members_beside(needed)
        usable = [member for member in members if any(can_serve(member, arch) for arch in request.archs)]
        try:
            if usable and may_guess:
                with suppress(JobFailed):
                    with_all = request._replace(objects=needed + usable)
                    return self._linker.link_with_callees(with_all, members, is_lenient=False), True
            return self._linker.link_with_callees(request, members, is_lenient=True), False
        except (Undefined, ToolchainError) as failure:
            if not self._is_library or joining or self._inputs.command.refuses_undefined:
                raise
            # The library keeps its undefined registration functions, for a later device link to define.
            self._report_unlinked(failure)
            return None, False

    def _members_beside(self, needed: list[Relocatable]) -> list[Relocatable]:
        """Return the archive members that the host link does not take, with only the first copy of each."""
        known = functions_of(needed)
        members = []
        for host_object in self._left:
            if host_object.registration_symbols and known.isdisjoint(host_object.registration_symbols):
                members.append(host_object)
                known.update(host_object.registration_symbols)
        return self._linker.read(members)

    def _report_unlinked(self, failure: Undefined | ToolchainError) -> None:
        problem = f"the device code of {self._inputs.output} is left for a later nvcc -dlink"
        if isinstance(failure, ToolchainError):
            self._link.diagnostics.warn(f"{problem}: {failure.message}")
        elif self._link.options.explain:
            self._link.diagnostics.tell(f"{problem}, because {describe(failure.symbols[0])} is undefined")

    def _report(self, linked: Linked) -> None:
        diagnostics = self._link.diagnostics
        request = linked.request
        if request.name == "nvcc":  # about an earlier link's objects, `nvcc -dlink` has said the same
            diagnostics.write(linked.messages())
        if linked.remark:
            diagnostics.warn(linked.remark)
        if self._link.options.explain:
            how = "cache hit" if all(outcome.cached for outcome in linked.outcomes) else "linked by nvcc's nvlink"
            labels = ", ".join(each.label for each in request.objects)
            archs = ", ".join(request.archs)
            diagnostics.tell(f"device code of {labels} for {archs}: {how}{', with LTO' if request.lto else ''}")

    def _for_the_host(
        self, results: list[Linked], in_use: list[EarlierLink], joining: list[EarlierLink]
    ) -> VendorLinkResult:
        """Return what registers the new images, removes the links that they replace, and keeps the other links."""
        linked_again = {name for linked in results for name in functions_of(linked.request.objects)}
        replaced = [link for link in self._links if link in joining or linked_again.intersection(link.defines)]
        dropped = [link for link in replaced if self._can_drop(link)]
        completion = VendorLinkResult(
            dropped=tuple(link.host.id.path for link in dropped), needed=tuple(libraries_to_keep(self._inputs))
        )

        for number, linked in enumerate(results):
            completion = completion.merged(self._registration(linked, number, replaced))

        kept = [link for link in in_use if link not in replaced]
        return completion.merged(self._for_kept_links(kept, len(results))).merged(self._for_lost_objects(replaced))

    def _can_drop(self, link: EarlierLink) -> bool:
        """Tell whether the link is a word of the command line, and not an archive member or an input of a script."""
        is_alone = not link.host.id.archive and not link.is_merged
        return is_alone and not link.host.lazy and link.host.id.path in self._inputs.command.words

    def _staying(self, replaced: list[EarlierLink]) -> list[EarlierLink]:
        """Return the replaced links that the host link takes all the same."""
        return [link for link in replaced if (link.is_merged or not link.host.lazy) and not self._can_drop(link)]

    def _registration(self, linked: Linked, number: int, replaced: list[EarlierLink]) -> VendorLinkResult:
        staying = self._staying(replaced)
        defined_twice = {name for link in staying for name in link.defines}
        # A library that had its own device link did not import these functions, and must not begin to: the link of a
        # program would then reject a device link for only some of them. Also, under --wrap, lld would extract an
        # archive member that defines them.
        had_own_link = {name for link in replaced for name in link.defines}
        can_import = self._is_library and self._host_linker.keeps_wrapped_references_weak

        hosts = {name: each.host for each in linked.request.objects for name in each.host.registration_symbols}
        runtime_functions = self._linker.runtime_functions(linked)
        served = {
            name: host_object
            for link in replaced
            for host_object in link.served
            for name in host_object.registration_symbols
        }
        served |= {name: host_object for host_object in self._taken for name in host_object.registration_symbols}
        callers = []
        for name in [*hosts, *runtime_functions]:
            host_object = hosts.get(name) or served.get(name)
            caller = Caller(name, is_defined_twice=name in defined_twice)
            if host_object and any(host_object.id == link.host.id for link in staying):
                caller = caller._replace(is_beside_its_definition=True)
            elif host_object and self._is_in_library(host_object):
                caller = caller._replace(is_in_another_module=True)
            elif host_object and host_object.id in self._taken_places:
                caller = caller._replace(can_import=can_import and name not in had_own_link)
            else:
                caller = caller._replace(is_extra=name not in served, is_private=name in runtime_functions)
            callers.append(caller)

        images = linked.images()
        if self._inputs.command.strips:
            images = [image._replace(content=cubin.stripped(image.content)) for image in images]
        fat_binary = runtime_for("cuda").fat_binary(images, self._link) or []
        options = self._exporting([caller.function for caller in callers if caller.is_in_another_module])
        if runtime_functions:
            options += self._linker.device_runtime
        registration = registration_for(fat_binary, callers, number, self._link)
        return registration.merged(VendorLinkResult(options=tuple(options)))

    def _for_kept_links(self, kept: list[EarlierLink], number: int) -> VendorLinkResult:
        """Make sure that the objects of each earlier link call that link, in whichever module they are."""
        options = []
        callers = []
        for link in kept:
            for host_object in link.served:
                functions = [name for name in host_object.registration_symbols if name in link.defines]
                if self._is_in_library(host_object):
                    options += self._exporting(functions)
                elif self._is_library and not host_object.is_bitcode and host_object.id != link.host.id:
                    # Another module may export these functions too.
                    callers += [Caller(name, is_defined_twice=True) for name in functions]
            if link.host.id not in self._taken_places:  # nothing may ask for it in time, or only a weak import
                options.append(f"--undefined={link.defines[0]}")

        completion = VendorLinkResult(options=tuple(options), runtimes=("cuda",) if options else ())
        if not callers:
            return completion
        return completion.merged(registration_for(None, callers, number, self._link))

    def _exporting(self, functions: list[str]) -> list[str]:
        """Return the options that export functions from a program. A library's import has the same effect."""
        if self._inputs.command.output_kind != EXECUTABLE:
            return []
        return [f"--export-dynamic-symbol={name}" for name in functions if name not in self._imported_by_libraries]

    def _for_lost_objects(self, replaced: list[EarlierLink]) -> VendorLinkResult:
        """Define the wrappers of objects that are gone, for a replaced link that stays in the output."""
        staying = self._staying(replaced)
        wrappers = {wrapper_for(name) for link in staying for name in link.missing()}
        return stand_ins_for(sorted(wrappers - self._inputs.symbols.defined(wrappers)), self._link)


def _with_the_lines_cuda(link: Link) -> Link:
    """Prefer the installation whose runtime the command line names, because it has most likely compiled the objects."""
    if link.options.cuda_path or link.toolchain.cuda_path:
        return link
    runtimes = (file.path for file in link.inputs.files if os.path.basename(file.path).startswith("libcudart"))
    root = next(filter(None, map(installation_of, runtimes)), "")
    return link._replace(options=link.options._replace(cuda_path=root))


def _refuse_wrapping(objects: list[Relocatable], inputs: Inputs) -> None:
    wrappers = {"__wrap_" + name for name in inputs.command.wrapped}
    for each in objects if wrappers else ():
        code = code_of(each.host)
        for name in sorted(
            wrappers & {symbol.name for device_object in code for symbol in device_object.symbols() if symbol.defined}
        ):
            raise LaunchError(
                f"--wrap={name.removeprefix('__wrap_')} does not apply to the device code of {each.label}, because"
                f" nvlink has no such option. Call {name} there by its own name, or define it for the host only"
            )
