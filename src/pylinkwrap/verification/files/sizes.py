"""What the device code in any file takes. One image is read at a time, so a large library needs little memory."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import device_for, parse_target, read_contents, target_told_by
from pylinkwrap.errors import InputError, LinkError
from pylinkwrap.formats import bundle, elf, identify, offload
from pylinkwrap.formats.binary import Extent, read_file
from pylinkwrap.formats.elf_sections import SHT_NOBITS
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION, SHARED_CODE_SECTION
from pylinkwrap.formats.stored.shared_units import units_in
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.model.image import Cost, form_of
from pylinkwrap.record import Record
from pylinkwrap.runtimes.base import Stored
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for, section_for_container
from pylinkwrap.verification.files.finished import read_finished
from pylinkwrap.verification.files.units import images_of_other_tools, read_units

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator


class Weighed(Record):
    gpu: str
    form: str
    stored: int
    plain: int  # once it is decompressed
    code: int
    debug: int
    kernels: list[Cost]


def weigh_images(path: str) -> Iterator[Weighed]:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("it is not a regular file")
        yield from map(_weighed, _stored_in(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except LinkError as error:
        raise InputError(f"{path}: {error.message.removeprefix(path + ': ')}") from None


def _stored_in(path: str) -> Iterator[Stored]:
    view = read_file(path)
    head = bytes(view[: identify.HEAD_SIZE])
    kind, container = identify.identify(head), section_for_container(head)
    is_image = identify.is_elf(view) and parse_target(elf.machine_of(head)).traits.is_gpu
    if container:
        yield from _in_sections(lambda name: [view] if name == container else [])
    elif is_image or kind == identify.OTHER:
        images = (image for unit in read_units(path) for image in unit.images)
        yield from (_whole(image.target.triple, image.target.arch, image.content.view()) for image in images)
    elif kind == identify.SHARED:
        file = read_finished(view)
        yield from _in_sections(file.sections_named)
        others = images_of_other_tools([section.name for section in file.sections], file.sections_named)
        yield from (_whole(image.target.triple, "", image.content.view()) for group in others for image in group)
        offered = (
            (piece for unit in units_in(path) for piece in unit.pieces)
            if file.sections_named(SHARED_CODE_SECTION)
            else ()
        )
        yield from (_whole(piece.triple, piece.arch, piece.content.view()) for piece in offered)
    else:
        for reader in filter(None, (identify.open_object(content) for _, content in objects_in(path))):
            yield from _in_sections(reader.sections_named)
            for name in bundle.section_names(reader):
                side, triple, arch = bundle.split_id(name.removeprefix(bundle.SECTION_PREFIX))
                yield from (_whole(triple, arch, each) for each in reader.sections_named(name) if side != "host")


def _in_sections(sections_named: Callable[[str], list[memoryview]]) -> Iterator[Stored]:
    for section in sections_named(OFFLOAD_SECTION) + sections_named(SEALED_OFFLOAD_SECTION):
        yield from (_whole(image.triple, image.arch, image.content) for image in offload.read_offload_binaries(section))
    for kind, row in RUNTIMES.items():
        runtime = runtime_for(kind)
        names = {row.image_section, *runtime.other_sections} - {OFFLOAD_SECTION}
        for section in (section for name in sorted(names) for section in sections_named(name)):
            yield from (image for binary in runtime.each_fat_binary(section) for image in binary.images)


def _whole(triple: str, arch: str, content: memoryview) -> Stored:
    return Stored(triple, arch, True, len(content), lambda: content)


def _weighed(stored: Stored) -> Weighed:
    if stored.content is None:
        return Weighed(stored.arch, "NVIDIA's IR", stored.size, stored.size, 0, 0, [])
    content = stored.content()
    target = parse_target(stored.triple, stored.arch) if stored.triple else target_told_by(Extent.of_view(content))
    gpu, form = target.arch or target.machine, form_of(Extent.of_view(content))
    if not identify.is_elf(content):
        contents = read_contents(content, target) if identify.is_bitcode(content) else None
        kernels = [Cost(name, 0) for name in contents.kernels] if contents and contents.marks_kernels else []
        return Weighed(gpu, form, stored.size, len(content), len(content), 0, kernels)
    file = elf.ElfFile(content)
    filled = [section for section in file.sections if section.type != SHT_NOBITS]
    code = sum(section.size for section in filled if section.flags & elf.SHF_EXECINSTR)
    debug = sum(section.size for section in filled if "debug_" in section.name and not section.flags & elf.SHF_ALLOC)
    form = "unlinked" if file.is_relocatable else form
    return Weighed(gpu, form, stored.size, len(content), code, debug, device_for(target).costs(file, target))
