"""Divides the entries between us and the objects that register images by themselves.

One such object is the registration that LLVM's clang-linker-wrapper has made, if it ran before us. That object stays if
it serves every entry, because only that wrapper saw the device options. If not, we drop it and link the code again.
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


def divide_entries(selection: Selection, inputs: Inputs, options: Options) -> Selection:
    """Return the selection with its entries, and without the device code that another wrapper has already linked."""
    entries = host_entries(
        selection.extracted, options.kernels, lambda present: runtime_for_plain_kernels(present, inputs, options)
    )
    self_registered: dict[tuple[str, str], Entry] = {}
    replaced = []
    linked_runtimes: set[str] = set()
    registrations = []
    renamed: list[BoundImage] = []

    for host_object in filter(_registers_entries, selection.extracted):
        images = _images_of(host_object) if host_object.registers_all_entries else []
        in_images: set[str] = set()
        for image in images:
            in_images.update(image.contents.names)
        in_the_object = {entry.name for entry in host_object.entries}
        candidates = []
        for entry in entries:
            if entry.runtime in host_object.registers_with and (entry.runtime, entry.name) not in self_registered:
                candidates.append(entry)

        if host_object.has_own_linker:
            served = {entry.name for entry in candidates if not entry.is_paired}  # its compiler has linked their code
        elif is_from_llvm_wrapper(host_object):
            served = in_images | in_the_object
            is_wrong = _pairs_wrongly(host_object, entries, selection)
            is_wrong = is_wrong or _registers_another_section(host_object, candidates)
            if is_wrong or not _is_sufficient(candidates, served, inputs, options):
                replaced.append(host_object.id.path)
                continue
            linked_runtimes.update(host_object.registers_with)
        elif images:
            bound = _bound_by_other_names(candidates, images, selection) if inputs.command.container == ELF else []
            served = set(in_images)
            for bound_image in bound:
                served.update(binding.entry.name for binding in bound_image.bindings)
            renamed += bound
        else:
            unlinked = _runtimes_with_unlinked_code(host_object, inputs)
            served = in_the_object - {entry.name for entry in candidates if entry.runtime in unlinked}

        served &= {entry.name for entry in candidates}
        self_registered |= {(entry.runtime, entry.name): entry for entry in candidates if entry.name in served}
        if images and not host_object.has_own_linker:
            registrations.append(SelfRegistration(host_object.label, images, served))

    entries_to_register = entries
    if self_registered:
        entries_to_register = [entry for entry in entries if (entry.runtime, entry.name) not in self_registered]
    return selection._replace(
        extracted=without_code_for(linked_runtimes, selection.extracted),
        entries=tuple(entries_to_register),
        self_registered=tuple(self_registered.values()),
        unused=tuple(_only_in_lto_plugin(selection, entries)),
        replaced_registrations=tuple(replaced),
        self_registrations=tuple(registrations),
        renamed=tuple(renamed),
    )


def _registers_entries(host_object: HostObject) -> bool:
    """Tell whether the object's own code passes entries to a runtime: its own entries, or all of the link's."""
    return bool(host_object.registers_with and (host_object.registers_all_entries or host_object.entries))


def _runtimes_with_unlinked_code(host_object: HostObject, inputs: Inputs) -> set[str]:
    """Return the runtimes for which an object came with unlinked device code.

    Its entries for those runtimes belong to that code, even if `ld -r` has merged in an object that registers itself.
    """
    as_scanned = next((other for other in inputs.objects if other.id == host_object.id), host_object)
    return {code.runtime for code in as_scanned.code}


def _pairs_wrongly(wrapper: HostObject, entries: list[Entry], selection: Selection) -> bool:
    """Tell whether a wrapper's object would give OpenMP another runtime's entries, and so run the wrong kernels."""
    if OPENMP not in wrapper.registers_with:
        return False
    has_whole_table = any(host_object.registers_all_entries for host_object in selection.extracted)
    return has_whole_table and is_shifted_by_others([entry.runtime for entry in entries])


def _is_sufficient(entries: list[Entry], served: set[str], inputs: Inputs, options: Options) -> bool:
    """Tell whether the registration of LLVM's wrapper does all that ours would do."""
    needs_us = (
        options.device_inputs or options.override_images or options.export_device_code or inputs.sharing_libraries
    )
    return not needs_us and all(entry.name in served and not entry.device_name for entry in entries)


def _registers_another_section(wrapper: HostObject, entries: list[Entry]) -> bool:
    """Tell whether one of the entries is in a section that a linker wrapper's object does not give to the runtime.

    The section's name depends on the compiler. For example, Intel's wrapper registers `omp_offloading_entries`, and
    clang 22 puts its entries into `llvm_offload_entries`.
    """
    reader = identify.open_object(wrapper.id.byte_range.view())
    if reader is None or reader.container != ELF or not wrapper.registers_all_entries:
        return False
    symbols = {symbol.name for symbol in reader.symbols()}
    return any(entry.section and f"__start_{entry.section}" not in symbols for entry in entries)


def _only_in_lto_plugin(selection: Selection, known: list[Entry]) -> list[Entry]:
    """Return the further entries that reach the output from members which only the LTO plugin has loaded."""
    members = [member for member in selection.loaded_by_lto_plugin if member in selection.unextracted]
    if not members:
        return []
    known_keys = {(entry.runtime, entry.name) for entry in known}
    return [entry for entry in host_entries(members) if (entry.runtime, entry.name) not in known_keys]


def _bound_by_other_names(entries: list[Entry], images: list[Image], selection: Selection) -> list[BoundImage]:
    """Bind the entries whose symbol has another name in a self-registered image, such as a mangled Rust name.

    An entry counts only if its own object has no device code, and if all the images agree on the other name.
    """
    with_code: set[str] = set()
    for host_object in selection.extracted:
        if host_object.code:
            with_code.update(entry.name for entry in host_object.entries)
    bound = bind_entries([entry for entry in entries if entry.name not in with_code and not entry.is_created], images)

    device_names: dict[str, set[str]] = {}
    for image in bound:
        for binding in image.bindings:
            device_names.setdefault(binding.entry.name, set()).add(binding.device_name)
    renamed = {name for name, names in device_names.items() if len(names) == 1 and names.isdisjoint(("", name))}

    result = []
    for image in bound:
        if bindings := [binding for binding in image.bindings if binding.entry.name in renamed]:
            result.append(image._replace(bindings=bindings))
    return result


def without_code_for(runtimes: set[str], objects: list[HostObject]) -> list[HostObject]:
    """Return the objects without their device code for these runtimes."""
    if not runtimes:
        return objects

    stripped = []
    for host_object in objects:
        remaining_code = tuple(code for code in host_object.code if code.runtime not in runtimes)
        stripped.append(host_object._replace(code=remaining_code))
    return stripped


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
