"""Running the real linker."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import RELOCATABLE, Additions
from pylinkwrap.context import Context
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import fat_binary_sections
from pylinkwrap.system.process import Finished

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.formats.data_object import DataSection

_TOO_MUCH, _LARGE_OF_OURS, _PAGE = 1 << 30, 1 << 29, 4096


class HostLink(Record):
    """One run of the real linker."""

    additions: Additions
    finished: Finished  # with what it printed, if that has been held back
    output: str  # the file that it wrote, which in a dry run is a scratch file


def link_host(linker: RealLinker, additions: Additions, inputs: Inputs, context: Context) -> HostLink:
    """Run the host link. If the runner must not write the output, a trial link shows what would happen."""
    if linker.invocation.advice and linker.invocation.advice not in additions.advice:
        additions = additions._replace(advice=(*additions.advice, linker.invocation.advice))
    finished = linker.run(additions, capture=additions.is_tentative or context.options.device_leaks == "stub")
    if context.runner.writes_output:
        return HostLink(additions, finished, inputs.output)

    from pylinkwrap.host.trials import TrialLinker

    trial = TrialLinker(linker.invocation, [], context)
    try:
        finished = trial.run(additions)
    except ToolchainError as error:  # the commands may be meant for a machine that has this linker
        finished = Finished(error.status)
    return HostLink(additions, finished, trial.output)


def room_for_images(own: dict[str, int], inputs: Inputs, linker: RealLinker, context: Context) -> Additions:
    """`own` are our registration's large sections. Members that the linker leaves count too, which is harmless."""
    sizes = dict(own)
    if inputs.line.container == ELF and sum(file.size for file in inputs.files) > _TOO_MUCH:
        found = dict.fromkeys(fat_binary_sections(), 0)  # host code reaches them through a whole pointer
        for _, reader in inputs.symbols.objects():
            for name in found if reader.mentions(b"fatbin") and not reader.is_bitcode else ():
                found[name] += sum(len(content) + _PAGE for content in reader.sections_named(name))
        is_placed = any(name in word for word in inputs.line.words for name in found)
        if sum(found.values()) > _TOO_MUCH and inputs.line.output_kind != RELOCATABLE and not is_placed:
            sizes |= {name: size + sizes.get(name, _LARGE_OF_OURS) for name, size in found.items() if size}
    if not sizes:
        return Additions()
    room = linker.kind.make_room(sizes)
    options = list(room.options)
    if room.script and not any(word.startswith(("-T", "--script")) for word in inputs.line.words):
        options.append("--script=" + context.runner.write("room.ld", [Extent.of_bytes(room.script.encode())]))
    return Additions(object_with(room.sections, "room.o", inputs, context), tuple(options))


def object_with(sections: list[DataSection], name: str, inputs: Inputs, context: Context) -> tuple[str, ...]:
    """The path of an object that holds them; none if there are none."""
    if not sections:
        return ()
    from pylinkwrap.device_link.host_platform import host_platform

    return (context.runner.write(name, host_platform(inputs, context.options.host_triple).data_object(sections)),)
