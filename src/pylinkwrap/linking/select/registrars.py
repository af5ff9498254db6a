"""Objects that register images themselves, and what that leaves for us.

LLVM's wrapper may have run in front of us. Its registration stays if it serves every entry, because only
it saw the device options. If not, it is dropped and we link the device code again.
"""

from __future__ import annotations

from pylinkwrap.errors import FormatError, InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.entries import Entry
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.linking.select.entries import host_entries, runtime_for_plain_kernels
from pylinkwrap.model.binding import BoundImage, bind_entries
from pylinkwrap.model.image import Image
from pylinkwrap.model.selection import Selection, SelfRegistration
from pylinkwrap.producers.llvm_offload import is_from_llvm_wrapper
from pylinkwrap.runtimes.base import read_images
from pylinkwrap.runtimes.openmp import is_shifted_by_others
from pylinkwrap.runtimes.table import OPENMP


def divide_entries(objects: Selection, inputs: Inputs, options: Options) -> Selection:
    """Divides the entries between us and those objects, and takes out the device code that they have linked."""
    every = host_entries(
        objects.extracted, options.kernels, lambda kinds: runtime_for_plain_kernels(kinds, inputs, options)
    )
    is_claimed = any(host_object.registers_all_entries for host_object in objects.extracted)
    shifted = OPENMP if is_claimed and is_shifted_by_others([entry.runtime for entry in every]) else ""
    foreign: dict[tuple[str, str], Entry] = {}
    dropped, linked_kinds, registrations, renamed = [], set[str](), list[SelfRegistration](), list[BoundImage]()
    for host_object in (
        host_object
        for host_object in objects.extracted
        if host_object.registers_with and (host_object.registers_all_entries or host_object.entries)
    ):
        images = _images_of(host_object) if host_object.registers_all_entries else []
        in_images, in_the_object = (
            {name for image in images for name in image.contents.names},
            {entry.name for entry in host_object.entries},
        )
        own = [
            entry
            for entry in every
            if entry.runtime in host_object.registers_with and (entry.runtime, entry.name) not in foreign
        ]
        if host_object.has_own_linker:
            served = {entry.name for entry in own if not entry.is_paired}  # its compiler has linked their code
        elif is_from_llvm_wrapper(host_object):
            served = in_images | in_the_object
            is_mislinked = shifted in host_object.registers_with or _registers_another_section(host_object, own)
            if is_mislinked or not _will_do(own, served, inputs, options):
                dropped.append(host_object.id.path)
                continue
            linked_kinds.update(host_object.registers_with)
        elif images:
            bound = _bound_by_other_names(own, images, objects) if inputs.command.container == ELF else []
            served = in_images | {binding.entry.name for image in bound for binding in image.bindings}
            renamed += bound
        else:
            served = in_the_object
        foreign |= {(entry.runtime, entry.name): entry for entry in own if entry.name in served}
        if images and not host_object.has_own_linker:
            registrations.append(SelfRegistration(host_object.label, images, served & {entry.name for entry in own}))
    return objects._replace(
        extracted=[_without_code(host_object, linked_kinds) for host_object in objects.extracted]
        if linked_kinds
        else objects.extracted,
        entries=tuple(entry for entry in every if (entry.runtime, entry.name) not in foreign)
        if foreign
        else tuple(every),
        self_registered=tuple(foreign.values()),
        unused=tuple(_of_stowaways(objects, every)),
        replaced_registrations=tuple(dropped),
        self_registrations=tuple(registrations),
        renamed=tuple(renamed),
    )


def _will_do(entries: list[Entry], served: set[str], inputs: Inputs, options: Options) -> bool:
    """Whether the registration of LLVM's wrapper is all that ours would be."""
    needs_us = (
        options.device_inputs or options.override_images or options.export_device_code or inputs.sharing_libraries
    )
    return not needs_us and all(entry.name in served and not entry.device_name for entry in entries)


def _registers_another_section(wrapper: HostObject, entries: list[Entry]) -> bool:
    """Return whether one of the entries is in a section that a linker wrapper's object does not give to the runtime.

    The section's name depends on the compiler. For example, Intel's wrapper registers `omp_offloading_entries`, and
    clang 22 puts its entries into `llvm_offload_entries`.
    """
    reader = identify.open_object(wrapper.id.byte_range.view())
    if reader is None or reader.container != ELF or not wrapper.registers_all_entries:
        return False
    symbols = {symbol.name for symbol in reader.symbols()}
    return any(entry.section and f"__start_{entry.section}" not in symbols for entry in entries)


def _of_stowaways(objects: Selection, known: list[Entry]) -> list[Entry]:
    """The entries that the host links although it leaves their objects."""
    left_behind = [host_object for host_object in objects.loaded_by_lto_plugin if host_object in objects.unextracted]
    names = {(entry.runtime, entry.name) for entry in known} if left_behind else set()
    return [entry for entry in host_entries(left_behind) if (entry.runtime, entry.name) not in names]


def _bound_by_other_names(entries: list[Entry], images: list[Image], selection: Selection) -> list[BoundImage]:
    """The entries that have no device code beside them, and that lead to one other name in all of these images."""
    with_code = {entry.name for host_object in selection.extracted if host_object.code for entry in host_object.entries}
    bound = bind_entries([entry for entry in entries if entry.name not in with_code and not entry.is_created], images)
    names: dict[str, set[str]] = {}
    for binding in (binding for image in bound for binding in image.bindings):
        names.setdefault(binding.entry.name, set()).add(binding.device_name)
    renamed = {name for name, found in names.items() if len(found) == 1 and found.isdisjoint(("", name))}
    kept = ([binding for binding in image.bindings if binding.entry.name in renamed] for image in bound)
    return [image._replace(bindings=own) for image, own in zip(bound, kept, strict=True) if own]


def _without_code(host_object: HostObject, kinds: set[str]) -> HostObject:
    return host_object._replace(code=tuple(code for code in host_object.code if code.runtime not in kinds))


def _images_of(host_object: HostObject) -> list[Image]:
    """Return the images that an object registers by itself."""
    from pylinkwrap.runtimes.stored_images import stored_images  # few links need it

    try:
        reader = identify.open_object(host_object.id.byte_range.view())
        stored = read_images(stored_images(reader)) if reader else []
    except FormatError as error:
        raise InputError(f"{host_object.label}: {error}") from None
    unlinked = [code.content.view() for code in host_object.code]  # `ld -r` may have merged it with a fat object
    images = [image for image in stored if image.content.view() not in unlinked]
    return [image for image in images if set(image.runtimes) <= set(host_object.registers_with)]
