"""What is done about device-only symbols that the host link meets."""

from __future__ import annotations

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import ToolFailed, several
from pylinkwrap.formats import identify
from pylinkwrap.formats.elf import SHT_SYMTAB
from pylinkwrap.formats.mangling import demangle
from pylinkwrap.host.output import is_device_code, open_output
from pylinkwrap.host.run import HostLink
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import Index
from pylinkwrap.jobs.failures import read_complaints
from pylinkwrap.kernels.findings import ERROR, WARN, Finding, report
from pylinkwrap.kernels.leak_families import Leak, load_families
from pylinkwrap.kernels.leaks import leak_messages, leaks_in_inputs, leaks_in_output
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.system.process import ENGLISH


def find_leaks(host: HostLink, inputs: Inputs, linker: RealLinker, context: Context) -> list[Leak]:
    policy = context.options.device_leaks
    if policy == "ignore" or inputs.line.output_kind == RELOCATABLE:
        return []
    families = load_families(context.options.toolchain, context.toolchains)
    if host.finished.status == 0:
        output, libraries = open_output(inputs.output), [file for file in inputs.files if file.kind == identify.SHARED]
        leaks = leaks_in_output(output, Index(libraries), families) if output else []
        return [] if leaks and is_device_code(inputs) else leaks
    suspects = leaks_in_inputs(inputs.symbols, families)
    if not suspects or is_device_code(inputs):
        return []
    # The link may have failed for another reason, and what it printed went to the user, in their language.
    again = linker.run(host.additions, capture=True, variables=ENGLISH) or host.finished
    undefined = read_complaints(again.printed).undefined
    named = [leak for leak in suspects if leak.symbol in undefined or demangle(leak.symbol) in undefined]
    return suspects if named and policy == "stub" else named  # linkers list only a few


def relink_with_stubs(
    host: HostLink, leaks: list[Leak], inputs: Inputs, linker: RealLinker, context: Context
) -> tuple[HostLink, list[Leak]]:
    """The link that stands, and the leaks that remain."""
    functions = [leak.symbol for leak in leaks if leak.is_function]
    if context.options.device_leaks != "stub" or not functions:
        return host, leaks
    from pylinkwrap.registration.stubs import stub_object  # a plain link has no other use for the compiler

    additions = host.additions._replace(objects=(*host.additions.objects, stub_object(functions, inputs, context)))
    finished = linker.run(additions, capture=False) or host.finished
    return HostLink(additions, finished), [leak for leak in leaks if not leak.is_function]


def judge_host_link(host: HostLink, leaks: list[Leak], inputs: Inputs, context: Context) -> None:
    finished = host.finished
    context.diagnostics.write_output(finished.stdout)
    context.diagnostics.write(finished.stderr)
    output = open_output(inputs.output) if leaks and not finished.status else None
    survivors = {symbol.name for symbol in output.symbol_table(SHT_SYMTAB)} - {""} if output else set()
    messages = leak_messages(leaks, inputs.output, inputs.symbols, survivors)
    if finished.status:
        raise ToolFailed(several([*messages, *host.additions.advice]), finished.status)
    severity = ERROR if context.options.device_leaks == "error" else WARN
    report([Finding(severity, message) for message in messages], context.diagnostics)
