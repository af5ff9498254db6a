"""Opens any file that `inspect`, `verify`, `extract` and `size` accept, as parts that have sections."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import InputError, LinkError, NoSections
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId, forget_pages, read_file
from pylinkwrap.formats.elf import ElfFile, is_unsupported_elf
from pylinkwrap.formats.elf_sections import SHT_NOBITS
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.record import Record
from pylinkwrap.runtimes.base import FatBinary, StoredImage
from pylinkwrap.runtimes.stored_images import fat_binaries
from pylinkwrap.runtimes.table import preferred_runtime, section_for_container
from pylinkwrap.verification.files.linked import LinkedFile, read_linked_file

ShowProgress = Callable[[str, int, int], None]  # is given a path, the bytes that have been read, and the file's size
_ZIP_MAGIC = b"PK\3\4"
_MOST_BYTES_HELD = 16 << 20  # of a mapped file


class DeviceFile(Record):
    """A file without host code: a fat binary or a single image, as `extract` and `--save-temps` write them."""

    content: memoryview
    section: str | None  # in which a link would store this fat binary; None for a single image

    def section_names(self, containing: bytes) -> list[str]:
        """Return no names, since such a file has no sections."""
        return []

    def sections_named(self, name: str) -> list[memoryview]:
        """Return the whole file if a link would store it in a section of that name."""
        return [self.content] if name == self.section else []


class FilePart(Record):
    """A whole file, or one member of an archive."""

    origin: ObjectId
    file: LinkedFile | ObjectFile | DeviceFile
    progress: ShowProgress | None = None

    def fat_binaries(self, *, unlinked: bool) -> Iterator[FatBinary]:
        """Yield the part's fat binaries. A single image counts as one."""
        if isinstance(self.file, DeviceFile) and self.file.section is None:
            image = StoredImage.of_content(preferred_runtime(set()), "", "", self.file.content)
            yield FatBinary(0, self.file.content, [image])
            return

        done = 0
        held = 0
        for fat_binary in fat_binaries(self.file, unlinked=unlinked):
            yield fat_binary
            done += len(fat_binary.content)
            held += len(fat_binary.content)
            if held > _MOST_BYTES_HELD:
                forget_pages(fat_binary.content)
                held = 0
            if self.progress:
                self.progress(self.origin.path, self.origin.offset + done, os.path.getsize(self.origin.path))


def parts_of(path: str, progress: ShowProgress | None = None) -> Iterator[FilePart]:
    """Yield the members of an archive, or else the file itself. Raise InputError for any other kind of file."""
    with errors_of(path):
        whole = _open_whole(path)
    if whole:
        yield FilePart(ObjectId.named(path), whole, progress)
        return

    for origin, content in _objects_in(path):
        with errors_of(origin.label):
            reader = identify.open_object(content)
        if reader:
            yield FilePart(origin, reader, progress)


def _objects_in(path: str) -> Iterator[tuple[ObjectId, memoryview]]:
    """Yield the members of an archive, or the object itself, with errors that name the file."""
    with errors_of(path):
        yield from objects_in(path)


@contextmanager
def errors_of(label: str) -> Iterator[None]:
    """Turn the errors of reading a file into an InputError that begins with the file's name."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{label}: {error.strerror}") from None
    except LinkError as error:
        error_class = NoSections if isinstance(error, NoSections) else InputError
        raise error_class(f"{label}: {error.message.removeprefix(label + ': ')}") from None


def _open_whole(path: str) -> LinkedFile | DeviceFile | None:
    """Open a program, a library or a file of device code. Return None for an object or an archive."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError("it is not a regular file")

    view = read_file(path)
    head = bytes(view[: identify.HEAD_SIZE])
    if _is_gpu_image(view):
        return DeviceFile(view, None)
    if identify.identify(head) == identify.SHARED:
        if has_only_debug_information(view):
            raise InputError("it holds only debug information; give the file that it was split from")
        return read_linked_file(view)
    if section := section_for_container(head):
        return DeviceFile(view, section)
    if head.startswith(_ZIP_MAGIC):
        raise InputError("it is a zip file. A wheel can be read if it is named by itself and its name ends in .whl")
    if identify.identify(head) == identify.OTHER:
        raise InputError("it is not an object, an archive, a program or a library")
    return None


def _is_readable_elf(view: memoryview) -> bool:
    """Tell whether this is an ELF file of a class and byte order that we can read."""
    return identify.is_elf(view) and not is_unsupported_elf(view)


def has_only_debug_information(view: memoryview) -> bool:
    """Tell whether this is a separate debug file, as `objcopy --only-keep-debug` writes it."""
    sections = ElfFile(view).sections if _is_readable_elf(view) else []
    return any(section.name == ".text" and section.type == SHT_NOBITS for section in sections)


def _is_gpu_image(view: memoryview) -> bool:
    """Tell whether the whole file is code for a GPU, in any form."""
    head = bytes(view[: identify.HEAD_SIZE])
    is_text = identify.identify(head) == identify.OTHER and b"\0" not in head
    if not (is_text or identify.is_spirv(view) or identify.is_bitcode(view) or _is_readable_elf(view)):
        return False
    reader = identify.open_device_code(view)
    return reader is not None and parse_target(reader.machine).traits.is_gpu
