"""The objects that register a link's images: code for each runtime, and the data for all."""

from __future__ import annotations

import os

from pylinkwrap.device_link.host_platform import Platform, compiled_once, host_platform
from pylinkwrap.formats import identify
from pylinkwrap.formats.entries import EntryLayout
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
    from pylinkwrap.formats.stored.shared_units import SharedUnit

LARGE_SECTION = 1 << 29  # three of these leave the host a quarter of what its code can reach


def write_registration(
    link: Link,
    selection: Selection,
    imported: ImportedCode,
    plans: list[Plan],
    bindings: Bindings,
    units: tuple[SharedUnit, ...],
) -> Registration:
    """Write the objects that register the images. `units` are what the output records about shared device code."""
    bound, created = bindings.images, [entry for entry in bindings.entries if entry.is_created]
    is_relocatable = link.command.output_kind == RELOCATABLE
    renamed = [] if is_relocatable and not bound else list(selection.renamed)  # the final link will see those again
    empty = Registration(selection, imported, bindings.entries, shares_code=bool(units))
    known_images = images_to_separate(selection, [image.image for image in bound], link.inputs)
    if not bound and not created and not renamed and not selection.dead_kernels and not known_images:
        return empty
    platform, kinds = host_platform(link.inputs, link.options.host_triple), sorted({image.runtime for image in bound})
    objects = [_code_object(kind, empty, platform, link) for kind in kinds]
    data = RegistrationData(platform.container, empty, is_relocatable=is_relocatable)
    if renamed:
        objects.append(_compiled(RENAMING, [os.path.join(SOURCES, "renaming.c")], [], imported.layout, platform, link))
        data.add_renaming(renamed)
    if known_images:
        sources = [os.path.join(SOURCES, name) for name in ("own_entries.c", "openmp_descriptor.h")]
        objects.append(_compiled(OWN_ENTRIES, sources, [], imported.layout, platform, link))
        data.add_own_entries(known_images)
    loose_objects = [file for file in link.inputs.files if file.file_type == identify.OBJECT]
    handles_of_the_user = link.inputs.symbols.defined(
        {entry.name for entry in created if entry not in selection.extra_inputs.entries}, loose_objects
    )
    for entry in created:
        data.add_entry(entry, defines_handle=entry.name not in handles_of_the_user)
    for kind in kinds:
        data.add_runtime(kind, [image for image in bound if image.runtime == kind], link)
    if link.command.output_kind == SHARED_LIBRARY:
        data.hide(private_handles(bindings.entries))
    if selection.dead_kernels:
        data.add_device_names(set(selection.dead_kernels), device_names.DROPPED_SECTION)
    _describe_for_later_links(data, units, plans, platform, link.inputs)
    sections = data.sections()
    # A very large one has to stay read-only, or lld puts it between the code and its data.
    for section in (each for each in sections if each.name == OFFLOAD_SECTION and each.size <= LARGE_SECTION):
        section.writable = section.writable or link.linker.flavour.puts_unusual_sections_first
    objects.append(link.runner.write("registration.o", platform.data_object(sections)))
    return empty._replace(
        objects=tuple(objects),
        runtimes=tuple(kinds),
        options=tuple(wrapping_options() if known_images else ()),
        fat_binaries=sum(bool(RUNTIMES[kind].magic_numbers) for kind in kinds),
        images=tuple(each.image for each in bound if not each.image.is_left_out),
        large_sections=tuple((section.name, section.size) for section in sections if section.size > LARGE_SECTION),
    )


def _describe_for_later_links(
    data: RegistrationData, units: tuple[SharedUnit, ...], plans: list[Plan], platform: Platform, inputs: Inputs
) -> None:
    is_elf_library = inputs.command.output_kind == SHARED_LIBRARY and platform.container == ELF
    if is_elf_library and (names := _names_the_image_may_lose(plans, platform.machine, inputs)):
        data.add_device_names(names)
    if inputs.command.output_kind == RELOCATABLE and plans:
        data.add_device_names(defined_names(plans))
        data.add_sealed_variables(weak_variables(plans))
    if units:
        from pylinkwrap.formats.stored.shared_units import write_units  # it needs msgpack

        own, *taken = units
        data.add_shared_units(own.id if own.is_exported else "", [unit.id for unit in taken], write_units(list(units)))


def has_self_registering_objects(kind: str, selection: Selection) -> bool:
    """Objects that register their own kernels with our fat binary, and would unregister it while others use it."""
    return kind in selection.self_registering_runtimes


def _code_object(kind: str, registration: Registration, platform: Platform, link: Link) -> str:
    runtime, taken = runtime_for(kind), registration.selection.extracted
    entries = (
        entry for host_object in taken for entry in host_object.entries if entry.kind_number in RUNTIMES[kind].numbers
    )
    source = runtime.registration_source(entries)
    sources, defines = list(source.files), list(source.defines)
    if registration.selection.dead_kernels and has_self_registering_objects(kind, registration.selection):
        defines.append("-DSKIPS_KERNELS")
    if registration.shares_code:
        defines += [
            "-DSHARES",
            *(["-DHAS_TENANTS"] if has_self_registering_objects(kind, registration.selection) else []),
        ]
        sources.append(os.path.join(SOURCES, "sharing.h"))
    return _compiled(kind, sources, defines, registration.imported.layout, platform, link)


def _compiled(
    title: str, sources: list[str], defines: list[str], layout: EntryLayout, platform: Platform, link: Link
) -> str:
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
