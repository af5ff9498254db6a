"""Any file as units with images and entries."""

from __future__ import annotations

import os

from pylinkwrap.errors import InputError, LinkError
from pylinkwrap.formats import identify, kernel_table
from pylinkwrap.formats.binary import Place, read_file
from pylinkwrap.formats.elf import is_unsupported_elf
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.kernel_table import ImageRows
from pylinkwrap.inputs.archives import objects_in
from pylinkwrap.model.image import Image
from pylinkwrap.record import Record
from pylinkwrap.runtimes.finished import read_finished
from pylinkwrap.runtimes.stored import bare_image, section_for_container, stored_images, unlinked_images
from pylinkwrap.runtimes.table import EntryKinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_GCC_SECTIONS, _GCC_REGISTER = b".gnu.offload_", "GOMP_offload_register"


class Unit(Record):
    """A finished binary, an object, or one member of an archive."""

    origin: Place
    is_binary: bool
    groups: list[list[Image]]
    entries: list[Entry]  # those that name a device symbol
    tables: list[list[ImageRows]]
    imports: frozenset[str] = frozenset()
    is_static: bool = False
    with_one_address: tuple[tuple[Entry, Entry], ...] = ()
    has_gcc_code: bool = False  # GCC links and registers that by itself

    @property
    def label(self) -> str:
        return self.origin.label

    @property
    def needs_no_image(self) -> bool:
        """A static program without kernels has no runtime to give its globals to."""
        return self.is_static and not self.groups and all(entry.size for entry in self.entries)

    @property
    def images(self) -> list[Image]:
        return [image for group in self.groups for image in group]


def read_units(path: str) -> Iterator[Unit]:
    label, whole = path, Place.named(path)
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("it is not a regular file")
        view = read_file(path)
        head = bytes(view[: identify.HEAD_SIZE])
        if image := _bare_image(view):
            yield Unit(whole, False, [[image]], [], [])
        elif identify.identify(head) == identify.SHARED:
            file = read_finished(view)
            yield _unit(whole, True, file.sections_named, list(file.entries))._replace(
                imports=file.imports,
                is_static=file.is_static,
                with_one_address=tuple(file.entries_with_one_address()),
                has_gcc_code=any(name.startswith(_GCC_REGISTER) for name in file.imports),
            )
        elif section := section_for_container(head):
            yield _unit(whole, False, lambda name: [view] if name == section else [], [])
        elif identify.identify(head) == identify.OTHER:
            raise InputError("it is not an object, an archive, a program or a library")
        else:
            for place, content in objects_in(path):
                label = place.label
                if reader := identify.open_object(content):
                    unit = _unit(place, False, reader.sections_named, reader.entries(sealed=True))
                    yield unit._replace(
                        groups=unit.groups + unlinked_images(reader), has_gcc_code=reader.mentions(_GCC_SECTIONS)
                    )
                label = path
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except LinkError as error:
        raise InputError(f"{label}: {error}") from None


def _bare_image(view: memoryview) -> Image | None:
    is_other = identify.identify(bytes(view[: identify.HEAD_SIZE])) == identify.OTHER
    is_text = is_other and b"\0" not in bytes(view[: identify.HEAD_SIZE])
    could_be = (
        is_text
        or identify.is_spirv(view)
        or identify.is_bitcode(view)
        or (identify.is_elf(view) and not is_unsupported_elf(view))
    )
    return bare_image(view) if could_be else None


def _unit(
    origin: Place, is_binary: bool, sections_named: Callable[[str], list[memoryview]], entries: list[Entry]
) -> Unit:
    kind_if_bound = EntryKinds().kind_if_bound
    bound = [entry.found_in(origin, kind) for entry in entries if (kind := kind_if_bound(entry))]
    sections = (section for name in kernel_table.SECTION_NAMES.values() for section in sections_named(name))
    tables = [table for section in sections for table in kernel_table.read_kernel_tables(section)]
    return Unit(origin, is_binary, stored_images(sections_named), bound, tables)
