"""The kernels and globals that the host will ask for: its own entries, and those that `--kernel` adds."""

from __future__ import annotations

from pylinkwrap.devices.table import device_name, parse_target
from pylinkwrap.errors import UsageError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.entries import Entry
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import SymbolFinder
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.runtimes.table import RUNTIMES, EntryRuntimes, preferred_runtime, runtime_for
from pylinkwrap.symbols.mangling import describe, parse_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_COMMAND_LINE = ObjectId.named("the command line")


def host_entries(
    objects: list[HostObject],
    kernel_options: tuple[str, ...] = (),
    choose_kind: Callable[[set[str]], str] = preferred_runtime,
) -> list[Entry]:
    """`choose_kind` picks the runtime of a new entry, given those that the objects use."""
    found: dict[tuple[str, str], Entry] = {}
    kind_if_bound = EntryRuntimes().runtime_if_bound
    for host_object in objects:
        for entry in host_object.entries:
            kind = kind_if_bound(entry)
            if kind and (kind, entry.name) not in found:
                found[kind, entry.name] = entry.found_in(host_object.id, kind, is_paired=bool(host_object.code))
        for name in host_object.registered_kernels if host_object.code else ():
            kind = host_object.code[0].runtime
            found.setdefault((kind, name), Entry(name, runtime=kind, origin=host_object.id))
    kinds = {code.runtime for host_object in objects for code in host_object.code} | {kind for kind, _ in found}
    created_kind = ""
    for option in kernel_options:
        name, equals, device = option.partition("=")
        if not name or (equals and not device):
            raise UsageError(f"--kernel={option}: write it as --kernel=HOST=DEVICE or --kernel=NAME")
        keys = [(kind, name) for kind in kinds if (kind, name) in found] or _by_path(name, found)
        for key in keys:
            found[key] = found[key]._replace(device_name=device)
        if not keys:
            created_kind = created_kind or choose_kind(kinds)
            found[created_kind, name] = Entry(
                name, runtime=created_kind, origin=_COMMAND_LINE, is_paired=False, device_name=device, is_created=True
            )
            kinds.add(created_kind)
    return list(found.values())


def _by_path(path: str, entries: dict[tuple[str, str], Entry]) -> list[tuple[str, str]]:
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


def runtime_for_plain_kernels(present: set[str], inputs: Inputs, options: Options) -> str:
    """The one whose launch function the host calls. `present` have entries or code in the link already."""
    if options.kernel_runtime:
        return options.kernel_runtime
    triples = (value.partition("=")[0].partition(":")[0] for value in options.device_inputs)
    devices = {device_name(parse_target(triple)) for triple in triples}
    able = [kind for kind in RUNTIMES if not devices or devices.intersection(runtime_for(kind).devices)]
    called = _launched_through(able, inputs) if len(able) > 1 else set(able)
    return preferred_runtime(called & present or called or present.intersection(able))


def _launched_through(kinds: list[str], inputs: Inputs) -> set[str]:
    """An archive's member may not be taken, so archives count only if no other object launches anything."""
    kind_of = {function: kind for kind in kinds for function in runtime_for(kind).launch_functions}
    for file_kind in (identify.OBJECT, identify.ARCHIVE):
        files = SymbolFinder([file for file in inputs.files if file.file_type == file_kind])
        used = (symbol.name for _, _, symbols in files.references(tuple(kind_of)) for symbol in symbols)
        if called := {kind_of[name] for name in used if name in kind_of}:
            return called
    return set()
