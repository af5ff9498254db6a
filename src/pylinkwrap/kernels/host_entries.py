"""The kernels and globals that the host will ask for: its own entries, and those that `--kernel` adds."""

from __future__ import annotations

from pylinkwrap.errors import LinkError
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.inputs.selection import Selection

COMMAND_LINE = "the command line"


class HostEntry(Record):
    name: str
    kind: str
    is_kernel: bool
    label: str  # the first object that has it
    wanted: str = ""  # the device name that --kernel gave

    @property
    def is_created(self) -> bool:
        return self.label == COMMAND_LINE


def host_entries(selection: Selection, kernel_options: tuple[str, ...]) -> list[HostEntry]:
    found: dict[tuple[str, str], HostEntry] = {}
    for host in selection.taken:
        for entry in host.entries:
            if entry.needs_device_symbol and (entry.kind, entry.name) not in found:
                found[entry.kind, entry.name] = HostEntry(entry.name, entry.kind, entry.is_kernel, host.label, "")
    kinds = {code.kind for host in selection.taken for code in host.code} | {kind for kind, _ in found}
    created_kind = OPENMP if OPENMP in kinds else min(kinds - {""}, default=OPENMP)
    for option in kernel_options:
        name, equals, device = option.partition("=")
        if not name or (equals and not device):
            raise LinkError(f"--kernel={option}: write it as --kernel=HOST=DEVICE or --kernel=NAME")
        keys = [(kind, name) for kind in kinds if (kind, name) in found] or _by_path(name, found)
        for key in keys:
            found[key] = found[key]._replace(wanted=device)
        if not keys:
            found[created_kind, name] = HostEntry(name, created_kind, True, COMMAND_LINE, device)
            kinds.add(created_kind)
    return list(found.values())


def _by_path(path: str, entries: dict[tuple[str, str], HostEntry]) -> list[tuple[str, str]]:
    """The entries whose mangled name reads as `path`."""
    if path.isidentifier():
        return []
    from pylinkwrap.formats.mangling import describe, parse_name

    spelled = parse_name(path).signature
    keys = [key for key in entries if spelled in parse_name(key[1])[:2]]
    if len({name for _, name in keys}) > 1:
        names = ", ".join(describe(name) for _, name in keys)
        raise LinkError(f"--kernel={path}: several host entries have that path; name one of: {names}")
    return keys
