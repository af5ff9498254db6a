"""Writes the objects that register a link's images: one with the code for each runtime, and one with all the data."""

from __future__ import annotations

import os

from pylinkwrap.device_link.host_platform import Platform, compiled_once, host_platform
from pylinkwrap.formats import identify
from pylinkwrap.formats.entries import Entry, EntryLayout
from pylinkwrap.formats.object_file import ELF, OFFLOAD_SECTION
from pylinkwrap.formats.stored import device_names
from pylinkwrap.host.arguments.line import EVERYTHING, RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.linking.checks.copies import defined_names, weak_variables
from pylinkwrap.linking.checks.duplicates import private_handles
from pylinkwrap.linking.register.data import OWN_ENTRIES, RENAMING, RegistrationData
from pylinkwrap.linking.register.self_registering import images_to_separate, wrapping_options
from pylinkwrap.model.binding import Bindings
from pylinkwrap.model.imported_code import ImportedCode
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.registration import Registration
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.base import SOURCES
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.stored.shared_units import SharedUnit

# Host code reaches its data within 2 GiB. Three sections of this size leave it a quarter of that.
LARGE_SECTION = 1 << 29


def write_registration(
    link: Link,
    selection: Selection,
    imported: ImportedCode,
    plans: list[Plan],
    bindings: Bindings,
    units: tuple[SharedUnit, ...],
) -> Registration:
    """Write the objects that register the images. `units` are what the output records about shared device code."""
    bound = bindings.images
    created = [entry for entry in bindings.entries if entry.is_created]
    is_relocatable = link.command.output_kind == RELOCATABLE
    renamed = [] if is_relocatable and not bound else list(selection.renamed)  # the final link will see those again
    known_images = images_to_separate(selection, [image.image for image in bound], link.inputs)
    is_deferred = any(unit.undefined_symbol for unit in units)
    registration = Registration(selection, imported, bindings.entries, bool(units), is_deferred)
    if not (bound or created or renamed or selection.dead_kernels or known_images or units):
        return registration

    platform = host_platform(link.inputs, link.options.host_triple)
    runtimes = sorted({image.runtime for image in bound})
    objects = [_code_object(runtime, registration, platform, link) for runtime in runtimes]
    data = RegistrationData(platform.container, registration, link)
    if renamed:
        objects.append(_compiled(RENAMING, [os.path.join(SOURCES, "renaming.c")], [], imported.layout, platform, link))
        data.add_renaming(renamed)
    if known_images:
        sources = [os.path.join(SOURCES, name) for name in ("own_entries.c", "openmp_descriptor.h")]
        objects.append(_compiled(OWN_ENTRIES, sources, [], imported.layout, platform, link))
        data.add_own_entries(known_images)

    _add_created_entries(data, created, selection, link.inputs)
    for runtime in runtimes:
        data.add_runtime(runtime, [image for image in bound if image.runtime == runtime], link)
    if link.command.output_kind == SHARED_LIBRARY:
        data.hide(private_handles(bindings.entries))
    if selection.dead_kernels:
        data.add_device_names(set(selection.dead_kernels), device_names.DROPPED_SECTION)
    _describe_for_later_links(data, units, plans, platform, link.inputs)

    options = list(wrapping_options()) if known_images else []
    if selection.dead_kernels and not runtimes:  # as when nvlink links all the device code
        options.append(data.keep_without_code())

    sections = data.sections()
    for section in sections:
        # A very large section has to stay read-only, or lld puts it between the code and its data.
        if section.name == OFFLOAD_SECTION and section.size <= LARGE_SECTION:
            section.writable = section.writable or link.linker.flavour.puts_unusual_sections_first
    objects.append(link.runner.write("registration.o", platform.data_object(sections)))

    return registration._replace(
        objects=tuple(objects),
        runtimes=tuple(runtimes),
        options=tuple(options),
        images=tuple(bound_image.image for bound_image in bound if not bound_image.image.is_left_out),
        large_sections=tuple((section.name, section.size) for section in sections if section.size > LARGE_SECTION),
    )


