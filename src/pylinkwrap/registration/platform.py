"""The host that our own objects have to suit, and compiling C for it."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import LINK
from pylinkwrap.devices.target import parse_target
from pylinkwrap.errors import LinkError, ToolFailed
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.system.workspace import Workspace

# Linkers keep a protection only if every object has it.
_PROTECTIONS = {"x86_64": "-fcf-protection=full", "aarch64": "-mbranch-protection=standard"}


class Platform(Record):
    container: str
    machine: str
    triple: str

    @property
    def compile_flags(self) -> list[str]:
        flags = [
            "--no-default-config",
            f"--target={self.triple}",
            "-c",
            "-O1",
            "-ffreestanding",
            "-nostdinc",
            "-fno-ident",
        ]
        if self.container == COFF:
            return [*flags, "-fno-stack-protector", "-mno-incremental-linker-compatible"]
        return [*flags, "-fno-stack-protector", "-fPIC", _PROTECTIONS[self.machine]]


def host_platform(invocation: Invocation, inputs: Inputs) -> Platform:
    line = invocation.line
    said = line.machine or parse_target(invocation.options.host_triple).machine
    found = next(((each.container, each.machine) for each in inputs.objects if each.machine), None)
    found = found or next(((reader.container, reader.machine) for _, reader in readable_objects(inputs.files)), None)
    container, machine = found or (line.container, said or "x86_64")
    machine = parse_target(machine).machine
    if machine not in _PROTECTIONS:
        raise LinkError(f"{inputs.output}: offloading from a {machine} host is not supported (only x86_64 and aarch64)")
    system = (
        "unknown-linux-gnu" if container != COFF else "pc-windows-msvc" if line.syntax == LINK else "w64-windows-gnu"
    )
    return Platform(container, machine, f"{machine}-{system}")


def compile_c(clang: str, flags: list[str], source: str, output: str, workspace: Workspace) -> None:
    argv = [clang, *flags, source, "-o", output]
    workspace.show(argv)
    finished = workspace.run(argv, capture=True, variables=workspace.tool_variables())
    if finished.status:
        message = f"compiling {os.path.basename(source)} failed: {clang} {finished.ending}"
        raise ToolFailed(message, finished.exit_status, finished.stderr)
