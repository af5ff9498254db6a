"""Measures the device code in any file. One image is read at a time, so a large library needs little memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pylinkwrap.devices.table import device_for, read_contents
from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf, elf_sections, identify
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.elf_sections import SHT_NOBITS
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION
from pylinkwrap.formats.stored.shared_units import units_in
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.model.image import Cost, form_of
from pylinkwrap.runtimes.base import StoredImage
from pylinkwrap.verification.files.linked import LinkedFile
from pylinkwrap.verification.files.other_places import fat_binaries_in_data, notes_on_other_places
from pylinkwrap.verification.files.parts import FilePart, ShowProgress, errors_of, parts_of


class ImageSizes(NamedTuple):
    """The sizes of one image and of its parts, in bytes."""

    gpu: str
    form: str
    stored: int
    uncompressed: int
    code: int
    debug: int
    kernels: list[Cost]


def image_sizes(path: str, notes: list[str], progress: ShowProgress | None = None) -> Iterator[ImageSizes]:
    """Yield the sizes of each image in a file, linked or not, and add notes on unusual places. Raise InputError."""
    for part in parts_of(path, progress):
        with errors_of(part.origin.label):
            yield from map(_measure, _images_in(part))

            file = open_elf(path) if isinstance(part.file, LinkedFile) else part.file
            if isinstance(file, elf.ElfFile):
                notes += [f"{part.origin.label}: {note}" for note in notes_on_other_places(file)]
                for _, fat_binary in fat_binaries_in_data(file):
                    yield from map(_measure_if_readable, fat_binary.images)


def _measure_if_readable(stored: StoredImage) -> ImageSizes:
    """Return the sizes of an image in a file's data. Its owner may have encrypted it, and then only its size counts."""
    try:
        return _measure(stored)
    except InputError:
        return ImageSizes(stored.arch, "unreadable", stored.size, stored.size, 0, 0, [])


def _images_in(part: FilePart) -> Iterator[StoredImage]:
    """Yield the images of the part's fat binaries, and then the device objects that it exports."""
    for fat_binary in part.fat_binaries(unlinked=True):
        yield from fat_binary.images

    if isinstance(part.file, LinkedFile) and part.file.sections_named(SHARED_CODE_SECTION):
        for unit in units_in(part.origin.path):
            for device_object in unit.objects:
                yield StoredImage.of_content(
                    device_object.runtime, device_object.triple, device_object.arch, device_object.content.view()
                )


def _measure(stored: StoredImage) -> ImageSizes:
    """Decompress one image, and return its sizes."""
    if stored.load is None:
        return ImageSizes(stored.arch, "NVIDIA's IR", stored.size, stored.size, 0, 0, [])
    content = stored.load()
    target = stored.target_of(content)
    gpu = target.arch or target.machine
    form = form_of(ByteRange("", 0, len(content), content))
    if not identify.is_elf(content):
        kernels = []
        if identify.is_bitcode(content) or identify.is_tile_ir(content):
            contents = read_contents(content, target)
            if contents.marks_kernels:
                kernels = [Cost(name, 0) for name in contents.kernels]
        return ImageSizes(gpu, form, stored.size, len(content), len(content), 0, kernels)
    file = elf.ElfFile(content)
    filled = [section for section in file.sections if section.type != SHT_NOBITS]
    code = sum(section.size for section in filled if section.flags & elf_sections.SHF_EXECINSTR)
    debug = sum(
        section.size for section in filled if "debug_" in section.name and not section.flags & elf_sections.SHF_ALLOC
    )
    form = "unlinked" if file.is_relocatable else form
    return ImageSizes(gpu, form, stored.size, len(content), code, debug, device_for(target).costs(file, target))
