"""The device link of nvcc's objects: which objects it gets, and what the host link gets from it."""

from __future__ import annotations

import os

from pylinkwrap.context import Context
from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import JobFailed, LaunchError, ToolchainError, Undefined
from pylinkwrap.formats import cubin, fatbin
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.inputs.archives import objects_in
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import reader_of, symbols_of
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.jobs.job import Outcome
from pylinkwrap.model.image import OPAQUE, Image
from pylinkwrap.producers.base import Completion
from pylinkwrap.producers.nvcc.architectures import can_serve, choose_architectures, raised_to_fit, refuse_lacking
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink, earlier_links, has_other_code, lacks_objects
from pylinkwrap.producers.nvcc.linking import Request, link_each_architecture
from pylinkwrap.producers.nvcc.objects import AWAITED, Relocatable, awaited_by, code_of, read_relocatable
from pylinkwrap.producers.nvcc.registration import registration_objects
from pylinkwrap.producers.nvcc.unused_kernels import kept_kernels, lacks_a_wanted_kernel, may_drop_kernels
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import runtime_for
from pylinkwrap.toolchain.cuda import cuda_library_folders, folder_for_lto, installation_of

_DEVICE_RUNTIME = "libcudadevrt.a"


class _Linked(Record):
    request: Request
    outcomes: list[Outcome]
    remark: str = ""  # a warning, if it is less than was asked for


def complete(
    taken: list[HostObject],
    left: list[HostObject],
    dead: frozenset[str],
    inputs: Inputs,
    context: Context,
    *,
    may_guess: bool,
) -> Completion:
    link = _DeviceLink(taken, left, dead, inputs, _with_the_lines_cuda(inputs, context))
    try:
        return link.completion(may_guess=may_guess)
    except (JobFailed, ToolchainError):
        if link.is_only_a_precaution():
            return Completion()
        raise


def _with_the_lines_cuda(inputs: Inputs, context: Context) -> Context:
    """The installation whose runtime the line names has most likely compiled the objects."""
    if context.options.cuda_path or context.toolchain.cuda_path:
        return context
    runtimes = (file.path for file in inputs.files if os.path.basename(file.path).startswith("libcudart"))
    root = next(filter(None, map(installation_of, runtimes)), "")
    return context._replace(options=context.options._replace(cuda_path=root))


def _is_of_the_runtime(host: HostObject) -> bool:
    return os.path.basename(host.place.archive) == _DEVICE_RUNTIME


