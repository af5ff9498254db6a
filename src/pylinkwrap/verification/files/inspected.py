"""Reads the images, the entries and the kernel tables of any file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

from pylinkwrap.errors import FormatError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION, ObjectFile
from pylinkwrap.formats.stored import kernel_table
from pylinkwrap.formats.stored.kernel_table import ImageRows
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.model.image import Image
from pylinkwrap.producers.table import producer_named, producers_in_output, registration_symbols_among, scan_object
from pylinkwrap.record import Record
from pylinkwrap.runtimes.stored_images import unlinked_fat_binaries_of
from pylinkwrap.runtimes.table import CUDA, EntryRuntimes, runtime_of_container
from pylinkwrap.verification.files.fat_binaries import FatBinaryContents, read_fat_binary
from pylinkwrap.verification.files.linked import LinkedFile
from pylinkwrap.verification.files.parts import DeviceFile, FilePart, ShowProgress, errors_of, parts_of

_GCC_SECTIONS = b".gnu.offload_"
_GCC_REGISTER = "GOMP_offload_register"


class InspectedFile(Record):
    """What `inspect` and `verify` read from a linked file, an object, or one member of an archive."""

    origin: ObjectId
    is_binary: bool  # it is a program or a shared library
    sections: LinkedFile | ObjectFile | DeviceFile
    fat_binaries: list[FatBinaryContents]
    images: list[Image]  # those of all fat binaries
    read_unlinked: Callable[[], list[FatBinaryContents]]  # nvcc's relocatable code, which a linked file keeps
    entries: list[Entry]  # the entries that name a device symbol
    tables: list[list[ImageRows]]  # the kernel tables that pylinkwrap wrote
    imports: frozenset[str] = frozenset()
    is_static: bool = False
    has_gcc_code: bool = False  # GCC links and registers its device code by itself
    lost_code: str | None = None  # a message, if another compiler should have linked device code and did not
    emptied: tuple[FatBinaryContents, ...] = ()  # the fat binaries from which every image was pruned
    is_deferred: bool = False  # a library that defers its device link to the module that imports its code

    @property
    def label(self) -> str:
        """Return the file's name for messages."""
        return self.origin.label

    @property
    def needs_no_image(self) -> bool:
        """Tell whether it is right that the file has entries and no image.

        That is so for a library that leaves its device link to the module that imports it. It is also so for a static
        program that has only variables, since it has no runtime to give them to.
        """
        return self.is_deferred or (
            self.is_static and not self.fat_binaries and all(entry.size for entry in self.entries)
        )

    @property
    def has_host_code(self) -> bool:
        """Tell whether the file is more than a fat binary or an image."""
        return not isinstance(self.sections, DeviceFile)

    @property
    def has_device_code(self) -> bool:
        """Tell whether the file has device code in any form, or entries that need some."""
        has_unlinked_code = self.is_deferred or bool(registration_symbols_among(self.imports))
        has_containers = bool(self.fat_binaries or self.emptied)
        return has_containers or bool(self.entries or self.has_gcc_code or self.lost_code or has_unlinked_code)

    def as_elf(self) -> ElfFile | None:
        """Open the file's host code as an ELF file. Return None if it has another format."""
        if self.is_binary:
            return open_elf(self.origin.path)
        return self.sections if isinstance(self.sections, ElfFile) else None


def read_for_inspection(path: str, progress: ShowProgress | None = None) -> Iterator[InspectedFile]:
    """Yield the contents of each member of an archive, or else of the whole file. Raise InputError if it is damaged."""
    for part in parts_of(path, progress):
        with errors_of(part.origin.label):
            inspected = _read_part(part)
        yield inspected


def _read_part(part: FilePart) -> InspectedFile:
    """Read a linked file, an object or a file of device code."""
    file = part.file
    if isinstance(file, LinkedFile):
        return _read_finished(part, file)
    if not isinstance(file, ObjectFile):
        return _inspected_file(part, [])

    inspected = _inspected_file(part, file.entries(finalised=True))
    host_object = scan_object(part.origin, file, False)
    if host_object and host_object.damage:
        raise FormatError(host_object.damage)
    return inspected._replace(has_gcc_code=file.mentions(_GCC_SECTIONS))


def _read_finished(part: FilePart, file: LinkedFile) -> InspectedFile:
    """Read a program or a shared library."""
    inspected = _inspected_file(part, list(file.entries))
    producers = map(producer_named, producers_in_output([*file.section_names(b""), *file.imports]))
    return inspected._replace(
        lost_code=max(
            filter(None, (producer.lost_code(file, inspected.images, file.imports) for producer in producers)),
            default=None,
        ),
        imports=file.imports,
        is_static=file.is_static,
        is_deferred=bool(file.sections_named(SHARED_CODE_SECTION)) and _lacks_a_symbol(part.origin.path),
        has_gcc_code=any(name.startswith(_GCC_REGISTER) for name in file.imports),
    )


def _lacks_a_symbol(path: str) -> bool:
    """Tell whether the device code that a library exports uses a symbol that the library does not define."""
    from pylinkwrap.formats.stored.shared_units import units_in  # it needs msgpack

    return any(unit.undefined_symbol for unit in units_in(path))


def _inspected_file(part: FilePart, entries: list[Entry]) -> InspectedFile:
    """Return an `InspectedFile` with these entries, and with the part's images and kernel tables."""
    is_binary = isinstance(part.file, LinkedFile)
    fat_binaries = []
    emptied = []
    images = []
    for fat_binary in part.fat_binaries(unlinked=not is_binary):
        if fat_binary.images:
            fat_binaries.append(read_fat_binary(fat_binary))
            images += fat_binaries[-1].images
        elif runtime := runtime_of_container(bytes(fat_binary.content[: identify.HEAD_SIZE])):
            emptied.append(FatBinaryContents(fat_binary.offset, [], runtime_if_empty=runtime))

    @cache
    def read_unlinked() -> list[FatBinaryContents]:
        with errors_of(part.origin.label):
            return list(map(read_fat_binary, unlinked_fat_binaries_of(CUDA, part.file)))

    runtime_if_bound = EntryRuntimes().runtime_if_bound
    bound = []
    for entry in entries:
        if runtime := runtime_if_bound(entry):
            bound.append(entry.found_in(part.origin, runtime))

    tables = []
    for name in kernel_table.SECTION_NAMES.values():
        for section in part.file.sections_named(name):
            tables += kernel_table.read_kernel_tables(section)
    inspected = InspectedFile(
        part.origin, is_binary, part.file, fat_binaries, images, read_unlinked if is_binary else list, bound, tables
    )
    return inspected._replace(emptied=tuple(emptied))
