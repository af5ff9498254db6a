"""Which images must serve which entries of a unit, as the runtime will pair them."""

from __future__ import annotations

from pylinkwrap.devices.table import parse_target
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.identify import is_linked_elf
from pylinkwrap.formats.stored.kernel_table import ImageRows
from pylinkwrap.model.binding import BoundImage, bind_as_registered, bind_entries
from pylinkwrap.model.image import BITCODE, ELF, Image, ImageContents
from pylinkwrap.record import Record
from pylinkwrap.verification.files.units import Unit


class Pairing(Record):
    entries: list[Entry]
    bound: list[BoundImage]


class Pairings(Record):
    listed: list[Pairing]  # one for each of our tables
    rest: Pairing  # all that no table lists
    registered: list[Image]  # without the input that a finished binary merely still holds

    @property
    def all(self) -> list[Pairing]:
        return [*self.listed, self.rest]


def pair_entries(unit: Unit) -> Pairings:
    unclaimed = unit.images
    listed = [_pair_table(table, unclaimed, unit.origin) for table in unit.tables]
    known = {(entry.runtime, entry.name) for pairing in listed for entry in pairing.entries}
    known |= {(rows.kind, row.host) for table in unit.tables for rows in table for row in rows.rows if row.is_unused}
    claimed = [bound_image.image for pairing in listed for bound_image in pairing.bound]
    unknown = {(entry.runtime, entry.name): entry for entry in unit.entries if (entry.runtime, entry.name) not in known}
    entries = list(unknown.values())
    if unit.is_binary:
        unclaimed = [image for image in unclaimed if not _is_leftover(image, unit)]
        # An entry that no table lists, and no other image serves, is registered with the listed images.
        orphaned = {kind for kind, _ in unknown} - {kind for image in unclaimed for kind in image.runtimes}
        bound = [
            bind_as_registered([entry for entry in entries if entry.runtime == kind], image, kind, {})
            for image in _one_per_target(unclaimed + [image for image in claimed if orphaned & set(image.runtimes)])
            for kind in image.runtimes
        ]
    else:  # a link has yet to bind these
        bound = bind_entries(entries, _one_per_target(unclaimed))
    return Pairings(listed, Pairing(entries, bound), claimed + unclaimed)


def _pair_table(table: list[ImageRows], unclaimed: list[Image], origin: ObjectId) -> Pairing:
    entries: dict[tuple[str, str], Entry] = {}
    bound = []
    for rows in table:
        ours = (row for row in rows.rows if not row.is_foreign)
        own = [Entry(row.host, size=0 if row.is_kernel else 1, runtime=rows.kind, origin=origin) for row in ours]
        entries.update({(entry.runtime, entry.name): entry for entry in own})
        if image := _claim(unclaimed, rows):
            bound.append(bind_as_registered(own, image, rows.kind, {row.host: row.device for row in rows.rows}))
    return Pairing(list(entries.values()), bound)


def _is_leftover(image: Image, unit: Unit) -> bool:
    """Input that sat in an allocated section stays in the binary, unregistered. So may bitcode beside our images."""
    if image.form == ELF:
        return not is_linked_elf(image.content.view())
    return image.form == BITCODE and bool(unit.tables)


def _claim(images: list[Image], rows: ImageRows) -> Image | None:
    """Take the image that these rows describe out of the list."""
    wanted, names = parse_target(rows.triple, rows.arch).key, {row.device for row in rows.rows}

    def fit(at: int) -> tuple[int, bool]:
        return len(names & images[at].contents.names), is_linked_elf(images[at].content.view())

    fitting = [at for at, image in enumerate(images) if image.runtimes == (rows.kind,) and image.target.key == wanted]
    return images.pop(max(fitting, key=fit)) if fitting else None


def _one_per_target(images: list[Image]) -> list[Image]:
    """Separately registered parts, or the parts of a merged object, together serve a target."""
    merged: dict[object, Image] = {}
    for image in images:
        first = merged.setdefault((image.runtimes, image.target.key), image)
        if first is not image:
            merged[image.runtimes, image.target.key] = first._replace(
                contents=_together(first.contents, image.contents)
            )
    return list(merged.values())


def _together(one: ImageContents, other: ImageContents) -> ImageContents:
    return one._replace(
        kernels=one.kernels | other.kernels,
        variables=one.variables | other.variables,
        not_kernels=one.not_kernels | other.not_kernels,
        faults=one.faults + other.faults,
        resources=one.resources + other.resources,
    )
