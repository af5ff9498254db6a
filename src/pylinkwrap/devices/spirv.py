"""Links and reads SPIR-V, which a driver compiles at run time: SYCL's, HIP's `amdgcnspirv`, and OpenMP's for Intel."""

from __future__ import annotations

import os

from pylinkwrap.device_link.compiler_flags import compiler_flags
from pylinkwrap.device_link.linker_flags import linker_words
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.base import Device
from pylinkwrap.errors import ToolchainError, Undefined, Unsupported
from pylinkwrap.formats import identify, intel_image, offload, spirv
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.arguments.line import for_linker
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output, Recipe, just
from pylinkwrap.model.image import OPAQUE, Image, ImageContents
from pylinkwrap.model.target import Target, Traits, split_target
from pylinkwrap.system.places import first_program_in, listed_folders

_AMD = "amdhsa"
_INTEL = "intel"
_FOR_ANY_AMD_GPU = split_target("spirv64-amd-amdhsa", "amdgcnspirv")
_WITH_CONTAINERS = 23  # from this LLVM on, the runtimes take SPIR-V inside an offload binary
_OPENMP = 1  # that runtime's number in an offload binary
_BACKEND = "-use-spirv-backend"
_PARTIAL = ("--allow-partial-linkage", "--create-library")
_PLAIN_OPTIONS = (*_PARTIAL, "--use-highest-version", "--verify-ids", "--allow-pointer-mismatch")  # they read no file
# The driver or the runtime defines the symbols that begin so.
_SUPPLIED = ("__", "llvm", "spirv", "omp_", "printf", "malloc", "free")


class Spirv(Device):
    """The devices that run SPIR-V, such as Intel's GPUs, and AMD's GPUs through `amdgcnspirv`."""

    title = "SPIR-V"
    programs = ("clang", "clang-sycl-linker")
    gpu_examples = "amdgcnspirv"
    traits = Traits(is_gpu=True)

    def canonical(self, target: Target) -> Target:
        if target.system == _AMD:
            return _FOR_ANY_AMD_GPU
        return target._replace(system=_INTEL) if target.triple.split("-")[1:2] == [_INTEL] else target

    def link(self, link: DeviceLink) -> Recipe:
        inputs = link.extracted(link.plan.symbols.linked)  # none of these tools has lazy inputs
        if link.plan.linker_role:
            return _link_sycl(link, inputs)
        return _link_for_intel(link, inputs) if link.target.system == _INTEL else just(_clang_job(link, inputs))

    def read(self, image: memoryview, target: Target) -> ImageContents:
        if offload.is_offload_binary(image):
            contents = [inner.content for inner in offload.read_offload_binaries(image)]
        elif identify.is_elf(image):
            contents = ElfFile(image).sections_named(intel_image.SECTION)
        else:
            contents = [image]
        if not contents or not all(map(identify.is_spirv, contents)):
            return OPAQUE  # compiled ahead of time

        is_checked_by_its_linker = target.system == _INTEL or not target.machine.startswith("spirv")
        imports: list[str] = []
        kernels: list[str] = []
        variables: list[str] = []
        for module in map(spirv.SpirvModule, contents):
            if not is_checked_by_its_linker:
                imports += module.imported_by_kernels()
            kernels += module.kernels()
            variables += module.variables()

        undefined = tuple(name for name in imports if not name.startswith(_SUPPLIED) and "__spirv" not in name)
        return ImageContents(dict.fromkeys(kernels, ""), frozenset(variables), undefined=undefined)

    def gpu_named(self, arch: str) -> Target | None:
        return _FOR_ANY_AMD_GPU if arch == _FOR_ANY_AMD_GPU.arch else None

    def is_for_vendor_of(self, image: Image, gpu: Target) -> bool:
        return image.target.system == _AMD and (gpu.machine == "amdgcn" or gpu.key == _FOR_ANY_AMD_GPU.key)

    def runs_on(self, image: Image, gpu: Target) -> bool:
        return True

    def specificity(self, image: Image) -> tuple[int, ...]:
        return (-1,)  # machine code for the GPU is preferred

    def elf_extension(self, is_linked: bool) -> str:
        return ".elf"


