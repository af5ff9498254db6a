"""Any file as units with images and entries."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import parse_target, read_contents, target_told_by
from pylinkwrap.errors import FormatError, InputError, LinkError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import Extent, Place, read_file
from pylinkwrap.formats.elf import ElfFile, is_unsupported_elf
from pylinkwrap.formats.elf_sections import SHT_NOBITS
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import SHARED_CODE_SECTION, ObjectFile
from pylinkwrap.formats.stored import kernel_table
from pylinkwrap.formats.stored.kernel_table import ImageRows
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.host.inputs.index import open_elf, reader_of
from pylinkwrap.model.image import Image
from pylinkwrap.producers.table import code_linked_elsewhere, producer_named, producers_traced_by, scan_object
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import (
    EntryKinds,
    preferred_kind,
    section_for_container,
    stored_images,
)
from pylinkwrap.verification.files.finished import read_finished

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
    has_gcc_code: bool = False  # GCC links and registers that by itself
    lost_code: str = ""  # what to say of device code that another compiler should have linked
    is_left_open: bool = False  # a library whose device code is linked by the module that takes it in

    @property
    def label(self) -> str:
        return self.origin.label

    @property
    def needs_no_image(self) -> bool:
        """A static program without kernels has no runtime to give its globals to."""
        return self.is_left_open or (self.is_static and not self.groups and all(entry.size for entry in self.entries))

    def host_code(self) -> ElfFile | None:
        reader = reader_of(self.origin.extent.view()) if self.origin.size else open_elf(self.origin.path)
        return reader if isinstance(reader, ElfFile) else None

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
            if identify.is_elf(view) and _has_only_debug_information(view):
                raise InputError("it holds only debug information; give the file that it was split from")
            file = read_finished(view)
            unit, names = (
                _unit(whole, True, file.sections_named, list(file.entries)),
                [each.name for each in file.sections],
            )
            groups = unit.groups + images_of_other_tools(names, file.sections_named)
            images, tracing = (
                [image for group in groups for image in group],
                producers_traced_by([*names, *file.imports]),
            )
            yield unit._replace(
                groups=groups,
                lost_code=max(
                    (each.lost_code(images, file.sections_named, file.imports) for each in tracing), default=""
                ),
                imports=file.imports,
                is_static=file.is_static,
                is_left_open=bool(file.sections_named(SHARED_CODE_SECTION)) and _lacks_a_symbol(path),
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
                        groups=unit.groups
                        + _unlinked_images(place, reader)
                        + images_of_other_tools(reader.section_names(b""), reader.sections_named),
                        has_gcc_code=reader.mentions(_GCC_SECTIONS),
                    )
                label = path
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except LinkError as error:
        raise InputError(f"{label}: {error}") from None


def images_of_other_tools(names: list[str], sections_named: Callable[[str], list[memoryview]]) -> list[list[Image]]:
    """Of a file whose sections have these names."""
    groups = (producer.finished_images(names, sections_named) for producer in producers_traced_by(names))
    return list(filter(None, groups))


def _has_only_debug_information(view: memoryview) -> bool:
    sections = () if is_unsupported_elf(view) else ElfFile(view).sections
    return any(section.name == ".text" and section.type == SHT_NOBITS for section in sections)


def _lacks_a_symbol(path: str) -> bool:
    from pylinkwrap.formats.stored.shared_units import units_in  # it needs msgpack

    return any(unit.lacks for unit in units_in(path))


def _bare_image(view: memoryview) -> Image | None:
    """Of a file that is itself code for a GPU."""
    head = bytes(view[: identify.HEAD_SIZE])
    is_text = identify.identify(head) == identify.OTHER and b"\0" not in head
    is_code = (
        identify.is_spirv(view) or identify.is_bitcode(view) or (identify.is_elf(view) and not is_unsupported_elf(view))
    )
    reader = identify.open_device_code(view) if is_text or is_code else None
    if reader is None or not parse_target(reader.machine).traits.is_gpu:
        return None
    content = Extent.of_view(view)
    target = target_told_by(content)
    return Image(target, (preferred_kind(set()),), content, read_contents(view, target))


def _unlinked_images(place: Place, reader: ObjectFile) -> list[list[Image]]:
    """Those that an object with a registration of its own has for a device link."""
    host = scan_object(place, reader, False)
    if host is None:
        return []
    if host.damage:
        raise FormatError(host.damage)
    own = (
        producer.scan(place, reader) for producer in map(producer_named, host.producers) if producer.registers_by_itself
    )
    embedded = [piece for holdings in own if holdings for piece in holdings.code]
    pieces = [(piece.kind, parse_target(piece.triple, piece.arch), piece.content) for piece in embedded]
    pieces += [(code.kind, code.target, code.content) for code in code_linked_elsewhere(host)]
    images = [
        Image(target, (kind,), content, read_contents(content.view(), target)) for kind, target, content in pieces
    ]
    return [images] if images else []


def _unit(
    origin: Place, is_binary: bool, sections_named: Callable[[str], list[memoryview]], entries: list[Entry]
) -> Unit:
    kind_if_bound = EntryKinds().kind_if_bound
    bound = [entry.found_in(origin, kind) for entry in entries if (kind := kind_if_bound(entry))]
    sections = (section for name in kernel_table.SECTION_NAMES.values() for section in sections_named(name))
    tables = [table for section in sections for table in kernel_table.read_kernel_tables(section)]
    return Unit(origin, is_binary, stored_images(sections_named), bound, tables)
