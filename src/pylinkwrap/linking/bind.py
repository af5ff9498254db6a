"""The phase that binds each entry to its symbol in each image, and refuses a link whose kernels would not launch."""

from __future__ import annotations

from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.offload import is_offload_binary
from pylinkwrap.linking.checks.device_code import check_before_the_host_link
from pylinkwrap.linking.checks.duplicates import Clash
from pylinkwrap.linking.explain import explain_bindings
from pylinkwrap.model.binding import Bindings, bind_entries, candidates_among
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.table import SYCL


def bind_kernels(
    link: Link, selection: Selection, plans: list[Plan], clashes: list[Clash], images: list[Image]
) -> Bindings:
    """Return the bindings of all entries. Raise LaunchError if a kernel or a variable would be missing at launch."""
    entries = _with_sizes_of_created_globals([*selection.entries, *_entries_from(images)], images)
    bindings = Bindings(entries, bind_entries(entries, images))
    explain_bindings(bindings, link)
    check_before_the_host_link(selection, plans, clashes, bindings, link)
    return bindings


def _entries_from(images: list[Image]) -> list[Entry]:
    """Make entries for SYCL's kernels, since its host code has none. An offload binary lists its kernels itself."""
    entries = []
    for image in images:
        if SYCL in image.runtimes and not is_offload_binary(image.content.view()):
            origin = ObjectId.named(f"the image for {image.target}")
            entries += [Entry(kernel, runtime=SYCL, origin=origin) for kernel in image.contents.kernels]
    return list(dict.fromkeys(entries))


def _with_sizes_of_created_globals(entries: list[Entry], images: list[Image]) -> list[Entry]:
    """Give each entry from `--kernel=NAME` a size, if the images show that it names a variable and not a kernel."""
    created = [entry for entry in entries if entry.is_created and not entry.size]
    if not created:
        return entries

    sizes: dict[Entry, int] = {}
    for image in images:
        kernels = candidates_among(image.contents.kernels, created)
        variables = candidates_among(image.contents.variables, created)
        for entry, as_kernel, as_variable in zip(created, kernels, variables, strict=True):
            if as_variable and not as_kernel:
                sizes.setdefault(entry, image.contents.sizes.get(as_variable[0]) or 1)  # 0 would mean a kernel

    sized_entries = []
    for entry in entries:
        sized_entries.append(entry._replace(size=sizes[entry]) if entry in sizes else entry)
    return sized_entries
