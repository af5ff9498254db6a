"""nvcc's objects. They register their own kernels; under -rdc=true they await the object that `nvcc -dlink` makes."""

from __future__ import annotations

import os

from pylinkwrap.context import Context
from pylinkwrap.devices.table import parse_target, read_contents
from pylinkwrap.errors import FormatError, InputError, LaunchError, Undefined, Unsupported
from pylinkwrap.formats import fatbin, identify
from pylinkwrap.formats.binary import Extent, Place, contains
from pylinkwrap.formats.object_file import ELF, ObjectFile
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import symbols_of
from pylinkwrap.inputs.objects import Holdings, HostObject
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output, Program
from pylinkwrap.model.code import DeviceCode, needed_code
from pylinkwrap.producers.base import Completion, Producer
from pylinkwrap.runtimes.table import stored_images
from pylinkwrap.toolchain.cuda import cuda_library_folders, find_cuda_tool

_AWAITED, _REGISTER = "__cudaRegisterLinkedBinary", "__cudaRegisterFatBinary"
_PRELINKED = b"__cudaPrelinkedFatbins"
_WRAPPER, _DEVICE_RUNTIME = "__fatbinwrap", "libcudadevrt.a"
# nvlink would drop the kernels that its own inputs do not launch, and it does not see those of other compilers.
_KEEP_ALL = "-Xnvlink=-ignore-host-info"
_OUTPUT, _MACHINE = "nvcc-dlink.o", "nvptx64"
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


class Nvcc(Producer):
    registers_by_itself = True

    def scan(self, place: Place, reader: ObjectFile) -> Holdings | None:
        if reader.container != ELF or reader.is_bitcode:
            return None
        if reader.may_name(_AWAITED.encode()):
            undefined = (symbol.name for symbol in reader.symbols() if not symbol.defined)
            return Holdings(registers=("cuda",), awaits=tuple(name for name in undefined if name.startswith(_AWAITED)))
        return Holdings(registers=("cuda",)) if reader.may_name(_REGISTER.encode()) else None

    def code_linked_by_its_compiler(self, host: HostObject, machine: str = "") -> list[DeviceCode]:
        """It is compressed, so it is read only when it is asked for."""
        try:
            is_asked_for = machine in ("", _MACHINE)
            reader = identify.open_object(host.place.extent.view()) if is_asked_for else None
            sections = reader.sections_named(fatbin.RELOCATABLE_SECTION) if reader else []
            images = [image for section in sections for images in fatbin.read_fatbins(section) for image in images]
        except FormatError as error:
            raise InputError(f"{host.label}: damaged {fatbin.RELOCATABLE_SECTION}: {error}") from None
        return [
            DeviceCode(host.place, parse_target(image.triple, image.arch), "cuda", Extent.of_view(image.content), True)
            for image in images
        ]

    def is_device_link(self, host: HostObject) -> bool:
        return not host.lazy and contains(host.place.extent.view(), _PRELINKED)

    def own_device_link(
        self, taken: list[HostObject], left: list[HostObject], inputs: Inputs, context: Context
    ) -> Completion:
        waiting = [host for host in taken if host.awaits]
        if not waiting:
            return Completion()
        code = {host.place: self.code_linked_by_its_compiler(host) for host in waiting}
        for host in waiting:
            if not code[host.place]:
                raise Unsupported(
                    f"{host.label}: it has no relocatable cubin or PTX, as under -dlto; link it with nvcc,"
                    " or add the object of `nvcc -dlto -dlink`"
                )
        offered = [host for host in left if host.awaits and os.path.basename(host.place.archive) != _DEVICE_RUNTIME]
        taken_code = [pieces[0]._replace(lazy=False) for pieces in code.values()]
        offered_code = [piece for host in offered for piece in self.code_linked_by_its_compiler(host)[:1]]
        # The object of the device link makes the host take the members that only device code needs.
        needed = {piece.origin for piece in needed_code(taken_code + offered_code)}
        members = [host for host in offered if host.place in needed]
        processors = sorted({piece.target.processor for pieces in code.values() for piece in pieces})
        _refuse_wrapping(taken_code, inputs)
        try:
            outcome = context.runner.perform(_job(waiting + members, processors, context, _KEEP_ALL))
        except Undefined:
            # nvcc's own link accepts an undefined function in a kernel that nothing launches.
            outcome = context.runner.perform(_job(waiting + members, processors, context))
            if _drops_a_wanted_kernel(outcome, taken_code, inputs):
                raise
        context.diagnostics.write(outcome.printed)
        if context.options.explain:
            how = "cache hit" if outcome.cached else "linked by nvcc"
            labels = ", ".join(host.label for host in waiting + members)
            context.diagnostics.tell(f"device code of {labels} for {', '.join(processors)}: {how}")
        linked = identify.open_object(outcome.content.view())
        wanted = {symbol.name for symbol in symbols_of(linked) if symbol.name.startswith(_WRAPPER)}
        archives = _device_runtime(context) if wanted - inputs.symbols.defined(wanted) else []
        return Completion((context.runner.workspace.path(_OUTPUT),), tuple(archives), ("cuda",))


