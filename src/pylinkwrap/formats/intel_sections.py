"""The sections in which Intel's icx and icpx keep device code.

    __CLANG_OFFLOAD_BUNDLE__sycl-TRIPLE[-GPU]   bitcode, from the default driver; the new one uses .llvm.offloading
    __CLANG_OFFLOAD_BUNDLE__openmp-MACHINE      bitcode
    __CLANG_OFFLOAD_BUNDLE__KIND-MACHINE        finished images, one after another; the new driver names it MACHINE
    .tgtimg                                     the address and size of each finished image
    .tgtsym                                     KIND-TRIPLE.SYMBOL for each device function, ended by NUL

A finished image may be one zstd frame. `ld -r` puts the modules of several objects into one section.
"""

from __future__ import annotations

from pylinkwrap.formats import bundle, compression, identify, offload, spirv
from pylinkwrap.formats.binary import Extent, decode, pattern
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Sections = Callable[[str], list[memoryview]]

FINISHED, _ROW_SIZE = ".tgtimg", 16
_BY_MACHINE = rf"(?:{bundle.SECTION_PREFIX}(sycl|openmp)-)?(spir(?:64|v)?(?:_\w+)?)"
_START_OF_BITCODE = rb"BC\xc0\xde\x35\x14\0\0"


class Module(Record):
    kind: str
    triple: str
    arch: str
    content: memoryview


def unlinked_modules(reader: ObjectFile) -> Iterator[Module]:
    """Those of the default driver."""
    for name in bundle.section_names(reader):
        kind, *words = name.removeprefix(bundle.SECTION_PREFIX).split("-")
        triple, arch = "-".join(words[:3]), "-".join(filter(None, words[3:]))
        may_be_finished = pattern(_BY_MACHINE).fullmatch(name)
        for section in reader.sections_named(name) if kind == "sycl" or may_be_finished else ():
            starts = [found.start() for found in pattern(_START_OF_BITCODE).finditer(section)]
            if not may_be_finished or not reader.sections_named(FINISHED):
                starts = sorted({0, *starts})
            for start, end in zip(starts, [*starts[1:], len(section)], strict=False):
                yield Module(kind, triple, arch, section[start:end])


def finished_modules(names: list[str], sections_named: Sections) -> Iterator[Module]:
    """Of a file with sections of these names. They come decompressed."""
    for found in filter(None, map(pattern(_BY_MACHINE).fullmatch, names)) if FINISHED in names else ():
        triple = found[2].replace("spirv", "spir64") + "-unknown-unknown"
        for section in sections_named(found[0]):
            bitcode = pattern(_START_OF_BITCODE).search(section) if found[1] == "openmp" else None
            for content in _images_in(section[: bitcode.start()] if bitcode else section):
                yield Module(found[1] or "sycl", triple, "", content)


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


def image_count(sections_named: Sections) -> int:
    return sum(map(len, sections_named(FINISHED))) // _ROW_SIZE


def named_kernels(sections_named: Sections) -> set[str]:
    """SYCL's, in a linked file. Objects from the new driver have no list, but their host code asks for each by name."""
    listed = (text.partition(".") for section in sections_named(".tgtsym") for text in decode(section).split("\0"))
    names = {name for side, _, name in listed if side.startswith("sycl-") and name.startswith("_ZTS")}
    texts = (text for section in sections_named(".rodata") for text in pattern(rb"\0(_ZTS\w+)(?=\0)").findall(section))
    return names | {text.decode() for text in texts}


def object_with(target: str, bitcode: Extent) -> Extent:
    """As the default driver writes one, with nothing but this SYCL code."""
    device, host = (
        DataSection(bundle.SECTION_PREFIX + name, 1) for name in (f"sycl-{target}", "host-x86_64-unknown-linux-gnu")
    )
    device.add_extents([bitcode])
    host.add(b"\0")
    return Extent.of_bytes(b"".join(part.view() for part in write_elf("x86_64", [device, host])))
