"""Handles objects from Intel's icx and icpx, by running `icpx -fsycl-link` on their SYCL code.

No symbol shows that the device code is unlinked, so a plain link succeeds, and the program fails at its first kernel.
"""

from __future__ import annotations

import glob
import os

from pylinkwrap.devices.table import arguments_for, parse_target
from pylinkwrap.errors import LaunchError, ToolchainError, Unsupported
from pylinkwrap.formats import identify, intel_sections, offload
from pylinkwrap.formats.binary import ByteRange, ObjectId, contains, encode, pattern
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.intel_sections import FINISHED
from pylinkwrap.formats.object_file import ELF, OFFLOAD_SECTION, ObjectFile, Symbol
from pylinkwrap.formats.sections import Sections
from pylinkwrap.formats.spirv import SpirvModule
from pylinkwrap.host.arguments.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf, reader_of
from pylinkwrap.host.inputs.objects import HostObject, OffloadInfo
from pylinkwrap.jobs.job import Argument, Extracted, Job, Outcome, Output, Program
from pylinkwrap.model.code import DeviceObject, symbol_table
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.selection import ExtraInputs
from pylinkwrap.model.target import Target
from pylinkwrap.producers.base import OwnRuntime, Producer, VendorLinkResult
from pylinkwrap.producers.table import advice_on_archives
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.stored_images import finished_by_intel
from pylinkwrap.runtimes.table import runtime_numbered
from pylinkwrap.symbols.mangling import describe, kernel_name
from pylinkwrap.system.places import calling_program, first_program_in, listed_folders

_MACHINES = ("spir64", "spir-")
_TOOLS = ("clang", "llvm-link", "sycl-post-link", "llvm-spirv", "clang-offload-wrapper")
_HOST_ARCHIVES = ("sycl-devicelib-host", "svml", "irng", "imf", "irc", "irc_s")
_RUNTIMES = {"sycl": ("sycl",), "openmp": ("omptarget", "iomp5")}
_SANITIZERS = {b"__asan_": "address", b"__msan_": "memory", b"__tsan_": "thread"}
_ACROSS_MODULES = "-fsycl-allow-device-image-dependencies"
_IMPORTS = b"SYCL/imported symbols"
_EXPORTS = b"SYCL/exported symbols"
_DRIVER_SYMBOL = r"_(Z\d+_)?_|_Z\d+intel_|_ZTV|llvm\."  # the prefixes of the names that a GPU's driver supplies
_WITHOUT_FILES = r"-(O\w|g\w*|f(no-)?sycl-[-\w]+(=\w+)?)"
_FIX = "Mark its definition SYCL_EXTERNAL; if that is in a shared library, link the library with --export-device-code"


