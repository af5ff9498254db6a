"""Any file as units with images and entries."""

from __future__ import annotations

import os

from pylinkwrap.devices.image import Image
from pylinkwrap.errors import InputError, LinkError
from pylinkwrap.formats import identify, kernel_table
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import is_unsupported_elf
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.kernel_table import ImageRows
from pylinkwrap.inputs.archives import objects_in
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.record import Record
from pylinkwrap.runtimes.finished import read_finished
from pylinkwrap.runtimes.stored import bare_image, section_for_container, stored_images, unlinked_images
from pylinkwrap.runtimes.table import EntryKinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

_GCC_SECTIONS, _GCC_REGISTER = b".gnu.offload_", "GOMP_offload_register"


class UnitEntry(Record):
    """An entry that names a device symbol."""

    name: str
    kind: str
    size: int
    section: str

    def as_host_entry(self, label: str) -> HostEntry:
        return HostEntry._make((self.name, self.kind, self.size == 0, label, "", 0))


class Unit(Record):
    """A finished binary, an object, or one member of an archive."""

    label: str
    is_binary: bool
    groups: list[list[Image]]
    entries: list[UnitEntry]
    tables: list[list[ImageRows]]
    imports: frozenset[str] = frozenset()
    is_static: bool = False
    with_one_address: tuple[tuple[Entry, Entry], ...] = ()
    has_gcc_code: bool = False  # GCC links and registers that by itself

    @property
    def needs_no_image(self) -> bool:
        """A static program without kernels has no runtime to give its globals to."""
        return self.is_static and not self.groups and all(entry.size for entry in self.entries)

    @property
    def images(self) -> list[Image]:
        return [image for group in self.groups for image in group]


def read_units(path: str) -> Iterator[Unit]:
    label = path
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise InputError("it is not a regular file")
        view = read_file(path)
        head = bytes(view[: identify.HEAD_SIZE])
        if image := _bare_image(view):
            yield Unit(path, False, [[image]], [], [])
        elif identify.identify(head) == identify.SHARED:
            file = read_finished(view)
            yield _unit(path, True, file.sections_named, list(file.entries))._replace(
                imports=file.imports,
                is_static=file.is_static,
                with_one_address=tuple(file.entries_with_one_address()),
                has_gcc_code=any(name.startswith(_GCC_REGISTER) for name in file.imports),
            )
        elif section := section_for_container(head):
            yield _unit(path, False, lambda name: [view] if name == section else [], [])
        elif identify.identify(head) == identify.OTHER:
            raise InputError("it is not an object, an archive, a program or a library")
        else:
            for place, content in objects_in(path):
                label = place.label
                if reader := identify.open_object(content):
                    unit = _unit(label, False, reader.sections_named, reader.entries(sealed=True))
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


def _unit(label: str, is_binary: bool, sections_named: Callable[[str], list[memoryview]], entries: list[Entry]) -> Unit:
    kind_if_bound = EntryKinds().kind_if_bound
    bound = [
        UnitEntry(entry.name, kind, entry.size, entry.section) for entry in entries if (kind := kind_if_bound(entry))
    ]
    sections = (section for name in kernel_table.SECTION_NAMES.values() for section in sections_named(name))
    tables = [table for section in sections for table in kernel_table.read_kernel_tables(section)]
    return Unit(label, is_binary, stored_images(sections_named), bound, tables)
