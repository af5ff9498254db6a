"""Lists the kernels and variables that the host will ask for: the objects' own entries, and those from `--kernel`."""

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
from pylinkwrap.runtimes.table import HIP, RUNTIMES, EntryRuntimes, preferred_runtime, runtime_for
from pylinkwrap.symbols.mangling import describe, parse_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_Entries = dict[tuple[str, str], Entry]  # by runtime and name
_COMMAND_LINE = ObjectId.named("the command line")


def host_entries(
    objects: list[HostObject],
    kernel_options: tuple[str, ...] = (),
    choose_runtime: Callable[[set[str]], str] = preferred_runtime,
) -> list[Entry]:
    """Return the entries of these objects, each once, with the `--kernel` options applied.

    If an option names no existing entry, a new one is made. `choose_runtime` picks the runtime for such entries, given
    the runtimes that the objects use.
    """
    entries = _entries_of(objects)
    runtimes = {runtime for runtime, _ in entries}
    for host_object in objects:
        runtimes.update(code.runtime for code in host_object.code)

    runtime_of_new = None
    for option in kernel_options:
        name, equals, device_name = option.partition("=")
        if not name or (equals and not device_name):
            raise UsageError(f"--kernel={option}: write it as --kernel=HOST=DEVICE or --kernel=NAME")

        keys = [(runtime, name) for runtime in runtimes if (runtime, name) in entries] or _by_path(name, entries)
        for key in keys:
            entries[key] = entries[key]._replace(device_name=device_name)
        if not keys:
            runtime_of_new = runtime_of_new or choose_runtime(runtimes)
            runtimes.add(runtime_of_new)
            entries[runtime_of_new, name] = Entry(
                name,
                runtime=runtime_of_new,
                origin=_COMMAND_LINE,
                is_paired=False,
                device_name=device_name,
                is_created=True,
            )
    return list(entries.values())


def _entries_of(objects: list[HostObject]) -> _Entries:
    """Return the entries that name a device symbol. A self-registering object gets one for each kernel it registers."""
    entries: _Entries = {}
    runtime_if_bound = EntryRuntimes().runtime_if_bound
    for host_object in objects:
        for entry in host_object.entries:
            runtime = runtime_if_bound(entry)
            if runtime and (runtime, entry.name) not in entries:
                entries[runtime, entry.name] = entry.found_in(host_object.id, runtime, is_paired=bool(host_object.code))

        if host_object.code:
            for name in host_object.registered_kernels:  # only HIP's default driver has those
                entries.setdefault((HIP, name), Entry(name, runtime=HIP, origin=host_object.id))
    return entries


def _by_path(path: str, entries: _Entries) -> list[tuple[str, str]]:
    """Return the keys of the entries whose demangled name is `path`, such as `physics::step`."""
    if path.isidentifier():
        return []

    wanted = parse_name(path).signature
    keys = []
    for runtime, name in entries:
        parsed = parse_name(name)
        if wanted in (parsed.signature, parsed.path):
            keys.append((runtime, name))
    if len({name for _, name in keys}) > 1:
        names = ", ".join(describe(name) for _, name in keys)
        raise UsageError(f"--kernel={path}: several host entries have that path; name one of: {names}")
    return keys


def runtime_for_plain_kernels(present: set[str], inputs: Inputs, options: Options) -> str:
    """Choose the runtime for the kernels of `--kernel`: usually the one whose launch function the host calls.

    The `present` runtimes already have entries or code in the link, and win a tie.
    """
    if options.kernel_runtime:
        return options.kernel_runtime

    triples = [value.partition("=")[0].partition(":")[0] for value in options.device_inputs]
    devices = {device_name(parse_target(triple)) for triple in triples}
    able = [runtime for runtime in RUNTIMES if not devices or devices.intersection(runtime_for(runtime).devices)]
    called = _launched_through(able, inputs) if len(able) > 1 else set(able)
    return preferred_runtime(called & present or called or present.intersection(able))


def _launched_through(runtimes: list[str], inputs: Inputs) -> set[str]:
    """Return those of the runtimes whose launch functions the host code calls.

    An archive member may not be extracted, so archives count only if no other object launches anything.
    """
    runtime_of = {}
    for runtime in runtimes:
        for function in runtime_for(runtime).launch_functions:
            runtime_of[function] = runtime

    for file_type in (identify.OBJECT, identify.ARCHIVE):
        files = SymbolFinder([file for file in inputs.files if file.file_type == file_type])
        called = set()
        for _, _, symbols in files.references(tuple(runtime_of)):
            called |= {runtime_of[symbol.name] for symbol in symbols if symbol.name in runtime_of}
        if called:
            return called
    return set()
