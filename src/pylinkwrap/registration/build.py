"""The objects that register a link's images: code for each runtime, and the data for all."""

from __future__ import annotations

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.record import Record
from pylinkwrap.registration.code import code_object
from pylinkwrap.registration.data import RegistrationData
from pylinkwrap.registration.platform import host_platform

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.kernels.binding import BoundImage
    from pylinkwrap.registration.existing import Share
    from pylinkwrap.system.workspace import Workspace
    from pylinkwrap.toolchain.resolved import Toolchain


class Registration(Record):
    objects: tuple[str, ...] = ()  # the data object is last
    kinds: tuple[str, ...] = ()


def build_registration(
    bound: list[BoundImage],
    share: Share,
    invocation: Invocation,
    inputs: Inputs,
    toolchain: Toolchain,
    workspace: Workspace,
) -> Registration:
    created = [entry for entry in share.entries if entry.is_created]
    if not bound and not created:
        return Registration()
    platform, kinds = host_platform(invocation, inputs), tuple(sorted({each.kind for each in bound}))
    objects = [code_object(kind, share.selection.legacy, platform, toolchain, workspace) for kind in kinds]
    data = RegistrationData(platform.container, share.selection, relocatable=invocation.line.output_kind == RELOCATABLE)
    for entry in created:
        in_host = any(not place.archive and each.defines(entry.name) for place, each in readable_objects(inputs.files))
        data.add_entry(entry, defines_handle=not in_host)
    for kind in kinds:
        own, parts = [each for each in bound if each.kind == kind], []
        if kind != OPENMP:
            from pylinkwrap.registration.fat_binaries import fat_binary

            parts = fat_binary(kind, [each.image for each in own], invocation.options, toolchain, workspace)
        if not workspace.dry_run:
            data.add_runtime(kind, own, [entry.name for entry in share.foreign if entry.kind == kind], parts)
    if platform.container == COFF:
        from pylinkwrap.formats.coff_writer import write_coff as write
    else:
        from pylinkwrap.formats.elf_writer import write_elf as write
    return Registration((*objects, workspace.write("registration.o", write(platform.machine, data.sections()))), kinds)