class Intel(Producer):
    """The producer of objects with SYCL or OpenMP code from Intel's compilers."""

    def scan(self, object_id: ObjectId, reader: ObjectFile) -> OffloadInfo | None:
        is_ours = reader.container == ELF and (reader.sections_named(FINISHED) or _code_in(object_id, reader))
        return OffloadInfo(has_own_linker=True) if is_ours else None

    def merge(self, earlier: OffloadInfo, own: OffloadInfo, reader: ObjectFile) -> OffloadInfo:
        """Take the code for Intel's targets from the other producers, since Intel's tools link and register it."""
        others = tuple(code for code in earlier.code if not code.triple.startswith(_MACHINES))
        if others or earlier.registration_symbols or earlier.registers_with:
            return earlier._replace(code=others).merged(own)
        return own

    def check(self, taken: list[HostObject], link: Link) -> None:
        if link.command.output_kind == RELOCATABLE or _is_left_to_intel(link.inputs):
            return
        for code in _unlinked(taken, "openmp"):
            if _kernels(code):
                raise Unsupported(
                    f"{code.label}: only icx can link its OpenMP code for {code.target.machine}. Compile without"
                    f" --offload-new-driver, and finish all such objects with `icx -fiopenmp -fopenmp-targets="
                    f"{code.target.machine} -r -fPIC OBJECTS -o all.o`. Link that in their place"
                )

    def code_linked_by_its_compiler(self, host_object: HostObject, machine: str = "") -> list[DeviceObject]:
        reader = reader_of(host_object.id.byte_range.view())
        if machine or reader is None or reader.sections_named(OFFLOAD_SECTION):
            return []
        return _code_of(host_object, lazy=True)

    def lost_code(self, file: Sections, images: list[Image], imports: frozenset[str]) -> str:
        own = [image for image in images if "sycl" in image.runtimes]
        lost = intel_sections.named_kernels(file).difference(*(image.contents.kernels for image in own))
        has_unread = intel_sections.image_count(file) > len(images)  # as for other vendors' GPUs
        if not lost or has_unread or any(image.contents.is_opaque for image in own):
            return ""
        return (
            f"has no image with the SYCL kernel {kernel_name(min(lost))}. Link it with pylinkwrap, or with"
            " icpx -fsycl and the options that it was compiled with"
        )

    def extra_inputs(self, objects: list[HostObject], link: Link) -> ExtraInputs:
        def check(output: str) -> list[str]:
            file = None if _is_a_rehearsal(link.inputs) else open_elf(output)
            lost = file and self.lost_code(file, _images_of(file), frozenset())
            return [f"{output} {lost}"] if lost else []

        return ExtraInputs(checks=(check,))

    def run_device_link(
        self, taken: list[HostObject], left: list[HostObject], dead: frozenset[str], link: Link
    ) -> VendorLinkResult:
        readers = filter(None, (reader_of(host_object.id.byte_range.view()) for host_object in taken))
        kinds = {kind for reader in readers for image in _images_of(reader) for kind in image.runtimes}
        kinds |= {code.runtime for host_object in taken for code in _code_of(host_object)}
        if _is_left_to_intel(link.inputs):
            return VendorLinkResult()
        own = _unlinked(taken, "sycl")
        icpx = _find_icpx(link)
        is_exported = link.options.export_device_code and link.command.output_kind == SHARED_LIBRARY
        libraries = _libraries_with_images(link.inputs)
        is_wanted = is_exported or any(contains(file.view, _IMPORTS) for file in libraries)
        has_work = is_wanted and not _is_called_by_intel()
        first = next((code for code in own if _kernels(code) or (has_work and code.symbols())), None)
        if first and not icpx:
            raise ToolchainError(
                f"{first.label} has SYCL code that only Intel's tools can link, and icpx was not found. Put it on PATH,"
                " as oneAPI's setvars.sh does, or name its lib folder with -L"
            )
        if not icpx or (_is_called_by_intel() and not first):
            return VendorLinkResult()
        objects = []
        if first:
            spare = [
                code for host_object in left for code in _code_of(host_object, lazy=True) if code.runtime == "sycl"
            ]
            code = _needed(own + spare)
            _refuse_wrapping(code, link.inputs)
            objects.append(_link(code, icpx, libraries, link, is_exported=is_exported, is_wanted=is_wanted))
        folder = os.path.join(os.path.dirname(os.path.dirname(icpx)), "lib")
        archives = filter(os.path.isfile, (os.path.join(folder, f"lib{name}.a") for name in _HOST_ARCHIVES))
        # The objects name one of these archives themselves, and lld looks for it.
        options = ("--start-group", *archives, "--end-group", f"-L{folder}")
        runtimes = tuple(OwnRuntime(kind, folder, names) for kind, names in _RUNTIMES.items() if kind in kinds)
        return VendorLinkResult(
            tuple(objects), options, tuple(each.runtime for each in runtimes), own_runtimes=runtimes
        )


def unresolved_imports(program: ElfFile, libraries: dict[str, ElfFile]) -> list[str]:
    """Describe what the images of a program and of its libraries import, and no module exports."""
    modules = {"the program": program, **libraries}
    return [
        f"the SYCL code of {label} for {target.machine} uses {describe(symbol.name)}, which no module offers. "
        + (_FIX if symbol.function else "A device_global has to be defined in the module that uses it")
        for label, file in modules.items()
        for target, symbol in _imports(file)
        if not symbol.function or not any(_exports_symbol(other, symbol.name, target) for other in modules.values())
    ]


def _code_in(object_id: ObjectId, reader: ObjectFile, *, lazy: bool = False) -> list[DeviceObject]:
    """Return the unlinked device code for Intel's targets in an object from either of its drivers."""
    of_the_new_driver = [
        intel_sections.IntelModule(runtime_numbered(image.kind_number), image.triple, image.arch, image.content)
        for section in reader.sections_named(OFFLOAD_SECTION)
        for image in offload.read_offload_binaries(section)
        if image.triple.startswith(_MACHINES)
    ]
    return [
        DeviceObject(object_id, parse_target(triple, arch), kind, ByteRange.of_view(content), lazy)
        for kind, triple, arch, content in (*of_the_new_driver, *intel_sections.unlinked_modules(reader))
    ]


def _code_of(host_object: HostObject, *, lazy: bool = False) -> list[DeviceObject]:
    """Return the unlinked device code for Intel's targets in a host object."""
    reader = reader_of(host_object.id.byte_range.view())
    return _code_in(host_object.id, reader, lazy=lazy) if reader else []


def _images_of(reader: ObjectFile) -> list[Image]:
    """Return the images that Intel's tools have already linked and stored in a file."""
    return read_images(finished_by_intel(reader))


def _kernels(code: DeviceObject) -> list[str]:
    """Return the names of a device object's kernels."""
    return code.query(lambda reader: reader.kernels(), list[str]())


