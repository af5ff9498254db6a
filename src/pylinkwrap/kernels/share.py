"""Objects that register images themselves, and what that leaves for us.

LLVM's wrapper may have run in front of us. Its registration stays if it serves every entry, because only
it saw the device options. If not, it is dropped and we link the device code again.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline.options import Options
from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ELF, OFFLOAD_SECTION
from pylinkwrap.formats.offload import read_offload_binaries
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.kernels.host_entries import host_entries
from pylinkwrap.model.binding import BoundImage, bind_entries
from pylinkwrap.model.image import Image
from pylinkwrap.producers.selection import Selection
from pylinkwrap.record import Record
from pylinkwrap.runtimes.launching import kind_for_plain_kernels
from pylinkwrap.runtimes.stored import stored_images
from pylinkwrap.runtimes.table import runtime_for, shifted_kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.shared_units import SharedUnit


class Share(Record):
    selection: Selection  # less the device code that is already linked
    entries: list[Entry]  # ours to bind
    foreign: list[Entry]
    dropped: tuple[str, ...] = ()
    unused: tuple[Entry, ...] = ()  # in the output, though nothing there can use them
    foreign_images: tuple[Image, ...] = ()  # those that objects register by themselves, with the link's entries
    renamed: tuple[BoundImage, ...] = ()  # such images that have an entry's kernel under another name
    units: tuple[SharedUnit, ...] = ()  # of the libraries that it takes in; once the images are planned, after its own
    needed_libraries: tuple[str, ...] = ()  # those on the line whose device code it uses

    @property
    def kinds(self) -> set[str]:
        return {entry.kind for entry in self.entries}


def our_share(selection: Selection, inputs: Inputs, options: Options) -> Share:
    entries = host_entries(selection, options.kernels, lambda kinds: kind_for_plain_kernels(kinds, inputs, options))
    foreign, dropped, foreign_images, renamed = [], [], list[Image](), list[BoundImage]()
    is_claimed = any(host.claims_entries for host in selection.taken)
    shifted = shifted_kind([entry.kind for entry in entries]) if is_claimed else ""
    for host in selection.taken:
        if not host.registers or not (host.claims_entries or host.entries):
            continue
        images = _images_of(host) if host.claims_entries else []
        in_images = {name for image in images for name in image.contents.names}
        own = [entry for entry in entries if entry.kind in host.registers]
        if _is_from_llvm_wrapper(host):
            served = in_images | {entry.name for entry in host.entries}
            is_incomplete = options.device_inputs or any(entry.name not in served or entry.wanted for entry in own)
            shares_code = options.export_device_code or inputs.sharing
            if is_incomplete or shares_code or options.override_images or shifted in host.registers:
                dropped.append(host.place.path)
                continue
            selection = selection._replace(taken=[_without_code(other, host.registers) for other in selection.taken])
        elif images:
            bound = _bound_by_other_names(own, images, selection) if inputs.line.container == ELF else []
            served = in_images | {binding.entry.name for image in bound for binding in image.bindings}
            foreign_images += images
            renamed += bound
        else:
            served = {entry.name for entry in host.entries}
        foreign += [entry for entry in own if entry.name in served]
        entries = [entry for entry in entries if entry.kind not in host.registers or entry.name not in served]
    left_behind = Selection([host for host in selection.stowaways if host in selection.left], [])
    known = {(entry.kind, entry.name) for entry in entries + foreign} if left_behind.taken else set()
    unused = [entry for entry in host_entries(left_behind) if (entry.kind, entry.name) not in known]
    return Share(selection, entries, foreign, tuple(dropped), tuple(unused), tuple(foreign_images), tuple(renamed))


def _bound_by_other_names(entries: list[Entry], images: list[Image], selection: Selection) -> list[BoundImage]:
    """The entries that have no device code beside them, and that lead to one other name in all of these images."""
    with_code = {entry.name for host in selection.taken if host.code for entry in host.entries}
    bound = bind_entries([entry for entry in entries if entry.name not in with_code and not entry.is_created], images)
    names: dict[str, set[str]] = {}
    for binding in (binding for image in bound for binding in image.bindings):
        names.setdefault(binding.entry.name, set()).add(binding.device)
    renamed = {name for name, found in names.items() if len(found) == 1 and found.isdisjoint(("", name))}
    kept = ([binding for binding in image.bindings if binding.entry.name in renamed] for image in bound)
    return [image._replace(bindings=own) for image, own in zip(bound, kept, strict=True) if own]


def _is_from_llvm_wrapper(host: HostObject) -> bool:
    """Its object has no entries, except those that it makes from an image."""
    makes_entries = all(runtime_for(kind).takes_entries_from_images for kind in host.registers)
    if host.place.archive or not (makes_entries or (host.claims_entries and not host.entries)):
        return False
    reader = identify.open_object(host.place.extent.view())
    sections = reader.sections_named(OFFLOAD_SECTION) if reader else []
    if any(not image.triple for section in sections for image in read_offload_binaries(section)):
        return False  # a bare image was not linked from this line's objects, so nothing could replace it
    is_so_named = ".image.wrapper" in os.path.basename(host.place.path)
    return is_so_named or (reader is not None and reader.may_name(b"offload.wrapper.module"))


def _without_code(host: HostObject, kinds: tuple[str, ...]) -> HostObject:
    return host._replace(code=tuple(code for code in host.code if code.kind not in kinds))


def _images_of(host: HostObject) -> list[Image]:
    try:
        reader = identify.open_object(host.place.extent.view())
        groups = stored_images(reader.sections_named) if reader else []
    except FormatError as error:
        raise InputError(f"{host.label}: {error}") from None
    return [image for group in groups for image in group if set(image.kinds) <= set(host.registers)]