def _link_sycl(link: DeviceLink, inputs: list[Extracted]) -> Recipe:
    """Return the recipe that runs clang-sycl-linker. We run it directly, because clang finds that tool only on PATH."""
    words = linker_words(link)
    target = link.target
    arguments: list[Argument] = [
        *inputs,
        f"-triple={target.triple}",
        f"-arch={target.processor}",
        *words,
        "-o",
        Output(),
    ]
    job = link.job(link.parent.toolchain.program(link.plan.linker_role), arguments)
    (outcome,) = yield [job._replace(cacheable=not words)]
    return outcome._replace(content=_for_the_runtime(outcome.content, link))


def _for_the_runtime(linked: ByteRange, link: DeviceLink) -> ByteRange:
    """Return the output of clang-sycl-linker in the form that the runtime takes.

    Up to LLVM 22 that is one bare module. LLVM 23 splits the code into modules, and its runtime takes their container.
    """
    if identify.is_spirv(linked.view()) or link.parent.toolchain.llvm >= _WITH_CONTAINERS:
        return linked
    images = offload.read_offload_binaries(linked.view())
    if len(images) != 1 or not identify.is_spirv(images[0].content):
        label = link.plan.required[0].label
        raise Unsupported(f"{label}: SYCL code for {link.target} has to become one module of SPIR-V, and did not")
    return ByteRange.of_view(images[0].content)


def _link_for_intel(link: DeviceLink, inputs: list[Extracted]) -> Recipe:
    """Return the recipe that links OpenMP code for Intel's GPUs, and wraps it as that LLVM's runtime expects."""
    try:
        (outcome,) = yield [_clang_job(link, inputs)]
    except Undefined as failure:
        if any(name.startswith("__kmpc_") for name in failure.symbols):
            options = " ".join(f"-Xoffload-linker {option}" for option in _PARTIAL)
            failure.add_explanation(f"this LLVM has no OpenMP device runtime for SPIR-V; {options} links without one")
        raise

    def packed(module: ByteRange) -> ByteRange:
        if link.parent.toolchain.llvm < _WITH_CONTAINERS:
            return ByteRange.of_bytes(intel_image.write_intel_image(module))
        strings = {"triple": link.target.triple, "version": "1.0"}
        return ByteRange.of_bytes(offload.write_with_strings(_OPENMP, offload.SPIRV, strings, module))

    return outcome._replace(content=packed(outcome.content))


def _clang_job(link: DeviceLink, inputs: list[Extracted]) -> Job:
    """Return the job in which clang links bitcode to SPIR-V. It knows which translator suits its own bitcode."""
    toolchain = link.parent.toolchain
    target = link.target
    words = linker_words(link)
    translators = _helpers(link, f"llvm-spirv-{toolchain.llvm}", "llvm-spirv", "amd-llvm-spirv")
    needed = "llvm-link" if target.system == _AMD else "spirv-link"
    if not _helpers(link, needed):
        package = f"llvm-{toolchain.llvm}" if target.system == _AMD else "spirv-tools"
        raise ToolchainError(f"{needed} was not found, and {target} needs it; install it (Debian: {package})")
    options = [f"-march={target.processor}"] if target.processor else []
    if target.system == _AMD and not translators and toolchain.llvm >= 22:
        options.append(_BACKEND)

    job = link.clang_job([*options, *inputs, *for_linker(words)])
    compiler = compiler_flags(link)
    helpers = (*translators, *_helpers(link, "llvm-link", "llvm-lto", "spirv-link", f"spirv-link-{toolchain.llvm}"))
    return job._replace(
        program=job.program._replace(parts=(*job.program.parts, *helpers)),
        cacheable=not compiler.needs_clang and compiler.is_understood and set(words) <= set(_PLAIN_OPTIONS),
    )


def _helpers(link: DeviceLink, *names: str) -> list[str]:
    """Return the paths of those of these tools that are installed where clang looks for them."""
    folders = [os.path.dirname(os.path.realpath(link.parent.toolchain.tool("clang"))), *listed_folders("PATH")]
    paths = [first_program_in(folders, name) for name in names]
    return [path for path in paths if path]


DEVICE = Spirv()
