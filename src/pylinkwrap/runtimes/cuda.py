"""Registers images with NVIDIA's CUDA runtime, which takes them in a fat binary that NVIDIA's `fatbinary` makes."""

from __future__ import annotations

from pylinkwrap.devices.table import arguments_for
from pylinkwrap.formats import fatbin
from pylinkwrap.formats.binary import ByteRange, decode
from pylinkwrap.formats.compression import ZSTD, Compression
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.ptx import TRIPLE
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.jobs.job import Argument, Job, Output, Program
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.runtimes.base import (
    FAT_BINARY_SOURCE,
    FatBinary,
    FatBinaryRuntime,
    RegistrationFunctions,
    RegistrationSource,
    StoredImage,
    image_as_file,
    is_managed,
    run_job,
)
from pylinkwrap.toolchain.cuda import cuda_library_folders, find_cuda_tool
from pylinkwrap.toolchain.toolchain import Toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from pylinkwrap.formats.sections import Sections

# nvcc calls these with a null kernel if its device pass never instantiated that kernel.
NULL_LAUNCHERS = ("cudaLaunchKernel", "cudaLaunchKernel_ptsz")


class Cuda(FatBinaryRuntime):
    """NVIDIA's libcudart."""

    devices = ("nvptx",)
    libraries = ("cudart",)
    package = "the CUDA toolkit"
    launch_functions = ("cudaLaunchKernel", "cudaLaunchKernel_ptsz", "cudaLaunchKernelExC", "cudaLaunchKernelExC_ptsz",
                        "cudaLaunchCooperativeKernel", "cudaGetFuncBySymbol", "cudaGraphAddKernelNode")  # fmt: skip
    registration_functions = RegistrationFunctions(
        fat_binary="__cudaRegisterFatBinary",
        kernel="__cudaRegisterFunction",
        variable="__cudaRegisterVar",
        managed_variable="__cudaRegisterManagedVar",
        end="__cudaRegisterFatBinaryEnd",
        passes_host_size=False,
    )
    wrapper_magic = 0x466243B1
    wrapper_section = ".nvFatBinSegment"
    alignment = 8

    def registration_source(self, entries: Iterable[Entry]) -> RegistrationSource:
        """Return the C code for CUDA.

        The code for managed variables makes the runtime start with the program, so it is compiled in only if there are
        any.
        """
        defines = ["-DFOR_CUDA"]
        if any(map(is_managed, entries)):
            defines.append("-DHAS_MANAGED")
        return RegistrationSource((FAT_BINARY_SOURCE,), tuple(defines))

    def library_dirs(self, toolchain: Toolchain, options: Options) -> list[str]:
        return toolchain.runtime_dirs + cuda_library_folders(toolchain, options.cuda_path)

    def fat_binary(self, images: list[Image], link: Link) -> list[ByteRange]:
        arguments: list[Argument] = ["-64", "--create", Output()]
        quote = '"' if "," in link.runner.workspace.path() else ""  # commas separate the parts of --image3
        for image in images:
            number = image.target.processor.removeprefix("sm_")
            arguments.append(image_as_file(image, f"--image3=kind=elf,sm={number},file={quote}", quote))
        for image in _images_with_ptx(images, link):
            number = image.target.processor.removeprefix("sm_")
            as_ptx = image._replace(content=image.ptx or image.content, file_name=f"{image.file_name}.ptx")
            arguments.append(image_as_file(as_ptx, f"--image3=kind=ptx,sm={number},file={quote}", quote))
        tool = Program(find_cuda_tool("fatbinary", link.toolchain, _cuda_path(images[0], link)))
        content = run_job(Job(tool, arguments, "cuda.fatbin", "bundling the CUDA images"), link).content
        compression = link.options.compression
        if compression is None:
            return [content]

        def compress() -> bytes:
            return fatbin.compressed(content.view(), compression)

        slot = link.runner.slot("compressed fat binary", [content, ascii(compression)], [])
        return [ByteRange.of_bytes(slot.value_or(compress))]

    def fat_binary_at(self, data: memoryview, offset: int) -> FatBinary:
        binary = fatbin.fatbin_at(data, offset)
        return FatBinary(offset, binary, list(map(_stored, fatbin.list_fatbins(binary)[0])))

    def rewritten(
        self, fat_binary: FatBinary, kept: Collection[int], compression: Compression | None
    ) -> tuple[bytes, str | None]:
        content = fatbin.with_entries_of(fat_binary.content, kept)
        return fatbin.compressed(memoryview(content), compression) if compression else content, None


def _images_with_ptx(images: list[Image], link: Link) -> list[Image]:
    """Return the images of clang's code whose PTX the options ask for. Warn if such an image has none.

    `compute_NN` asks for the PTX of the newest image that sm_NN could use. nvcc's objects keep their PTX by themselves.
    """
    options = link.options
    candidates = [image for image in images if not image.contents.is_opaque] if options.keeps_ptx else []
    wanted = [image for image in candidates if {"all", image.target.arch}.intersection(options.included_ptx)]
    for name in options.ptx_archs if candidates else ():
        usable = [image for image in candidates if fatbin.number_of(image.target.arch) <= fatbin.number_of(name)]
        newest = max(usable or candidates, key=lambda image: fatbin.number_of(image.target.arch))
        if newest not in wanted:
            wanted.append(newest)

    if lacking := [image.target.arch for image in wanted if image.ptx is None]:
        problem = f"{link.inputs.output} gets no PTX for {', '.join(lacking)}, because some of its code is machine code"
        link.diagnostics.warn(f"{problem}. Compile all of its CUDA files with clang and -foffload-lto")
    return [image for image in wanted if image.ptx is not None]


def referenced_kernel_patterns(file: Sections) -> list[str]:
    """Return nvcc's patterns for the kernels that the file's host code refers to."""
    return _patterns_in(file, (".nvHRKE", ".nvHRKI"))


def referenced_variable_patterns(file: Sections) -> list[str]:
    """Return nvcc's patterns for the device variables and constants that the file's host code refers to."""
    return _patterns_in(file, (".nvHRDE", ".nvHRDI", ".nvHRCE", ".nvHRCI"))


def _patterns_in(file: Sections, section_names: tuple[str, ...]) -> list[str]:
    """Return the strings in the sections with these names."""
    patterns = []
    for name in section_names:
        for section in file.sections_named(name):
            patterns += [text for text in decode(section).split("\0") if text]
    return patterns


def _stored(entry: fatbin.FatEntry) -> StoredImage:
    """Describe one entry of a fat binary as a stored image."""
    return StoredImage(
        "cuda",
        TRIPLE,
        entry.arch,
        size=len(entry.payload) * entry.size // max(entry.plain_size, 1),  # concatenated entries share a payload
        load=entry.content if entry.kind in fatbin.READABLE_KINDS else None,
        is_machine_code=entry.kind == fatbin.CUBIN,
        needs="driver 550 (CUDA 12.4)" if entry.compression == ZSTD else None,
        is_ptx=entry.kind in (fatbin.PTX, fatbin.RELOCATABLE_PTX),
        stored=entry.payload if entry.size == entry.plain_size else None,
    )


def _cuda_path(image: Image, link: Link) -> str:
    """Return the CUDA folder that the user named, either to us or to the device compiler of this image's target."""
    for_compiler = reversed(arguments_for(image.target, link.options.device_compiler))
    named = (flag.removeprefix("--cuda-path=") for flag in for_compiler if flag.startswith("--cuda-path="))
    return link.options.cuda_path or next(named, "")


RUNTIME = Cuda()
