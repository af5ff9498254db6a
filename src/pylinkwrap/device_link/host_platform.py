"""Finds out which host our own objects have to suit, and compiles C for that host."""

from __future__ import annotations

import os

from pylinkwrap.errors import Unsupported
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.data_object import DataSection
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.arguments.line import LINK
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.jobs.job import Argument, Job, Outcome, Output, Program
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import machine_named
from pylinkwrap.record import Record
from pylinkwrap.system.digests import digest
from pylinkwrap.system.places import first_program_in, listed_folders

# Linkers keep a protection only if every object has it.
_PROTECTIONS = {"x86_64": "-fcf-protection=full", "aarch64": "-mbranch-protection=standard"}
_FREESTANDING = ("-c", "-O1", "-ffreestanding", "-nostdinc", "-fno-ident", "-fno-stack-protector")


class Platform(Record):
    """The object format, the machine and the triple of a host."""

    container: str
    machine: str
    triple: str

    def data_object(self, sections: list[DataSection]) -> list[ByteRange]:
        """Return the bytes of an object file that holds these sections."""
        if self.container != COFF:
            return write_elf(self.machine, sections)
        from pylinkwrap.formats.coff_writer import write_coff  # only for Windows

        return write_coff(self.machine, sections)


def host_platform(inputs: Inputs, host_triple: str) -> Platform:
    """Return the platform of the link. Raise Unsupported for a machine from which we cannot offload."""
    container, machine = _container_and_machine(inputs, host_triple)
    machine = machine_named(machine)
    if machine not in _PROTECTIONS:
        raise Unsupported(
            f"{inputs.output}: offloading from a {machine} host is not supported (only x86_64 and aarch64)"
        )

    if container != COFF:
        system = "unknown-linux-gnu"
    elif inputs.command.syntax == LINK:
        system = "pc-windows-msvc"
    else:
        system = "w64-windows-gnu"
    return Platform(container, machine, f"{machine}-{system}")


def _container_and_machine(inputs: Inputs, host_triple: str) -> tuple[str, str]:
    """Return those of the first offloading object, or else of any object, or else what the command line says."""
    for host_object in inputs.objects:
        if host_object.machine:
            return host_object.container, host_object.machine
    for _, reader in inputs.symbols.objects():
        return reader.container, reader.machine
    return inputs.command.container, inputs.command.machine or host_triple or "x86_64"


def compile_c(source: str, flags: list[str], output: str, platform: Platform, link: Link) -> Outcome:
    """Compile a freestanding C file for the host. `output` is a name in the workspace."""
    compiler, own_flags = _compiler(platform, link)
    arguments: list[Argument] = [*own_flags, *flags, source, "-o", Output()]
    subject = f"compiling {os.path.basename(source)}"
    return link.runner.perform(Job(compiler, arguments, output, subject, cacheable=False))


def compiled_once(title: str, sources: list[str], flags: list[str], platform: Platform, link: Link) -> str:
    """Compile the first of the sources, which includes the others, and return the object's path.

    Such code is the same for every link, so it is compiled once for each toolchain and host, even with the cache off.
    """
    name = f"register-{title}.o"

    def compile_it() -> bytes:
        return bytes(compile_c(sources[0], flags, name, platform, link).content.view())

    if link.runner.runs_every_step:
        compile_it()
        return link.runner.workspace.path(name)

    compiler, own_flags = _compiler(platform, link)
    inputs = digest(*map(ByteRange.of_file, sources)), own_flags + flags
    compiled = link.cache.memo("registration code", inputs, [compiler.path], compile_it)
    return link.runner.write(name, [ByteRange.of_bytes(compiled)])


def _compiler(platform: Platform, link: Link) -> tuple[Program, list[str]]:
    """Return the compiler for our C code, and its options.

    A link of nvcc's objects needs no LLVM. Without one, we use the gcc that runs this link, or the system's `cc`.
    """
    for_clang = ["--no-default-config", f"--target={platform.triple}", *_FREESTANDING]
    if platform.container == COFF:
        return link.toolchain.program("clang"), [*for_clang, "-mno-incremental-linker-compatible"]

    flags = ["-fPIC", _PROTECTIONS[platform.machine]]
    if "clang" not in link.toolchain.tools:
        for name in (link.environment.get("COLLECT_GCC"), "cc"):
            if name and (path := first_program_in(listed_folders("PATH"), name)):
                return Program(path), [*_FREESTANDING, *flags, "-x", "c"]
    return link.toolchain.program("clang"), for_clang + flags
