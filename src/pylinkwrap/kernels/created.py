"""`--kernel=NAME` may name a global. Only the images tell, and they also tell its size."""

from __future__ import annotations

from pylinkwrap.devices.image import Image
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.kernels.matching import candidates_among
from pylinkwrap.kernels.share import Share


def with_created_globals(share: Share, images: list[Image]) -> Share:
    created = [entry for entry in share.entries if entry.is_created]
    sizes: dict[HostEntry, int] = {}
    for contents in (image.contents for image in images if created):
        kernels, variables = candidates_among(contents.kernels, created), candidates_among(contents.variables, created)
        for entry, as_kernel, as_variable in zip(created, kernels, variables, strict=True):
            if as_variable and not as_kernel:
                sizes.setdefault(entry, contents.sizes.get(as_variable[0]) or 1)  # 0 would mean a kernel
    if not sizes:
        return share
    entries = [
        entry._replace(is_kernel=False, size=sizes[entry]) if entry in sizes else entry for entry in share.entries
    ]
    return share._replace(entries=entries)
