"""Registers images with AMD's HIP runtime, which takes them in clang's offload bundle."""

from __future__ import annotations

from pylinkwrap.formats import bundle
from pylinkwrap.formats.binary import ByteRange, contains
from pylinkwrap.formats.compression import LZ4, MAX_DECOMPRESSED, ZSTD, Compression
from pylinkwrap.formats.entries import Entry
from pylinkwrap.host.arguments.calling_driver import driver_words
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.versions import llvm_of
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.base import (
    FAT_BINARY_SOURCE,
    FatBinary,
    FatBinaryRuntime,
    Payload,
    RegistrationFunctions,
    RegistrationSource,
    StoredImage,
    image_as_file,
    run_job,
)
from pylinkwrap.toolchain.rocm import rocm_library_folders
from pylinkwrap.toolchain.toolchain import Toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

FUNCTIONS = RegistrationFunctions(
    fat_binary="__hipRegisterFatBinary",
    kernel="__hipRegisterFunction",
    variable="__hipRegisterVar",
    managed_variable="__hipRegisterManagedVar",
    end="__hipUnregisterFatBinary",
)

# The runtime passes only this many bytes of an uncompressed bundle's index to the library that parses the index.
_LARGEST_INDEX = 4096
_FIRST_LLVM_WITH_COMPRESSION = 18  # the compiler of ROCm 6.2
NO_LZ4 = "HIP's runtime cannot read LZ4, so its bundles are compressed with zstd"
_MANAGED_SUFFIX = b".managed\0"
_WAY_OUT = "stays uncompressed unless you give --compress=zstd"
_MANAGED_STAYS_PLAIN = f"a bundle with a managed variable {_WAY_OUT}, because ROCm 6.4 has aborted on such a bundle"
_FIRST_RELEASES = {3: "ROCm 6.4"}  # the first that loads each recent version of the compressed bundle


class Hip(FatBinaryRuntime):
    """AMD's libamdhip64."""

    devices = ("amdgpu", "spirv")
    libraries = ("amdhip64",)
    package = "ROCm; Debian: libamdhip64-dev"
    launch_functions = ("hipLaunchKernel", "hipLaunchKernel_spt", "hipLaunchKernelExC", "hipExtLaunchKernel",
                        "hipLaunchCooperativeKernel", "hipGetFuncBySymbol", "hipGraphAddKernelNode")  # fmt: skip
    registration_functions = FUNCTIONS
    wrapper_magic = 0x48495046
    wrapper_section = ".hipFatBinSegment"
    alignment = bundle.ALIGNMENT

    def registration_source(self, entries: Iterable[Entry]) -> RegistrationSource:
        return RegistrationSource((FAT_BINARY_SOURCE,))

    def add_images(self, images: list[Image], payload: Payload, link: Link) -> None:
        """Store the fat binary, and define the symbols that the objects of HIP's default driver leave undefined.

        All objects get one handle, so they share one copy of the device's variables.
        """
        names = [name for name in payload.registration_symbols if name.startswith("__hip_fatbin")]
        names_of_handle = [name for name in payload.registration_symbols if name.startswith("__hip_gpubin_handle")]
        self.add_fat_binary(images, payload, link, names, names_of_handle)

    def is_bookkeeping(self, symbol: str) -> bool:
        return symbol.startswith(("__hip_cuid_", "__oclc_"))

    def advice_on_symbol(self, symbol: str, target: Target, *, is_duplicate: bool) -> str | None:
        if not is_duplicate or not symbol.startswith("__hip_cuid_"):
            return None
        return (
            "clang tells files apart by their path and options as they were given, and two objects had the same, as"
            " when one file name is compiled in two folders. Compile them with -fuse-cuid=random, or give each its own"
            " -cuid=. If they are one object that the link names twice, name it once"
        )

    def library_dirs(self, toolchain: Toolchain, options: Options) -> list[str]:
        return rocm_library_folders(toolchain, options.rocm_paths)

    def fat_binary(self, images: list[Image], link: Link) -> list[ByteRange]:
        """Return the bundle of the images.

        It is compressed on request, or if its index is too large for the runtime.
        """
        named_images = zip(_bundle_ids(images), images, strict=True)
        index, *contents = bundle.write_bundle([(name, image.content) for name, image in named_images])
        if not link.options.compress and index.size <= _LARGEST_INDEX:
            return [index, *contents]
        is_asked_by_name = link.options.compression_format == ZSTD or "--offload-compress" in driver_words()
        has_managed_variable = any(contains(image.content.view(), _MANAGED_SUFFIX) for image in images)
        if has_managed_variable and not is_asked_by_name and index.size <= _LARGEST_INDEX:
            link.diagnostics.warn(f"{link.inputs.output}: {_MANAGED_STAYS_PLAIN}")
            return [index, *contents]
        if link.options.compression_format == LZ4:
            link.diagnostics.warn(NO_LZ4)
        compressed = run_job(_compressing_job(images, link), link)
        is_format_chosen = "COMPRESSED_BUNDLE_FORMAT_VERSION" in link.environment
        return [compressed.content] if is_format_chosen else bundle.in_oldest_format(compressed.content)

    def fat_binary_at(self, data: memoryview, offset: int) -> FatBinary:
        stored = bundle.StoredBundle(data[offset:])
        needs = _FIRST_RELEASES.get(stored.version)
        plain_size = max(sum(size for _, _, size in stored.images), 1)
        stored_share = min(len(stored.content) / plain_size, 1)

        images = []
        for number, (triple, arch, size) in enumerate(stored.images):
            load = stored.loader(number)
            is_machine_code = not triple.startswith("spirv") and arch != "amdgcnspirv"
            image = StoredImage("hip", triple, arch, round(size * stored_share), load, is_machine_code, needs=needs)
            images.append(image)
        return FatBinary(offset, stored.content, images)

    def rewritten(
        self, fat_binary: FatBinary, kept: Collection[int], compression: Compression | None
    ) -> tuple[bytes, str | None]:
        """Return the bundle with only the `kept` images. A bundle that was compressed stays compressed."""
        remark = NO_LZ4 if compression and compression.method == LZ4 else None
        level = compression.level if compression else None
        was_compressed = bundle.is_compressed(fat_binary.content)
        if was_compressed and len(kept) == len(fat_binary.images) and level is None:
            return bytes(fat_binary.content), remark

        content = bundle.with_images_of(fat_binary.content, kept)
        if not was_compressed:
            if compression is None or not kept:
                return content, None
            if reason := _why_not_to_compress(memoryview(content), compression):
                return content, reason
        return bundle.compressed(content, level), remark


