"""Finds Intel's compiler driver icpx, and links SYCL device code with it."""

from __future__ import annotations

import glob
import os
import re

from pylinkwrap.devices.table import arguments_for
from pylinkwrap.errors import LaunchError, Unsupported
from pylinkwrap.formats import intel_sections
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.jobs.job import Argument, Extracted, Job, Outcome, Output, Program
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.link import Link
from pylinkwrap.producers.intel.modules import FIX_FOR_UNDEFINED_FUNCTION, exports_symbol
from pylinkwrap.producers.table import advice_on_archives
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.places import first_program_in, listed_folders
from pylinkwrap.system.wording import first_few

_DEFAULT_INSTALLATION = "/opt/intel/oneapi/compiler/latest"
_TOOLS = ("clang", "llvm-link", "sycl-post-link", "llvm-spirv", "clang-offload-wrapper")  # icpx runs these
_SANITIZERS = {b"__asan_": "address", b"__msan_": "memory", b"__tsan_": "thread"}
_ACROSS_MODULES = "-fsycl-allow-device-image-dependencies"
_UNDEFINED_WARNING = re.compile(r"Undefined function (\S+) found in")
_OPTION_WITHOUT_FILES = re.compile(r"-(O\w|g\w*|f(no-)?sycl-[-\w]+(=\w+)?)")  # a job with only these can be cached


def find_icpx(link: Link) -> str | None:
    """Return the path of icpx, or None. The icpx beside the link's libsycl is preferred."""
    library_folders = [os.path.dirname(file.path) for file in link.inputs.files if "libsycl" in file.path]
    library_folders += link.inputs.search_dirs

    folders = []
    for folder in library_folders:
        if glob.glob("libsycl.so*", root_dir=folder):
            folders.append(os.path.join(folder, os.pardir, "bin"))
    folders += listed_folders("PATH")
    for variable in ("CMPLR_ROOT", "CONDA_PREFIX"):
        if root := link.environment.get(variable):
            folders.append(os.path.join(root, "bin"))
    folders.append(os.path.join(_DEFAULT_INSTALLATION, "bin"))

    path = first_program_in(folders, "icpx")
    return os.path.realpath(path) if path else None


def link_with_icpx(
    code: list[DeviceObject],
    icpx: str,
    libraries: list[ElfFile],
    link: Link,
    *,
    is_exported: bool,
    may_be_imported: bool,
) -> str:
    """Link the code with icpx, and return the path of the object that registers the images.

    `libraries` are the link's shared libraries with SYCL images. `is_exported` is set for a shared library that exports
    its device code, and `may_be_imported` whenever another module may call this code.
    """
    _refuse_wrapping(code, link.inputs)
    job = _job(code, icpx, link)
    outcome = link.runner.perform(job)

    # icpx only warns of an undefined function, so we turn that warning into an error.
    undefined = set(_UNDEFINED_WARNING.findall(outcome.printed))
    if undefined and (not is_exported or link.command.refuses_undefined):
        _refuse_undefined(undefined, code, libraries, link.inputs)

    # Link again if calls cross modules, so that the images list their imports and exports for the runtime.
    if undefined or may_be_imported:
        job = job._replace(arguments=[_ACROSS_MODULES, *job.arguments], output="sycl-across-modules.o")
        outcome = link.runner.perform(job)

    _report(outcome, code, link)
    return link.runner.workspace.path(job.output)


def _refuse_wrapping(code: list[DeviceObject], inputs: Inputs) -> None:
    """Raise Unsupported if `--wrap` would apply to a call in this code, because Intel's tools cannot do that."""
    if not inputs.command.wrapped:
        return

    symbols = []
    for device_object in code:
        symbols += device_object.symbols()
    defined = {symbol.name for symbol in symbols if symbol.defined}
    undefined = {symbol.name for symbol in symbols if not symbol.defined}

    for name in inputs.command.wrapped:
        if name in undefined and f"__wrap_{name}" in defined:
            fix = f"call __wrap_{name} there yourself"
            raise Unsupported(f"Intel's tools cannot apply --wrap={name} to SYCL code; {fix}")


def _refuse_undefined(undefined: set[str], code: list[DeviceObject], libraries: list[ElfFile], inputs: Inputs) -> None:
    """Raise LaunchError for the first of the undefined functions that none of the libraries exports."""
    for device_object in code:
        target = device_object.target
        for symbol in device_object.symbols():
            if symbol.name not in undefined:
                continue
            if any(exports_symbol(library, symbol.name, target) for library in libraries):
                continue
            message = (
                f"the SYCL code of {device_object.label} calls {describe(symbol.name)}, which no object defines"
                f" for {target.machine}. {FIX_FOR_UNDEFINED_FUNCTION}"
            )
            raise LaunchError("\n".join([message, *advice_on_archives(inputs)]))


def _job(code: list[DeviceObject], icpx: str, link: Link) -> Job:
    """Return the job in which icpx links the code.

    icpx gets objects with nothing but the device code. So it reads no archive, and the cache key holds no host code.
    """
    targets = list(dict.fromkeys(device_object.target for device_object in code))
    target_names = []
    for target in targets:
        target_names.append(f"intel_gpu_{target.processor}" if target.processor else target.triple)

    # One run links all targets, so it gets the options of the target that has the most.
    given = (*link.options.device_compiler, *link.options.device_linker)
    users_options = max((arguments_for(target, given) for target in targets), key=len)

    arguments: list[Argument] = ["-fsycl", "-fsycl-link", "-fPIC", f"-fsycl-targets={','.join(target_names)}"]
    arguments += users_options
    for number, device_object in enumerate(code):
        arguments.append(Extracted(f"sycl-{number}.o", _as_object(device_object), device_object.label))
    for marker, sanitizer in _SANITIZERS.items():
        if any(device_object.may_name(marker) for device_object in code):
            arguments += ["-Xarch_device", f"-fsanitize={sanitizer}"]

    bin_folder = os.path.dirname(icpx)
    tools = [os.path.join(bin_folder, "compiler", name) for name in _TOOLS]
    reads = sorted(glob.glob(os.path.join(glob.escape(bin_folder), os.pardir, "lib", "libsycl-*.bc")))
    if os.path.isfile(icpx + ".cfg"):
        reads.append(icpx + ".cfg")

    return Job(
        Program(icpx, parts=tuple(filter(os.path.isfile, tools))),
        [*arguments, "-o", Output()],
        "sycl-images.o",
        "the device link for Intel's SYCL",
        reads=tuple(reads),
        hidden_variables=("COMPILER_PATH",),  # gcc lists its -B folders there, and they may hold another LLVM's tools
        cacheable=all(_OPTION_WITHOUT_FILES.fullmatch(option) for option in users_options),
    )


def _as_object(code: DeviceObject) -> ByteRange:
    """Return a host object that holds nothing but this device code, as icpx takes it."""
    target = "-".join(filter(None, (code.target.triple, code.target.processor)))
    return intel_sections.object_with(target, code.content)


def _report(outcome: Outcome, code: list[DeviceObject], link: Link) -> None:
    """Pass on what icpx printed. Under `--explain`, also say whether the result came from the cache."""
    link.diagnostics.write(outcome.printed)
    if link.options.explain:
        labels = first_few(list(dict.fromkeys(device_object.label for device_object in code)))
        link.explanation.summarise(f"SYCL code of {labels}: {'cache hit' if outcome.cached else 'linked by icpx'}")
