"""The sections in which Intel's icx and icpx keep device code.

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

FINISHED, _ROW_SIZE = ".tgtimg", 16
_BY_MACHINE = rf"(?:{bundle.SECTION_PREFIX}(sycl|openmp)-)?(spir(?:64|v)?(?:_\w+)?)"


class IntelModule(Record):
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
    """Those of the default driver."""
    for name in filter(is_intel_section, bundle.section_names(reader)):
        kind, *words = name.removeprefix(bundle.SECTION_PREFIX).split("-")
        triple, arch = "-".join(words[:3]), "-".join(filter(None, words[3:]))
        may_be_finished = pattern(_BY_MACHINE).fullmatch(name)
        has_finished_images = may_be_finished and reader.sections_named(FINISHED)
        for section in reader.sections_named(name):
            for _, content in concatenated_files(section):
                if not has_finished_images or content[: len(FILE_START)] == FILE_START:
                    yield IntelModule(kind, triple, arch, content)


def finished_modules(file: Sections) -> Iterator[IntelModule]:
    """Yield the images that Intel's tools have linked, decompressed."""
    if not file.sections_named(FINISHED):
        return
    for found in filter(None, map(pattern(_BY_MACHINE).fullmatch, file.section_names(b"spir"))):
        triple = found[2].replace("spirv", "spir64") + "-unknown-unknown"
        for section in file.sections_named(found[0]):
            bitcode = pattern(FILE_START).search(section) if found[1] == "openmp" else None
            for content in _images_in(section[: bitcode.start()] if bitcode else section):
                yield IntelModule(found[1] or "sycl", triple, "", content)


def _images_in(section: memoryview) -> Iterator[memoryview]:
    """What was compiled ahead of time stays one piece."""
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
    return sum(map(len, file.sections_named(FINISHED))) // _ROW_SIZE


def named_kernels(file: Sections) -> set[str]:
    """SYCL's, in a linked file. Objects from the new driver have no list, but their host code asks for each by name."""
    listed = (text.partition(".") for section in file.sections_named(".tgtsym") for text in decode(section).split("\0"))
    names = {name for side, _, name in listed if side.startswith("sycl-") and name.startswith("_ZTS")}
    texts = (
        text for section in file.sections_named(".rodata") for text in pattern(rb"\0(_ZTS\w+)(?=\0)").findall(section)
    )
    return names | {text.decode() for text in texts}


def object_with(target: str, bitcode: ByteRange) -> ByteRange:
    """As the default driver writes one, with nothing but this SYCL code."""
    device, host = (
        DataSection(bundle.SECTION_PREFIX + name, 1) for name in (f"sycl-{target}", "host-x86_64-unknown-linux-gnu")
    )
    device.add_ranges([bitcode])
    host.add(b"\0")
    return ByteRange.of_bytes(b"".join(part.view() for part in write_elf("x86_64", [device, host])))