class _DeviceLink:
    def __init__(
        self, taken: list[HostObject], left: list[HostObject], dead: frozenset[str], inputs: Inputs, context: Context
    ) -> None:
        self._inputs, self._context, self._taken, self._dead = inputs, context, taken, dead
        self._earlier = earlier_links(inputs)
        self._needed = [read_relocatable(host) for host in taken if host.awaits and not _is_of_the_runtime(host)]
        known = {each.host.awaits for each in self._needed}
        unused = {host.awaits: host for host in reversed(left) if host.awaits and not _is_of_the_runtime(host)}
        self._spare = [read_relocatable(host) for ids, host in reversed(unused.items()) if ids not in known]
        folders = cuda_library_folders(context.toolchain, context.options.cuda_path)
        paths = [file.path for file in inputs.files if os.path.basename(file.path) == _DEVICE_RUNTIME]
        paths += [os.path.join(folder, _DEVICE_RUNTIME) for folder in folders]
        self._device_runtime = tuple(filter(os.path.isfile, paths))[:1]

    def completion(self, *, may_guess: bool) -> Completion:
        if not self._needed:
            return Completion()
        _refuse_wrapping(self._needed, self._inputs)
        archs = choose_architectures(self._needed, self._taken, self._context.options)
        refuse_lacking(self._needed, self._context.options)
        spare = [each for each in self._spare if may_guess and any(can_serve(each, arch) for arch in archs)]
        try:  # nvcc links every member that has device code, and one may replace a weak definition or run by itself
            linked = self._with_what_they_call(self._needed + spare, archs, is_lenient=False) if spare else None
        except JobFailed:
            linked = None
        is_tentative = linked is not None
        linked = linked or self._with_what_they_call(self._needed, archs, is_lenient=True)
        self._report(linked)
        return self._for_the_host(linked)._replace(is_tentative=is_tentative)

    def is_only_a_precaution(self) -> bool:
        """Whether earlier links serve all objects, and nothing but the age of their files speaks against them."""
        served = {host.place for link in self._earlier for host in link.served}
        return all(each.host.place in served for each in self._needed) and not any(
            lacks_objects(link, self._inputs) or has_other_code(link, self._context.cache) for link in self._earlier
        )

    def _with_what_they_call(self, objects: list[Relocatable], archs: list[str], *, is_lenient: bool) -> _Linked:
        """An object's code goes into one image only, so to use that of an earlier link we do all of that link again."""
        while True:
            objects = self._with_their_groups(objects, {name for each in objects for name in each.host.awaits})
            request = Request(objects, archs, self._device_runtime, (), not may_drop_kernels(objects, self._inputs))
            try:
                linked = self._link(request)
            except Undefined as failure:
                more = self._with_definers(objects, set(failure.symbols))
                if len(more) == len(objects):
                    if not is_lenient:
                        raise
                    return self._in_spite_of(failure, request)
            else:
                more = self._with_their_groups(objects, set(self._runtimes_ids(linked)))
                if len(more) == len(objects):
                    return linked
            objects = more

    def _with_their_groups(self, objects: list[Relocatable], awaited: set[str]) -> list[Relocatable]:
        """With all objects of the earlier links that define any of these functions."""
        served = (host for link in self._earlier if link.defines & awaited for host in link.served)
        known = {each.host.awaits for each in objects}
        new = {host.awaits: host for host in served if host.awaits not in known and not _is_of_the_runtime(host)}
        return objects + list(map(read_relocatable, new.values()))

    def _with_definers(self, objects: list[Relocatable], names: set[str]) -> list[Relocatable]:
        objects, known = list(objects), {each.host.awaits for each in objects}
        for host in (*(each.host for each in self._spare), *(host for link in self._earlier for host in link.served)):
            if (
                names
                and host.awaits not in known
                and not _is_of_the_runtime(host)
                and (own := names & _defined_by(host))
            ):
                objects.append(read_relocatable(host))
                names = names - own
        return objects

    def _in_spite_of(self, failure: Undefined, request: Request) -> _Linked:
        """An undefined function may be in code for a later GPU, and does no harm in a kernel that nothing launches."""
        lacking = [(each, arch) for each in request.objects for arch in request.archs if not can_serve(each, arch)]
        if lacking:
            problem = f"{lacking[0][0].label} has no code for {lacking[0][1]}"
            if archs := raised_to_fit(request.archs, request.objects):
                linked = self._with_what_they_call(request.objects, archs, is_lenient=True)
                return linked._replace(remark=f"{problem}, so the device code is linked only for {', '.join(archs)}")
            failure.add_explanation(f"{problem}. Compile it for that too, or choose the GPUs with --device-arch=")
        if not request.keeps_all:
            raise failure
        linked = self._link(request._replace(keeps_all=False))
        images = [(image.target, image.content) for image in _images(linked)]
        if lacks_a_wanted_kernel(images, request.objects, self._inputs):
            raise failure
        return linked

    def _link(self, request: Request) -> _Linked:
        context, request = self._context, request._replace(kept=kept_kernels(request, self._dead))
        with_ir = [each for each in request.objects if each.archs(fatbin.LTO_IR)]
        if not with_ir:
            return _Linked(request, link_each_architecture(request, context))
        can_do_without = all(each.archs(fatbin.CUBIN, fatbin.PTX) for each in with_ir)
        lto = folder_for_lto(context.runner, context.toolchain, context.options.cuda_path)
        if lto:
            request = request._replace(lto=lto)
            return _Linked(request, link_each_architecture(request, context))
        problem = f"{with_ir[0].label} was compiled with -dlto, but NVIDIA's libnvvm or libdevice was not found"
        cure = "Install them (pip install nvidia-nvvm), or name the CUDA installation with --cuda-path="
        if not can_do_without:
            raise ToolchainError(f"{problem}. {cure}")
        return _Linked(request, link_each_architecture(request, context), f"{problem}, so there is no LTO. {cure}")

    def _runtimes_ids(self, linked: _Linked) -> list[str]:
        """What the device runtime's own object awaits, if an image has taken it in. Its static names hold its id."""
        for path in self._device_runtime:
            fact = self._context.cache.fact_about(path, "awaited functions")
            if fact.value is None:
                readers = filter(None, (reader_of(view) for _, view in objects_in(path)))
                fact.learn([name for reader in readers for name in awaited_by(reader)])
            views = [outcome.content.view() for outcome in linked.outcomes]
            return [
                name for name in fact.value if any(contains(view, encode(name.removeprefix(AWAITED))) for view in views)
            ]
        return []

    def _report(self, linked: _Linked) -> None:
        diagnostics, request = self._context.diagnostics, linked.request
        diagnostics.write("".join(dict.fromkeys(outcome.printed for outcome in linked.outcomes)))
        if linked.remark:
            diagnostics.warn(linked.remark)
        if self._context.options.explain:
            how = "cache hit" if all(outcome.cached for outcome in linked.outcomes) else "linked by nvcc's nvlink"
            labels, archs = ", ".join(each.label for each in request.objects), ", ".join(request.archs)
            diagnostics.tell(f"device code of {labels} for {archs}: {how}{', with LTO' if request.lto else ''}")

    def _for_the_host(self, linked: _Linked) -> Completion:
        of_the_runtime = self._runtimes_ids(linked)
        awaited = [name for each in linked.request.objects for name in each.host.awaits] + of_the_runtime
        replaced = [link for link in self._earlier if self._is_replaced(link, set(awaited)) and not link.host.lazy]
        dropped = [link.host.place.path for link in replaced if _is_named_by(self._inputs, link)]
        staying = (link for link in replaced if link.host.place.path not in dropped)
        wrapped = {name for link in staying for name in link.defines.intersection(awaited)}
        images = _images(linked)
        if self._inputs.line.strips:
            images = [image._replace(content=cubin.stripped(image.content)) for image in images]
        fat_binary = runtime_for("cuda").fat_binary(images, self._context) or []
        objects = registration_objects(fat_binary, awaited, wrapped, self._inputs, self._context)
        options = (*(f"--wrap={name}" for name in sorted(wrapped)), *(self._device_runtime if of_the_runtime else ()))
        return Completion(objects, options, ("cuda",), dropped=tuple(dropped))

    def _is_replaced(self, link: EarlierLink, awaited: set[str]) -> bool:
        return bool(link.defines & awaited) or lacks_objects(link, self._inputs)