def _unlinked(taken: list[HostObject], kind: str) -> list[DeviceObject]:
    """Return the objects' device code for one runtime, except code whose kernels an earlier device link already has."""
    readers = filter(None, (reader_of(host_object.id.byte_range.view()) for host_object in taken))
    finished = [image.content.view() for reader in readers for image in _images_of(reader)]

    def is_linked(code: DeviceObject) -> bool:
        names = [encode(name) + b"\0" for name in _kernels(code)] if finished else []
        return bool(names) and all(any(contains(view, name) for view in finished) for name in names)

    return [
        code for host_object in taken for code in _code_of(host_object) if code.runtime == kind and not is_linked(code)
    ]


def _needed(code: list[DeviceObject]) -> list[DeviceObject]:
    """Return the device objects that each target needs.

    If a function was not compiled for one target, that target is left out, provided another target has all its kernels.
    """
    targets = dict.fromkeys(device_object.target for device_object in code if not device_object.lazy)
    tables = {
        target: symbol_table([device_object for device_object in code if device_object.target == target])
        for target in targets
    }
    needed = {target: table.linked for target, table in tables.items()}
    anywhere = {name for table in tables.values() for name in table.definitions}
    lacking = {target: anywhere.intersection(table.undefined()) for target, table in tables.items()}
    kernels = {
        target: {name for device_object in own for name in _kernels(device_object)} for target, own in needed.items()
    }
    for target in filter(lacking.get, targets):
        if not any(kernels[target] <= kernels[other] for other in targets if not lacking[other]):
            raise LaunchError(
                f"the SYCL code of {needed[target][0].label} for {target.machine} uses"
                f" {describe(min(lacking[target]))}, which was compiled only for other targets."
                " Compile all files with the same -fsycl-targets="
            )
    return [device_object for target in targets if not lacking[target] for device_object in needed[target]]


def _refuse_wrapping(code: list[DeviceObject], inputs: Inputs) -> None:
    """Raise Unsupported if `--wrap` would apply to a call in this code, because Intel's tools cannot do that."""
    if not inputs.command.wrapped:
        return

    symbols = [symbol for device_object in code for symbol in device_object.symbols()]
    defined = {symbol.name for symbol in symbols if symbol.defined}
    undefined = {symbol.name for symbol in symbols if not symbol.defined}
    for name in inputs.command.wrapped:
        if name in undefined and f"__wrap_{name}" in defined:
            fix = f"call __wrap_{name} there yourself"
            raise Unsupported(f"Intel's tools cannot apply --wrap={name} to SYCL code; {fix}")


def _is_called_by_intel() -> bool:
    """Tell whether Intel's compiler driver runs this link. Then we link only the device code that it has left."""
    return os.path.exists(os.path.join(os.path.dirname(calling_program()), "sycl-post-link"))


def _is_a_rehearsal(inputs: Inputs) -> bool:
    """Tell whether this is the link that Intel's driver first runs without images, to learn which members it needs."""
    return _is_called_by_intel() and inputs.command.unresolved_symbols == "ignore-all"


def _is_left_to_intel(inputs: Inputs) -> bool:
    """Tell whether Intel's driver will link the device code after this link."""
    asking = ("-fsycl", "-sycl-device-librar", "-fopenmp-targets=spir")
    return _is_a_rehearsal(inputs) or any(
        word.startswith(asking) for word in (*inputs.command.words, *inputs.command.driver_words)
    )


def _find_icpx(link: Link) -> str:
    """Return the path of icpx, or an empty string. The icpx beside the link's libsycl is preferred."""
    library_folders = [
        os.path.dirname(file.path) for file in link.inputs.files if "libsycl" in file.path
    ] + link.inputs.search_dirs
    named = filter(None, map(link.environment.get, ("CMPLR_ROOT", "CONDA_PREFIX")))
    folders = [
        os.path.join(folder, os.pardir, "bin")
        for folder in library_folders
        if glob.glob("libsycl.so*", root_dir=folder)
    ]
    folders += listed_folders("PATH")
    folders += [os.path.join(root, "bin") for root in (*named, "/opt/intel/oneapi/compiler/latest")]
    found = first_program_in(folders, "icpx")
    return found and os.path.realpath(found)


def _libraries_with_images(inputs: Inputs) -> list[ElfFile]:
    """Return the link's shared libraries that hold images from Intel's tools."""
    files = (open_elf(file.path) for file in inputs.files if file.file_type == identify.SHARED)
    return [file for file in files if file and file.mentions(FINISHED.encode())]


