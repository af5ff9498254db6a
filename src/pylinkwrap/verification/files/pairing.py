"""Pairs a file's entries with the images in which the runtime will look them up.

pylinkwrap stores a *kernel table* in each file that it links. The table lists the images, and for each image the
entries with their device names. Entries and images from another linker wrapper are in no table, and so are *unlisted*.
"""

from __future__ import annotations

from typing import NamedTuple

from pylinkwrap.devices.table import parse_target
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.stored.kernel_table import ImageRows
from pylinkwrap.model.binding import BoundImage, bind_as_registered, bind_entries
from pylinkwrap.model.image import BITCODE, ELF, Image, ImageContents, Resources
from pylinkwrap.verification.files.fat_binaries import runtimes_of
from pylinkwrap.verification.files.inspected import InspectedFile


class Pairing(NamedTuple):
    """Some entries, and the images that must define them."""

    entries: list[Entry]
    bound: list[BoundImage]


class Pairings(NamedTuple):
    """All pairings of one file."""

    listed: list[Pairing]  # one for each kernel table that pylinkwrap wrote
    rest: Pairing  # the entries and images that no kernel table lists
    registered: list[Image]  # all images, except input code that was left in a linked file

    @property
    def all(self) -> list[Pairing]:
        """Return the listed pairings and the rest, in one list."""
        return [*self.listed, self.rest]


def pair_entries(inspected: InspectedFile) -> Pairings:
    """Pair the entries that each kernel table lists with that table's images, and then pair all that is left."""
    unlisted_images = list(inspected.images)
    listed = [_pair_table(table, unlisted_images, inspected.origin) for table in inspected.tables]
    listed_images = []
    known = set()
    for pairing in listed:
        listed_images += [bound_image.image for bound_image in pairing.bound]
        known |= {(entry.runtime, entry.name) for entry in pairing.entries}
    for table in inspected.tables:
        for rows in table:
            known.update((rows.kind, row.host) for row in rows.rows if row.is_unused)
    unknown = {
        (entry.runtime, entry.name): entry for entry in inspected.entries if (entry.runtime, entry.name) not in known
    }
    entries = list(unknown.values())

    if inspected.is_binary:
        unlisted_images = [image for image in unlisted_images if not _is_leftover(image, inspected)]
        bound = _bind_unlisted(entries, unlisted_images, listed_images)
    else:
        bound = bind_entries(entries, _one_per_target(unlisted_images))  # as a link will bind them
    return Pairings(listed, Pairing(entries, bound), listed_images + unlisted_images)


def _bind_unlisted(entries: list[Entry], unlisted_images: list[Image], listed_images: list[Image]) -> list[BoundImage]:
    """Bind the entries of a linked file that no kernel table lists.

    If no unlisted image is for an entry's runtime, the entry is registered with the listed images.
    """
    unserved = {entry.runtime for entry in entries} - runtimes_of(unlisted_images)
    images = unlisted_images + [image for image in listed_images if unserved & set(image.runtimes)]

    bound = []
    for image in _one_per_target(images):
        for runtime in image.runtimes:
            runtime_entries = [entry for entry in entries if entry.runtime == runtime]
            bound.append(bind_as_registered(runtime_entries, image, runtime, {}))
    return bound


def _pair_table(table: list[ImageRows], unlisted_images: list[Image], origin: ObjectId) -> Pairing:
    """Pair the entries of one kernel table with its images, and remove those images from `unlisted_images`."""
    entries: dict[tuple[str, str], Entry] = {}
    bound = []
    for rows in table:
        image_entries = []
        for row in rows.rows:
            if not row.is_foreign:
                image_entries.append(Entry(row.host, size=0 if row.is_kernel else 1, runtime=rows.kind, origin=origin))
        entries.update({(entry.runtime, entry.name): entry for entry in image_entries})

        if image := _take_image(unlisted_images, rows):
            device_names = {row.host: row.device for row in rows.rows}
            bound.append(bind_as_registered(image_entries, image, rows.kind, device_names))
    return Pairing(list(entries.values()), bound)


def _is_leftover(image: Image, inspected: InspectedFile) -> bool:
    """Tell whether this is input code that stayed in a linked file and is not registered.

    An unlinked object stays if its section was allocated. Bitcode beside the images that we registered is input too.
    """
    if image.form == ELF:
        return not image.is_linked_elf
    return image.form == BITCODE and bool(inspected.tables)


def _take_image(images: list[Image], rows: ImageRows) -> Image | None:
    """Remove the image that these rows describe from the list, and return it."""
    wanted = parse_target(rows.triple, rows.arch).key
    names = {row.device for row in rows.rows}

    def fit(at: int) -> tuple[int, bool]:
        return len(names & images[at].contents.names), images[at].is_linked_elf

    fitting = [at for at, image in enumerate(images) if image.runtimes == (rows.kind,) and image.target.key == wanted]
    return images.pop(max(fitting, key=fit)) if fitting else None


def _one_per_target(images: list[Image]) -> list[Image]:
    """Merge the images for each runtime and target into one.

    A file has several if they were registered separately, or if `ld -r` merged their objects.
    """
    groups: dict[object, list[Image]] = {}
    for image in images:
        groups.setdefault((image.runtimes, image.target.key), []).append(image)
    return [
        first._replace(contents=_together([first, *others])) if others else first for first, *others in groups.values()
    ]


def _together(images: list[Image]) -> ImageContents:
    """Return the symbols, faults and resources of several images as those of one."""
    kernels: dict[str, str] = {}
    variables: set[str] = set()
    not_kernels: set[str] = set()
    faults: list[str] = []
    resources: list[Resources] = []
    for image in images:
        kernels |= image.contents.kernels
        variables |= image.contents.variables
        not_kernels |= image.contents.not_kernels
        faults += image.contents.faults
        resources += image.contents.resources
    return images[0].contents._replace(
        kernels=kernels,
        variables=frozenset(variables),
        not_kernels=frozenset(not_kernels),
        faults=tuple(faults),
        resources=tuple(resources),
    )
