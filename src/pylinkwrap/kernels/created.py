"""The entries that can be completed only once the images are linked."""

from __future__ import annotations

from pylinkwrap.formats.binary import Place
from pylinkwrap.formats.entries import Entry
from pylinkwrap.kernels.share import Share
from pylinkwrap.model.binding import candidates_among
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.table import runtime_for


def with_entries_from_images(share: Share, images: list[Image]) -> Share:
    made = {
        Entry(kernel, kind=kind, origin=Place.named(f"the image for {image.target}")): None
        for image in images
        for kind in image.kinds
        if runtime_for(kind).takes_entries_from_images
        for kernel in image.contents.kernels
    }
    return _with_created_globals(share._replace(entries=[*share.entries, *made]) if made else share, images)


def _with_created_globals(share: Share, images: list[Image]) -> Share:
    """`--kernel=NAME` may name a global. The images tell that, and its size."""
    created = [entry for entry in share.entries if entry.is_created]
    sizes: dict[Entry, int] = {}
    for contents in (image.contents for image in images if created):
        kernels, variables = candidates_among(contents.kernels, created), candidates_among(contents.variables, created)
        for entry, as_kernel, as_variable in zip(created, kernels, variables, strict=True):
            if as_variable and not as_kernel:
                sizes.setdefault(entry, contents.sizes.get(as_variable[0]) or 1)  # 0 would mean a kernel
    if not sizes:
        return share
    entries = [entry._replace(size=sizes[entry]) if entry in sizes else entry for entry in share.entries]
    return share._replace(entries=entries)
