"""Lists the device images that a file holds, in whichever sections and containers.

Images come one fat binary at a time, and an image is read only when a caller asks for it. So a library with gigabytes
of compressed code needs little memory.
"""

from __future__ import annotations

from pylinkwrap.formats import bundle, intel_sections, offload
from pylinkwrap.formats.bitstream import concatenated_files
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION
from pylinkwrap.runtimes.base import FatBinary, StoredImage
from pylinkwrap.runtimes.table import RUNTIMES, preferred_runtime, runtime_for, runtime_numbered

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from pylinkwrap.formats.sections import Sections


def stored_images(file: Sections, *, unlinked: bool = False) -> Iterator[StoredImage]:
    """Yield the images of all the file's fat binaries."""
    for fat_binary in fat_binaries(file, unlinked=unlinked):
        yield from fat_binary.images


def fat_binaries(file: Sections, *, unlinked: bool = False) -> Iterator[FatBinary]:
    """Yield the fat binaries of a file. A section of offload binaries counts as one.

    With `unlinked`, add the relocatable code of nvcc, icpx and HIP's default driver. The code in `.llvm.offloading` is
    always listed, because that section is the same before and after the device link.
    """
    yield from _in_offload_sections(file)
    for runtime in RUNTIMES:
        yield from fat_binaries_of(runtime, file)

    if unlinked:
        for runtime in RUNTIMES:
            yield from unlinked_fat_binaries_of(runtime, file)
        yield from _as_one(_in_bundle_sections(file))
    yield from _as_one(finished_by_intel(file))


def outside_fat_binaries(file: Sections) -> Iterator[FatBinary]:
    """Yield the groups of images that are not in CUDA's or HIP's own containers, linked or not."""
    yield from _in_offload_sections(file)
    yield from _as_one(_in_bundle_sections(file))
    yield from _as_one(finished_by_intel(file))


def _in_offload_sections(file: Sections) -> Iterator[FatBinary]:
    for section in file.sections_named(OFFLOAD_SECTION) + file.sections_named(SEALED_OFFLOAD_SECTION):
        yield FatBinary(0, section, list(map(_from_offload_binary, offload.read_offload_binaries(section))))


def fat_binaries_of(runtime: str, file: Sections) -> Iterator[FatBinary]:
    """Yield the finished fat binaries of a runtime that has a container of its own, as CUDA and HIP have."""
    name = RUNTIMES[runtime].image_section
    if name != OFFLOAD_SECTION:
        for section in file.sections_named(name):
            yield from runtime_for(runtime).fat_binaries_in(section)


def unlinked_fat_binaries_of(runtime: str, file: Sections) -> Iterator[FatBinary]:
    """Yield the fat binaries with relocatable code for this runtime. A program keeps them after its device link."""
    for name in RUNTIMES[runtime].unlinked_sections:
        for section in file.sections_named(name):
            yield from runtime_for(runtime).fat_binaries_in(section)


def finished_by_intel(file: Sections) -> Iterator[StoredImage]:
    """Yield the images that Intel's tools have linked."""
    for runtime, triple, arch, content in intel_sections.finished_modules(file):
        # An OpenMP image has a table of its own, by which the entries find variables of other names.
        is_opaque = runtime == "openmp" or not intel_sections.holds_spirv(content)
        yield StoredImage.of_content(runtime, triple, arch, content)._replace(is_opaque=is_opaque)


def _from_offload_binary(image: offload.OffloadImage) -> StoredImage:
    """Describe the image of an offload binary. One without an offload kind gets the default runtime."""
    runtime = runtime_numbered(image.kind_number) if image.kind_number else preferred_runtime(set())
    return StoredImage.of_content(runtime, image.triple, image.arch, image.content)


def _in_bundle_sections(file: Sections) -> Iterator[StoredImage]:
    """Yield the device code of an object that has a `__CLANG_OFFLOAD_BUNDLE__` section for each target."""
    for name in bundle.section_names(file):
        runtime, triple, arch = bundle.split_id(name.removeprefix(bundle.SECTION_PREFIX))
        if runtime == "host" or intel_sections.is_intel_section(name):
            continue
        for section in file.sections_named(name):
            if runtime.startswith("hip"):
                for _, bitcode in concatenated_files(section):
                    yield StoredImage.of_content("hip", triple, arch, bitcode)
            else:
                yield StoredImage.of_content(runtime, triple, arch, section)._replace(is_opaque=True)

    for module in intel_sections.unlinked_modules(file):
        yield StoredImage.of_content(*module)


def _as_one(images: Iterable[StoredImage]) -> Iterator[FatBinary]:
    """Group images that have no container."""
    if listed := list(images):
        yield FatBinary(0, memoryview(b""), listed)
