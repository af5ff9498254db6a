"""The objects that register a link's images: code for each runtime, and the data for all."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import RELOCATABLE, SHARED_LIBRARY
from pylinkwrap.context import Context
from pylinkwrap.devices.shared_code import names_that_lto_may_drop
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.kernels.copies import defined_names, weak_variables
from pylinkwrap.kernels.share import Share
from pylinkwrap.model.binding import BoundImage
from pylinkwrap.model.image import Image
from pylinkwrap.model.plan import Plan
from pylinkwrap.record import Record
from pylinkwrap.registration.data import RENAMING, RegistrationData
from pylinkwrap.registration.platform import Platform, compile_c, host_platform
from pylinkwrap.runtimes.base import SOURCES
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.system.digests import digest, make_key
from pylinkwrap.system.identity import lasting_identity

LARGE_SECTION = 1 << 29  # three of these leave the host a quarter of what its code can reach


class Registration(Record):
    share: Share
    objects: tuple[str, ...] = ()  # the data object is last
    kinds: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    large_sections: tuple[tuple[str, int], ...] = ()  # with their sizes


def build_registration(
    plans: list[Plan], bound: list[BoundImage], share: Share, inputs: Inputs, context: Context
) -> Registration:
    created = [entry for entry in share.entries if entry.is_created]
    is_relocatable = inputs.line.output_kind == RELOCATABLE
    renamed = [] if is_relocatable and not bound else list(share.renamed)  # the final link will see those again
    if not bound and not created and not renamed:
        return Registration(share)
    platform, kinds = host_platform(inputs, context.options.host_triple), sorted({image.kind for image in bound})
    objects = [_code_object(kind, share, platform, context) for kind in kinds]
    data = RegistrationData(platform.container, share, is_relocatable=is_relocatable)
    if renamed:
        objects.append(_compiled(RENAMING, [os.path.join(SOURCES, "renaming.c")], [], share, platform, context))
        data.add_renaming(renamed)
    loose_objects = [file for file in inputs.files if file.kind == identify.OBJECT]
    handles_of_the_user = inputs.symbols.defined({entry.name for entry in created}, loose_objects)
    for entry in created:
        data.add_entry(entry, defines_handle=entry.name not in handles_of_the_user)
    for kind in kinds:
        data.add_runtime(kind, [image for image in bound if image.kind == kind], context)
    is_elf_library = inputs.line.output_kind == SHARED_LIBRARY and platform.container == ELF
    if is_elf_library and (names := names_that_lto_may_drop(plans, platform.machine)):
        data.add_device_names(names)
    if is_relocatable and plans:
        data.add_device_names(defined_names(plans))
        data.add_sealed_variables(weak_variables(plans))
    if share.units:
        from pylinkwrap.formats.shared_units import write_units  # it needs msgpack

        own, *taken = share.units
        data.add_shared_units(
            own.id if own.is_offered else "", [unit.id for unit in taken], write_units(list(share.units))
        )
    sections = data.sections()
    objects.append(context.runner.write("registration.o", platform.data_object(sections)))
    large = [(section.name, section.size) for section in sections if section.size > LARGE_SECTION]
    images = [bound_image.image for bound_image in bound]
    return Registration(share, tuple(objects), tuple(kinds), tuple(images), tuple(large))


def has_tenants(kind: str, share: Share) -> bool:
    """Objects that register their own kernels with our fat binary, and would unregister it while others use it."""
    return any(host.awaits and code.kind == kind for host in share.selection.taken for code in host.code)


def _code_object(kind: str, share: Share, platform: Platform, context: Context) -> str:
    runtime, taken = runtime_for(kind), share.selection.taken
    entries = (entry for host in taken for entry in host.entries if entry.kind_number in RUNTIMES[kind].numbers)
    sources, defines = [runtime.source], list(runtime.defines_for(entries))
    if share.units:
        defines += ["-DSHARES", *(["-DHAS_TENANTS"] if has_tenants(kind, share) else [])]
        sources.append(os.path.join(SOURCES, "sharing.h"))
    return _compiled(kind, sources, defines, share, platform, context)


def _compiled(
    title: str, sources: list[str], defines: list[str], share: Share, platform: Platform, context: Context
) -> str:
    """The code is the same for every link, so it is compiled once per toolchain and host, even with the cache off."""
    runner, name, flags = context.runner, f"register-{title}.o", [*platform.compile_flags, *defines]
    if not share.selection.layout.has_kind:
        flags.append("-DNARROW_ENTRIES")
    sources = [*sources, os.path.join(SOURCES, "registration.h")]
    text = digest(*map(Extent.of_file, sources))
    clang = lasting_identity(context.toolchain.tool("clang"))
    key = make_key("registration code", [("clang", clang), ("source", text), ("flags", " ".join(flags))])
    if not runner.workspace.kept_in and (compiled := context.cache.recall(key)):
        return runner.write(name, [Extent.of_bytes(compiled)])
    outcome = compile_c(sources[0], [*flags, "-I", SOURCES], name, context)
    if outcome.is_real:
        context.cache.remember(key, bytes(outcome.content.view()))
    return runner.workspace.path(name)
