"""The host that our own objects have to suit, and compiling C for it."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import LINK
from pylinkwrap.context import Context
from pylinkwrap.errors import Unsupported
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.jobs.job import Job, Outcome, Output
from pylinkwrap.model.target import machine_named
from pylinkwrap.record import Record

# Linkers keep a protection only if every object has it.
_PROTECTIONS = {"x86_64": "-fcf-protection=full", "aarch64": "-mbranch-protection=standard"}
_FREESTANDING = ("-c", "-O1", "-ffreestanding", "-nostdinc", "-fno-ident", "-fno-stack-protector")


class Platform(Record):
    container: str
    machine: str
    triple: str

    @property
    def compile_flags(self) -> list[str]:
        flags = ["--no-default-config", f"--target={self.triple}", *_FREESTANDING]
        if self.container == COFF:
            return [*flags, "-mno-incremental-linker-compatible"]
        return [*flags, "-fPIC", _PROTECTIONS[self.machine]]

    def data_object(self, sections: list[DataSection]) -> list[Extent]:
        if self.container != COFF:
            return write_elf(self.machine, sections)
        from pylinkwrap.formats.coff_writer import write_coff  # only for Windows

        return write_coff(self.machine, sections)


def host_platform(inputs: Inputs, host_triple: str) -> Platform:
    line = inputs.line
    found = next(((host.container, host.machine) for host in inputs.objects if host.machine), None)
    found = found or next(((reader.container, reader.machine) for _, reader in inputs.symbols.objects()), None)
    container, machine = found or (line.container, line.machine or host_triple or "x86_64")
    machine = machine_named(machine)
    if machine not in _PROTECTIONS:
        raise Unsupported(
            f"{inputs.output}: offloading from a {machine} host is not supported (only x86_64 and aarch64)"
        )
    if container != COFF:
        return Platform(container, machine, f"{machine}-unknown-linux-gnu")
    return Platform(container, machine, f"{machine}-{'pc-windows-msvc' if line.syntax == LINK else 'w64-windows-gnu'}")


def compile_c(source: str, flags: list[str], output: str, context: Context) -> Outcome:
    """`output` is a name in the workspace."""
    clang, subject = context.toolchain.program("clang"), f"compiling {os.path.basename(source)}"
    return context.runner.perform(Job(clang, [*flags, source, "-o", Output()], output, subject, cacheable=False))