def _why_not_to_compress(content: memoryview, compression: Compression) -> str | None:
    """Say why some runtime that loads this bundle might not load it once it is compressed, or return None."""
    if len(content) > MAX_DECOMPRESSED:
        return f"a bundle of more than {MAX_DECOMPRESSED >> 30} GiB stays uncompressed"
    if compression.method == ZSTD:  # the user has decided
        return None

    if contains(content, _MANAGED_SUFFIX):
        return _MANAGED_STAYS_PLAIN
    stored = bundle.StoredBundle(content)
    if 0 < llvm_of(stored.loader(0)()) < _FIRST_LLVM_WITH_COMPRESSION:
        return f"a bundle from ROCm 6.1 or earlier {_WAY_OUT}, because those runtimes cannot decompress it"
    return None


def _bundle_ids(images: list[Image]) -> list[str]:
    """Return the id that `clang --hip-link` gives each of the images of one bundle.

    The kind `hipv4` tells the runtime to take the processor from the id. For the kind `hip`, ROCm 6.4 looks the
    processor up in a table that lacks some GPUs, so clang uses that kind only for a bundle of SPIR-V alone.
    """
    has_machine_code = any(image.target.machine == "amdgcn" for image in images)
    offload_kind = "hipv4" if has_machine_code else "hip"
    return [bundle.join_id(offload_kind, image.target.triple, image.target.arch) for image in images]


def _compressing_job(images: list[Image], link: Link) -> Job:
    """Return the job in which clang-offload-bundler makes a compressed bundle of the images."""
    targets = ",".join([bundle.HOST_ID, *_bundle_ids(images)])
    arguments: list[Argument] = ["-type=o", f"-bundle-align={bundle.ALIGNMENT}", "-compress", f"-targets={targets}"]
    if level := link.options.compression_level:
        arguments.append(f"-compression-level={level}")
    arguments.append(Extracted("host.empty", ByteRange.of_bytes(b""), "the host", "-input="))
    arguments += [*(image_as_file(image, "-input=") for image in images), Output("-output=")]
    return Job(link.toolchain.program("bundler"), arguments, "hip.fatbin", "bundling the HIP images")


RUNTIME = Hip()