def _is_named_by(inputs: Inputs, link: EarlierLink) -> bool:
    """Whether it is a word of the line, and not a member of a whole archive or an input of a script."""
    return not link.host.place.archive and link.host.place.path in inputs.line.words


def _images(linked: _Linked) -> list[Image]:
    return [
        Image(parse_target(TRIPLE, arch), ("cuda",), outcome.content, OPAQUE, file_name=f"nvcc-{arch}.cubin")
        for arch, outcome in zip(linked.request.archs, linked.outcomes, strict=True)
    ]


def _defined_by(host: HostObject) -> set[str]:
    """For any architecture. We cannot read NVIDIA's IR, but the host half has a dummy for each device function."""
    symbols = [symbol for piece in code_of(host) for symbol in piece.symbols()]
    return {symbol.name for symbol in symbols or symbols_of(reader_of(host.place.extent.view())) if symbol.defined}


def _refuse_wrapping(objects: list[Relocatable], inputs: Inputs) -> None:
    wrappers = {"__wrap_" + name for name in inputs.line.wrapped}
    for each in objects if wrappers else ():
        code = code_of(each.host)
        for name in sorted(wrappers & {symbol.name for piece in code for symbol in piece.symbols() if symbol.defined}):
            raise LaunchError(
                f"--wrap={name.removeprefix('__wrap_')} does not apply to the device code of {each.label}, because"
                f" nvlink has no such option. Call {name} there by its own name, or define it for the host only"
            )
