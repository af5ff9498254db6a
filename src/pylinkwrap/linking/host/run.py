"""Runs the real linker, and gives very large images a place where they do not break the host code."""

from __future__ import annotations

from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments.line import RELOCATABLE, Additions
from pylinkwrap.model.link import Link
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import fat_binary_sections
from pylinkwrap.system.process import Finished

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.data_object import DataSection

_TOO_MUCH = 1 << 30  # bytes of fat binaries between host code and its data
_LARGE_OF_OURS = 1 << 29  # the most that one of our sections has without counting as large
_PAGE = 4096
_NO_ADDITIONS = Additions()


class HostLink(Record):
    """One run of the real linker."""

    additions: Additions
    finished: Finished  # with what it printed, if that has been held back
    output: str  # the file that it wrote, which in a dry run is a scratch file


def link_host(link: Link, additions: Additions = _NO_ADDITIONS) -> HostLink:
    """Run the host link. If the runner must not write the output, a trial link shows what would happen."""
    if link.linker.invocation.advice and link.linker.invocation.advice not in additions.advice:
        additions = additions._replace(advice=(*additions.advice, link.linker.invocation.advice))
    may_be_repeated = additions.is_tentative or link.options.device_leaks == "stub"
    names_copies = bool(link.inputs.origins)  # then its messages have to be rewritten
    finished = link.linker.run(additions, capture=may_be_repeated or names_copies)
    if link.runner.writes_output:
        return HostLink(additions, finished, link.inputs.output)

    from pylinkwrap.host.trials import TrialLinker

    trial = TrialLinker(link.linker, [])
    try:
        finished = trial.run(additions)
    except ToolchainError as error:  # the commands may be meant for a machine that has this linker
        finished = Finished(error.status)
    return HostLink(additions, finished, trial.output)


def room_for_images(our_sections: dict[str, int], link: Link) -> Additions:
    """Return the additions that move very large images away from the host's code and data.

    Host code reaches its data only within 2 GiB. `our_sections` has the size of each large section of our registration.
    """
    sizes = dict(our_sections)
    for name, size in _large_fat_binaries(link).items():
        sizes[name] = size + sizes.get(name, _LARGE_OF_OURS)
    if not sizes:
        return Additions()

    room = link.linker.flavour.make_room(sizes)
    options = list(room.options)
    if room.script and not link.command.places_sections:
        options.append("--script=" + link.runner.write("room.ld", [ByteRange.of_bytes(room.script.encode())]))
    return Additions(object_with(room.sections, "room.o", link), tuple(options))


def _large_fat_binaries(link: Link) -> dict[str, int]:
    """Return the size of each section with the inputs' fat binaries, if together they are too large to stay in place.

    They can move, because host code reaches them through a 64-bit pointer. Members that are not extracted count too,
    which is harmless.
    """
    if link.command.container != ELF or link.command.output_kind == RELOCATABLE:
        return {}
    if sum(file.size for file in link.inputs.files) <= _TOO_MUCH:
        return {}

    sizes = dict.fromkeys(fat_binary_sections(), 0)
    for _, reader in link.inputs.symbols.objects():
        if reader.mentions(b"fatbin") and not reader.is_bitcode:
            for name in sizes:
                sizes[name] += sum(len(content) + _PAGE for content in reader.sections_named(name))

    if sum(sizes.values()) <= _TOO_MUCH:
        return {}
    for name in sizes:
        if any(name in word for word in link.command.words):
            return {}  # the user places the section
    return {name: size for name, size in sizes.items() if size}


def object_with(sections: list[DataSection], name: str, link: Link) -> tuple[str, ...]:
    """Write an object with these sections, and return its path in a tuple. Without sections, the tuple is empty."""
    if not sections:
        return ()
    from pylinkwrap.device_link.host_platform import host_platform

    return (link.runner.write(name, host_platform(link.inputs, link.options.host_triple).data_object(sections)),)