def _add_created_entries(data: RegistrationData, created: list[Entry], selection: Selection, inputs: Inputs) -> None:
    """Add the entries that no object has. Define the host symbol of each, unless one of the user's objects does."""
    from_options = {entry.name for entry in created if entry not in selection.extra_inputs.entries}
    object_files = [file for file in inputs.files if file.file_type == identify.OBJECT]
    defined_by_the_user = inputs.symbols.defined(from_options, object_files)
    for entry in created:
        data.add_entry(entry, defines_handle=entry.name not in defined_by_the_user)


def _describe_for_later_links(
    data: RegistrationData, units: tuple[SharedUnit, ...], plans: list[Plan], platform: Platform, inputs: Inputs
) -> None:
    """Record in a shared library or a `-r` object what a later link has to know about its device code."""
    is_elf_library = inputs.command.output_kind == SHARED_LIBRARY and platform.container == ELF
    if is_elf_library and (names := _names_the_image_may_lose(plans, platform.machine, inputs)):
        data.add_device_names(names)
    if inputs.command.output_kind == RELOCATABLE and plans:
        data.add_device_names(defined_names(plans))
        data.add_finalised_variables(weak_variables(plans))
    if units:
        from pylinkwrap.formats.stored.shared_units import write_units  # it needs msgpack

        output_unit, *imported = units
        exported_id = output_unit.id if output_unit.is_exported else None
        data.add_shared_units(exported_id, [unit.id for unit in imported], write_units(list(units)))


def has_self_registering_objects(runtime: str, selection: Selection) -> bool:
    """Tell whether some objects register their own kernels with our fat binary for this runtime.

    At exit they would unregister it, even while other modules still use it.
    """
    return runtime in selection.self_registering_runtimes


def _code_object(runtime: str, registration: Registration, platform: Platform, link: Link) -> str:
    """Compile the code that registers with a runtime, or fetch it from the cache, and return the object's path."""
    selection = registration.selection
    source = runtime_for(runtime).registration_source(_entries_for(runtime, selection))
    files = list(source.files)
    defines = list(source.defines)

    has_self_registering = has_self_registering_objects(runtime, selection)
    if selection.dead_kernels and has_self_registering:
        defines.append("-DSKIPS_KERNELS")
    if registration.shares_code:
        files.append(os.path.join(SOURCES, "sharing.h"))
        defines.append("-DSHARES")
        if has_self_registering:
            defines.append("-DHAS_SELF_REGISTERING_OBJECTS")
    return _compiled(runtime, files, defines, registration.imported.layout, platform, link)


def _entries_for(runtime: str, selection: Selection) -> Iterator[Entry]:
    """Yield the entries of the extracted objects that have this runtime's offload kind."""
    for host_object in selection.extracted:
        for entry in host_object.entries:
            if entry.kind_number in RUNTIMES[runtime].numbers:
                yield entry


def _compiled(
    title: str, sources: list[str], defines: list[str], layout: EntryLayout, platform: Platform, link: Link
) -> str:
    """Compile one of our C sources for this layout of the entries, and return the object's path."""
    flags = [*defines, *([] if layout.has_kind else ["-DNARROW_ENTRIES"]), "-I", SOURCES]
    return compiled_once(title, [*sources, os.path.join(SOURCES, "registration.h")], flags, platform, link)


def _names_the_image_may_lose(plans: list[Plan], machine: str, inputs: Inputs) -> set[str]:
    """Return the device symbols that LTO or stripping may remove from the image."""
    names = set()
    for plan in plans:
        if plan.target.machine == machine:
            at_risk = [code for code in plan.required if inputs.command.strips == EVERYTHING or code.is_bitcode]
            names |= plan.symbols.defined_by(at_risk)
    return names
