"""The kernels and globals that the host will ask for: its own entries, and those that `--kernel` adds."""

from __future__ import annotations

from pylinkwrap.errors import UsageError
from pylinkwrap.formats.mangling import describe, parse_name
from pylinkwrap.producers.selection import Selection
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import EntryKinds, preferred_kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

COMMAND_LINE = "the command line"


class HostEntry(Record):
    name: str
    kind: str
    is_kernel: bool
    label: str  # the first object that has it
    wanted: str = ""  # the device name that --kernel gave
    size: int = 0  # of a global that no compiler has paired with its device copy

    @property
    def is_created(self) -> bool:
        return self.label == COMMAND_LINE


def host_entries(
    selection: Selection, kernel_options: tuple[str, ...] = (), choose_kind: Callable[[set[str]], str] = preferred_kind
) -> list[HostEntry]:
    """`choose_kind` picks the runtime of a new entry, given those that the objects use."""
    found: dict[tuple[str, str], HostEntry] = {}
    kind_if_bound = EntryKinds().kind_if_bound
    for host in selection.taken:
        label = host.label
        for entry in host.entries:
            kind, name = kind_if_bound(entry), entry.name
            if kind and (kind, name) not in found:
                found[kind, name] = HostEntry._make(
                    (name, kind, entry.is_kernel, label, "", 0 if host.code else entry.size)
                )
        for name in host.launches if host.code else ():
            kind = host.code[0].kind
            found.setdefault((kind, name), HostEntry(name, kind, True, label))
    kinds = {code.kind for host in selection.taken for code in host.code} | {kind for kind, _ in found}
    created_kind = ""
    for option in kernel_options:
        name, equals, device = option.partition("=")
        if not name or (equals and not device):
            raise UsageError(f"--kernel={option}: write it as --kernel=HOST=DEVICE or --kernel=NAME")
        keys = [(kind, name) for kind in kinds if (kind, name) in found] or _by_path(name, found)
        for key in keys:
            found[key] = found[key]._replace(wanted=device)
        if not keys:
            created_kind = created_kind or choose_kind(kinds)
            found[created_kind, name] = HostEntry(name, created_kind, True, COMMAND_LINE, device)
            kinds.add(created_kind)
    return list(found.values())


def _by_path(path: str, entries: dict[tuple[str, str], HostEntry]) -> list[tuple[str, str]]:
    """The entries whose mangled name reads as `path`."""
    if path.isidentifier():
        return []
    spelled = parse_name(path).signature
    parsed = {(kind, name): parse_name(name) for kind, name in entries}
    keys = [key for key, name in parsed.items() if spelled in (name.signature, name.path)]
    if len({name for _, name in keys}) > 1:
        names = ", ".join(describe(name) for _, name in keys)
        raise UsageError(f"--kernel={path}: several host entries have that path; name one of: {names}")
    return keys