def _refuse_wrapping(code: list[DeviceCode], inputs: Inputs) -> None:
    wrappers = {"__wrap_" + name for name in inputs.line.wrapped}
    for piece in code if wrappers else ():
        for name in sorted(wrappers.intersection(symbol.name for symbol in piece.symbols() if symbol.defined)):
            raise LaunchError(
                f"--wrap={name.removeprefix('__wrap_')} does not apply to the device code of {piece.label}, because"
                f" nvlink has no such option. Call {name} there by its own name, or define it for the host only"
            )


def _drops_a_wanted_kernel(outcome: Outcome, code: list[DeviceCode], inputs: Inputs) -> bool:
    linked = identify.open_object(outcome.content.view())
    images = (image for group in stored_images(linked.sections_named) for image in group) if linked else ()
    dropped = {name for piece in code for name in read_contents(piece.content.view(), piece.target).kernels}
    dropped -= {name for image in images for name in image.contents.kernels}
    used = (symbol.name for _, _, symbols in inputs.symbols.references(tuple(dropped)) for symbol in symbols)
    return not dropped.isdisjoint(used)


def _job(objects: list[HostObject], processors: list[str], context: Context, *options: str) -> Job:
    def tool(name: str) -> str:
        return find_cuda_tool(name, context.toolchain, context.options.cuda_path)

    arguments: list[Argument] = ["-dlink", "-Xcompiler=-fPIC", "-Wno-deprecated-gpu-targets", *options]
    arguments += [f"-gencode=arch={name.replace('sm_', 'compute_')},code={name}" for name in processors]
    device_runtime = _device_runtime(context)
    arguments += [Located("-L" + os.path.dirname(path)) for path in device_runtime]  # nvcc misses it in NVIDIA's wheels
    arguments += [Extracted(f"nvcc{at}.o", host.place.extent, host.label) for at, host in enumerate(objects)]
    program = Program(tool("nvcc"), parts=(tool("nvlink"), tool("fatbinary"), tool("ptxas")))
    return Job(
        program,
        [*arguments, "-o", Output()],
        _OUTPUT,
        "the device link of nvcc's objects",
        reads=tuple(device_runtime),
        unkeyed=(f"--threads={context.options.job_limit}",),
        cacheable=not any(name in context.environment for name in _VARIABLES),
        response_option=("--options-file",),
    )


def _device_runtime(context: Context) -> list[str]:
    folders = cuda_library_folders(context.toolchain, context.options.cuda_path)
    return list(filter(os.path.isfile, (os.path.join(folder, _DEVICE_RUNTIME) for folder in folders)))[:1]


PRODUCER = Nvcc()
