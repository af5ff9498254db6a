"""This module reads the sections in which Intel's icx and icpx keep device code.

    __CLANG_OFFLOAD_BUNDLE__sycl-TRIPLE[-GPU]   bitcode, from the default driver; the new one uses .llvm.offloading
    __CLANG_OFFLOAD_BUNDLE__openmp-MACHINE      bitcode
    __CLANG_OFFLOAD_BUNDLE__KIND-MACHINE        finished images, one after another; the new driver names it MACHINE
    .tgtimg                                     the address and size of each finished image
    .tgtsym                                     KIND-TRIPLE.SYMBOL for each device function, ended by NUL

A finished image may be one zstd frame. `ld -r` puts the modules of several objects into one section.
"""

from __future__ import annotations

from pylinkwrap.formats import bundle, compression, identify, intel_image, offload, spirv
from pylinkwrap.formats.binary import ByteRange, contains, decode, encode, pattern
from pylinkwrap.formats.bitstream import FILE_START, concatenated_files
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.sections import Sections

FINISHED = ".tgtimg"
_ROW_SIZE = 16
_BY_MACHINE = rf"(?:{bundle.SECTION_PREFIX}(sycl|openmp)-)?(spir(?:64|v)?(?:_\w+)?)"


class IntelModule(Record):
    """One bitcode module or finished image. `kind` is "sycl" or "openmp"."""

    kind: str
    triple: str
    arch: str
    content: memoryview


def is_intel_section(name: str) -> bool:
    """Tell whether a `__CLANG_OFFLOAD_BUNDLE__` section is from icx or icpx."""
    return name.startswith(f"{bundle.SECTION_PREFIX}sycl-") or bool(pattern(_BY_MACHINE).fullmatch(name))


def holds_spirv(image: memoryview) -> bool:
    """Tell whether a finished image is SPIR-V, bare or in Intel's ELF container."""
    return identify.is_spirv(image) or (identify.is_elf(image) and contains(image, encode(intel_image.SECTION)))


def unlinked_modules(reader: Sections) -> Iterator[IntelModule]:
    """Yield the modules that Intel's default driver put into an object, and that are not linked yet."""
    for name in filter(is_intel_section, bundle.section_names(reader)):
        offload_kind, *words = name.removeprefix(bundle.SECTION_PREFIX).split("-")
        triple = "-".join(words[:3])
        arch = "-".join(filter(None, words[3:]))
        may_be_finished = pattern(_BY_MACHINE).fullmatch(name)
        has_finished_images = may_be_finished and reader.sections_named(FINISHED)
        for section in reader.sections_named(name):
            for _, content in concatenated_files(section):
                if not has_finished_images or content[: len(FILE_START)] == FILE_START:
                    yield IntelModule(offload_kind, triple, arch, content)


def finished_modules(file: Sections) -> Iterator[IntelModule]:
    """Yield the images that Intel's tools have linked, decompressed."""
    if not file.sections_named(FINISHED):
        return
    for name in file.section_names(b"spir"):
        match = pattern(_BY_MACHINE).fullmatch(name)
        if match is None:
            continue
        offload_kind = match[1] or "sycl"
        triple = match[2].replace("spirv", "spir64") + "-unknown-unknown"

        for section in file.sections_named(name):
            # For OpenMP, unlinked bitcode may follow the images in the same section.
            if offload_kind == "openmp" and (bitcode := pattern(FILE_START).search(section)):
                section = section[: bitcode.start()]
            for content in _images_in(section):
                yield IntelModule(offload_kind, triple, "", content)


def _images_in(section: memoryview) -> Iterator[memoryview]:
    """Yield the images in a section, decompressed. Code that was compiled ahead of time is not split up."""
    start = offload.skip_zeros(section, 0)
    while rest := section[start:]:
        if rest[:4] == compression.ZSTD_MAGIC:
            image, size = compression.first_zstd_frame(rest)
        else:
            size = spirv.module_size(rest) if identify.is_spirv(rest) else len(rest)
            image = rest[:size]
        yield image
        start = offload.skip_zeros(section, start + size)


def image_count(file: Sections) -> int:
    """Return how many finished images the file lists."""
    return sum(map(len, file.sections_named(FINISHED))) // _ROW_SIZE


def named_kernels(file: Sections) -> set[str]:
    """Return the names of the SYCL kernels that a linked file mentions.

    Objects from the new driver have no list in .tgtsym, but their host code asks for each kernel by name.
    """
    names = set()
    for section in file.sections_named(".tgtsym"):
        for row in decode(section).split("\0"):
            target, _, name = row.partition(".")
            if target.startswith("sycl-") and name.startswith("_ZTS"):
                names.add(name)

    for section in file.sections_named(".rodata"):
        names.update(text.decode() for text in pattern(rb"\0(_ZTS\w+)(?=\0)").findall(section))
    return names


def object_with(target: str, bitcode: ByteRange) -> ByteRange:
    """Return a host object that holds nothing but this SYCL bitcode, as Intel's default driver would write it."""
    device = DataSection(f"{bundle.SECTION_PREFIX}sycl-{target}", alignment=1)
    device.add_ranges([bitcode])
    host = DataSection(f"{bundle.SECTION_PREFIX}host-x86_64-unknown-linux-gnu", alignment=1)
    host.add(b"\0")
    return ByteRange.of_bytes(b"".join(part.view() for part in write_elf("x86_64", [device, host])))
