"""Objects that register images themselves, and what that leaves for us.

LLVM's wrapper may have run in front of us. Its registration stays if it serves every entry, because only
it saw the device options. If not, it is dropped and we link the device code again.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import FormatError, LinkError
from pylinkwrap.formats import identify
from pylinkwrap.inputs.scan import HostObject
from pylinkwrap.inputs.selection import Selection
from pylinkwrap.kernels.host_entries import HostEntry, host_entries
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.options import Options


class Share(Record):
    selection: Selection  # less the device code that is already linked
    entries: list[HostEntry]  # ours to bind
    foreign: list[HostEntry]
    dropped: tuple[str, ...] = ()


def our_share(selection: Selection, options: Options) -> Share:
    entries, foreign, dropped = host_entries(selection, options.kernels), [], []
    for host in selection.taken:
        if not host.registers or not (host.claims_entries or host.entries):
            continue
        served = _served_names(host) | {entry.name for entry in host.entries}
        own = [entry for entry in entries if entry.kind in host.registers]
        if _is_from_llvm_wrapper(host):
            if options.device_inputs or any(entry.name not in served or entry.wanted for entry in own):
                dropped.append(host.place.path)
                continue
            selection = selection._replace(taken=[_without_code(each, host.registers) for each in selection.taken])
        elif not host.claims_entries:
            served = {entry.name for entry in host.entries}
        foreign += [entry for entry in own if entry.name in served]
        entries = [entry for entry in entries if entry.kind not in host.registers or entry.name not in served]
    return Share(selection, entries, foreign, tuple(dropped))


def _is_from_llvm_wrapper(host: HostObject) -> bool:
    if host.place.archive or host.entries or not host.claims_entries:
        return False
    reader = identify.open_object(host.place.extent.view())
    return ".image.wrapper" in os.path.basename(host.place.path) or bool(
        reader and reader.may_name(b"offload.wrapper.module")
    )


def _without_code(host: HostObject, kinds: tuple[str, ...]) -> HostObject:
    return host._replace(code=tuple(each for each in host.code if each.kind not in kinds))


def _served_names(host: HostObject) -> set[str]:
    from pylinkwrap.devices.stored import stored_images

    try:
        reader = identify.open_object(host.place.extent.view())
        assert reader is not None
        groups = stored_images(lambda name: [each.content for each in reader.embedded(name)])
        contents = [image.contents for group in groups for image in group if image.kinds[0] in host.registers]
    except FormatError as error:
        raise LinkError(f"{host.label}: {error}") from None
    return {name for each in contents for name in (*each.kernels, *each.variables)}
