"""Any file as the commands see it: units with images and entries, and how the runtime will pair them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator

from pylinkwrap.devices.backends import Contents
from pylinkwrap.devices.images import Image
from pylinkwrap.devices.stored import stored_images
from pylinkwrap.devices.target import parse_target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import bundle, fatbin, identify, kernel_table
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.kernel_table import ImageRows
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, ObjectFile
from pylinkwrap.inputs.archives import objects_in
from pylinkwrap.inputs.scan import is_linked_image
from pylinkwrap.kernels.binding import BoundImage, bind_as_registered, bind_entries
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.record import Record

# Containers that are also found as files of their own.
_BARE = {
    b"\x10\xff\x10\xad": OFFLOAD_SECTION,
    bundle.MAGIC[:4]: ".hip_fatbin",
    bundle.COMPRESSED_MAGIC: ".hip_fatbin",
    fatbin.MAGIC: ".nv_fatbin",
}


class Unit(Record):
    """A finished binary, an object, or one member of an archive."""

    label: str
    is_binary: bool
    groups: list[list[Image]]
    entries: list[Entry]
    tables: list[list[ImageRows]]
    imports: frozenset[str] = frozenset()
    libraries: tuple[str, ...] = ()

    @property
    def images(self) -> list[Image]:
        return [image for group in self.groups for image in group]


class Pairing(Record):
    """Entries, and the images that must serve them."""

    entries: list[HostEntry]
    bound: list[BoundImage]


def read_units(path: str) -> Iterator[Unit]:
    label = path
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise LinkError("it is not a regular file")
        view = read_file(path)
        kind = identify.identify(bytes(view[: identify.HEAD_SIZE]))
        if kind == identify.SHARED:
            from pylinkwrap.binaries.finished import read_finished  # imports lief

            file = read_finished(path, view)
            yield Unit(
                path,
                True,
                stored_images(file.named),
                file.read_entries(),
                _tables(file.named),
                file.imports,
                tuple(file.libraries),
            )
        elif bytes(view[:4]) in _BARE:
            yield Unit(path, False, stored_images(lambda name: [view] * (name == _BARE[bytes(view[:4])])), [], [])
        elif kind == identify.OTHER:
            raise LinkError("it is not an object, an archive, a program or a library")
        else:
            for place, content in objects_in(path):
                label = place.label
                if reader := identify.open_object(content):
                    yield _object_unit(label, reader)
                label = path
    except OSError as error:
        raise LinkError(f"{path}: {error.strerror}") from None
    except LinkError as error:
        raise LinkError(f"{label}: {error}") from None


def _object_unit(label: str, reader: ObjectFile) -> Unit:
    def named(name: str) -> list[memoryview]:
        return [each.content for each in reader.embedded(name)]

    return Unit(label, False, stored_images(named), reader.entries(sealed=True), _tables(named))


def _tables(named: Callable[[str], list[memoryview]]) -> list[list[ImageRows]]:
    sections = (section for name in kernel_table.SECTION_NAMES.values() for section in named(name))
    return [table for section in sections for table in kernel_table.read_kernel_tables(section)]


def pair_entries(unit: Unit) -> list[Pairing]:
    """One pairing for each of our tables, and one for all that no table lists."""
    unclaimed, listed, pairings = unit.images, set[tuple[str, str]](), []
    for table in unit.tables:
        entries: dict[tuple[str, str], HostEntry] = {}
        bound = []
        for rows in table:
            own = [HostEntry(row.host, rows.kind, row.is_kernel, unit.label) for row in rows.rows if not row.is_foreign]
            entries.update({(entry.kind, entry.name): entry for entry in own})
            if image := _claim(unclaimed, rows):
                bound.append(bind_as_registered(own, image, rows.kind, {row.host: row.device for row in rows.rows}))
        pairings.append(Pairing(list(entries.values()), bound))
        listed |= entries.keys()
    needed = {(each.kind, each.name): each for each in unit.entries if each.needs_device_symbol}
    rest = [
        HostEntry(each.name, each.kind, each.is_kernel, unit.label) for key, each in needed.items() if key not in listed
    ]
    images = _one_per_target([image for image in unclaimed if not unit.is_binary or not _is_leftover(image, unit)])
    if not unit.is_binary:  # a link has yet to bind these
        return [*pairings, Pairing(rest, bind_entries(rest, images))]
    bound = [bind_as_registered([e for e in rest if e.kind in each.kinds], each, each.kinds[0], {}) for each in images]
    return [*pairings, Pairing(rest, bound)]


def _is_leftover(image: Image, unit: Unit) -> bool:
    """Input that sat in an allocated section stays in the binary, unregistered. So may bitcode beside our images."""
    view = image.content.view()
    return (
        not is_linked_image(image.content) if identify.is_elf(view) else identify.is_bitcode(view) and bool(unit.tables)
    )


def registered_images(unit: Unit, pairings: list[Pairing]) -> list[Image]:
    claimed = {id(each.image) for pairing in pairings[:-1] for each in pairing.bound}
    return [image for image in unit.images if id(image) in claimed or not _is_leftover(image, unit)]


def _claim(images: list[Image], rows: ImageRows) -> Image | None:
    """Take the image that these rows describe out of the list."""
    wanted, names = parse_target(rows.triple, rows.arch).key, {row.device for row in rows.rows}
    fitting = [at for at, image in enumerate(images) if image.kinds == (rows.kind,) and image.target.key == wanted]
    if not fitting:
        return None
    return images.pop(max(fitting, key=lambda at: _fit(images[at], names)))


def _fit(image: Image, names: set[str]) -> tuple[int, bool]:
    return len(names & {*image.contents.kernels, *image.contents.variables}), is_linked_image(image.content)


def _one_per_target(images: list[Image]) -> list[Image]:
    """Separately registered parts, or the parts of a merged object, together serve a target."""
    merged: dict[object, Image] = {}
    for image in images:
        first = merged.setdefault((image.kinds, image.target.key), image)
        if first is not image:
            one, two = first.contents, image.contents
            both = Contents(one.kernels | two.kernels, one.variables | two.variables, one.not_kernels | two.not_kernels,
                            one.faults + two.faults, one.notes + two.notes, one.marks_kernels)  # fmt: skip
            merged[image.kinds, image.target.key] = first._replace(contents=both)
    return list(merged.values())