def _link(
    code: list[DeviceObject],
    icpx: str,
    libraries: list[ElfFile],
    link: Link,
    *,
    is_exported: bool,
    is_wanted: bool,
) -> str:
    """Link the code with icpx, and return the path of the object that registers the images.

    icpx only warns of an undefined function, so we turn that warning into an error.
    """
    job = _job(code, icpx, link)
    outcome = link.runner.perform(job)
    undefined = set(pattern(r"Undefined function (\S+) found in").findall(outcome.printed))
    lacking = [
        (device_object, symbol.name)
        for device_object in (code if undefined else ())
        for symbol in device_object.symbols()
        if symbol.name in undefined
        and not any(_exports_symbol(file, symbol.name, device_object.target) for file in libraries)
    ]
    for device_object, name in lacking if not is_exported or link.command.refuses_undefined else ():
        problem = f"the SYCL code of {device_object.label} calls {describe(name)}, which no object defines"
        raise LaunchError(
            "\n".join([f"{problem} for {device_object.target.machine}. {_FIX}", *advice_on_archives(link.inputs)])
        )
    if undefined or is_wanted:
        across = job._replace(arguments=[_ACROSS_MODULES, *job.arguments], output="sycl-across-modules.o")
        job, outcome = across, link.runner.perform(across)
    _report(outcome, code, link)
    return link.runner.workspace.path(job.output)


def _exports_symbol(module: ElfFile, name: str, target: Target) -> bool:
    """Tell whether one of a module's images for that kind of target exports the symbol."""
    images = (each for each in _images_of(module) if each.target.machine == target.machine)
    for view in (image.content.view() for image in images) if contains(module.view, _EXPORTS) else ():
        if contains(view, encode(name) + b"\0") and (
            not identify.is_spirv(view)
            or any(each.defined and each.name == name for each in SpirvModule(view).symbols())
        ):
            return True
    return False


def _imports(module: ElfFile) -> list[tuple[Target, Symbol]]:
    """Return the symbols that a module's images need from other modules, each with its target.

    A function counts only if the list for the runtime names it. There is no such list of variables.
    """
    images = (each for each in _images_of(module) if "sycl" in each.runtimes and identify.is_spirv(each.content.view()))
    return [
        (image.target, symbol)
        for image in images
        for symbol in SpirvModule(image.content.view()).symbols()
        if not symbol.defined and not pattern(_DRIVER_SYMBOL).match(symbol.name)
        if not symbol.function or any(contains(each, encode(symbol.name)) for each in module.sections_named(".rodata"))
    ]


def _job(code: list[DeviceObject], icpx: str, link: Link) -> Job:
    """Return the job in which icpx links the code.

    icpx gets objects with nothing but the device code. So it reads no archive, and the cache key holds no host code.
    """
    targets = list(dict.fromkeys(device_object.target for device_object in code))
    given = (*link.options.device_compiler, *link.options.device_linker)
    words = max((arguments_for(target, given) for target in targets), key=len)
    names = (f"intel_gpu_{target.processor}" if target.processor else target.triple for target in targets)
    arguments: list[Argument] = ["-fsycl", "-fsycl-link", "-fPIC", f"-fsycl-targets={','.join(names)}", *words]
    arguments += [
        Extracted(f"sycl-{at}.o", _as_object(device_object), device_object.label)
        for at, device_object in enumerate(code)
    ]
    for marker, sanitizer in _SANITIZERS.items():
        if any(device_object.may_name(marker) for device_object in code):
            arguments += ["-Xarch_device", f"-fsanitize={sanitizer}"]
    home = os.path.dirname(icpx)
    tools = filter(os.path.isfile, (os.path.join(home, "compiler", name) for name in _TOOLS))
    reads = sorted(glob.glob(os.path.join(glob.escape(home), os.pardir, "lib", "libsycl-*.bc")))
    return Job(
        Program(icpx, parts=tuple(tools)),
        [*arguments, "-o", Output()],
        "sycl-images.o",
        "the device link for Intel's SYCL",
        reads=(*reads, *filter(os.path.isfile, [icpx + ".cfg"])),
        hidden_variables=("COMPILER_PATH",),  # gcc lists its -B folders there, and they may hold another LLVM's tools
        cacheable=all(map(pattern(_WITHOUT_FILES).fullmatch, words)),
    )


def _as_object(code: DeviceObject) -> ByteRange:
    """Return a host object that holds nothing but this device code, as icpx takes it."""
    target = "-".join(filter(None, (code.target.triple, code.target.processor)))
    return intel_sections.object_with(target, code.content)


def _report(outcome: Outcome, code: list[DeviceObject], link: Link) -> None:
    """Pass on what icpx printed. Under `--explain`, also say whether the result came from the cache."""
    link.diagnostics.write(outcome.printed)
    if link.options.explain:
        labels = ", ".join(dict.fromkeys(device_object.label for device_object in code))
        link.diagnostics.tell(f"SYCL code of {labels}: {'cache hit' if outcome.cached else 'linked by icpx'}")


PRODUCER = Intel()
