"""Running the real linker, and what is done about device symbols that it meets."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import RELOCATABLE, Additions
from pylinkwrap.errors import LinkError, ToolFailed
from pylinkwrap.formats.binary import encode
from pylinkwrap.host.output import open_output
from pylinkwrap.kernels.leak_families import load_families
from pylinkwrap.kernels.leaks import Leak, leaks_in_inputs, leaks_in_output
from pylinkwrap.system import console, process
from pylinkwrap.toolchain.resolved import load_toolchain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.system.workspace import Workspace


def pass_through(invocation: Invocation, workspace: Workspace) -> None:
    """The user's line, with nothing added and nothing checked."""
    _raise_if_failed(_run(invocation, Additions(), workspace, capture=False), invocation, [])


def link_host(invocation: Invocation, inputs: Inputs, additions: Additions, workspace: Workspace) -> None:
    if invocation.options.prepare_only:
        invocation.command(additions, lambda: workspace.path("host.rsp"))
        return
    policy = invocation.options.device_leaks
    finished = _run(invocation, additions, workspace, capture=policy == "stub")  # its complaints may be moot
    leaks = []
    if policy != "ignore" and not workspace.dry_run and invocation.line.output_kind != RELOCATABLE:
        leaks = _find_leaks(finished, invocation, inputs, additions, workspace)
    if policy == "stub" and any(leak.is_function for leak in leaks):
        additions = additions._replace(objects=(*additions.objects, _stubs(leaks, invocation, inputs, workspace)))
        finished = _run(invocation, additions, workspace, capture=False)
        leaks = [leak for leak in leaks if not leak.is_function]
    elif policy == "stub":
        os.write(1, encode(finished.stdout))
        console.write(finished.stderr)
    messages = _describe(leaks, inputs, finished) if leaks else []
    _raise_if_failed(finished, invocation, [*messages, *additions.advice])
    if messages and policy == "error":
        raise LinkError("\npylinkwrap: error: ".join(messages))
    for message in messages:
        console.warn(message)
    if invocation.line.dependency_file and not workspace.dry_run:
        from pylinkwrap.host.dependency_file import correct_dependency_file

        correct_dependency_file(invocation, additions)


def _run(invocation: Invocation, additions: Additions, workspace: Workspace, *, capture: bool) -> process.Finished:
    argv = invocation.command(additions, lambda: workspace.path("host.rsp"), write=not workspace.dry_run)
    workspace.show(argv)
    return workspace.run(argv, capture=capture)


def _raise_if_failed(finished: process.Finished, invocation: Invocation, explanations: list[str]) -> None:
    if finished.status < 0:
        raise ToolFailed(f"{invocation.linker} {finished.ending}", finished.exit_status)
    if finished.status:
        raise ToolFailed("\npylinkwrap: error: ".join(explanations), finished.status)


def _find_leaks(
    finished: process.Finished, invocation: Invocation, inputs: Inputs, additions: Additions, workspace: Workspace
) -> list[Leak]:
    families = load_families(invocation.options.toolchain, workspace.cache)
    if finished.status == 0:
        output = open_output(inputs.output)
        return leaks_in_output(output, inputs.files, families) if output else []
    suspects = leaks_in_inputs(inputs.files, families) if finished.status > 0 else []
    if not suspects:
        return []
    from pylinkwrap.formats.mangling import demangle

    # The link may have failed for another reason, and what it printed went to the terminal.
    said = finished.stdout + finished.stderr or "".join(_run(invocation, additions, workspace, capture=True)[1:])
    named = [leak for leak in suspects if leak.symbol in said or demangle(leak.symbol) in said]
    return suspects if named and invocation.options.device_leaks == "stub" else named  # linkers list only a few


def _stubs(leaks: list[Leak], invocation: Invocation, inputs: Inputs, workspace: Workspace) -> str:
    from pylinkwrap.registration.platform import host_platform
    from pylinkwrap.registration.stubs import stub_object

    toolchain = load_toolchain(invocation.options.toolchain, workspace.cache)
    symbols = [leak.symbol for leak in leaks if leak.is_function]
    return stub_object(symbols, host_platform(invocation, inputs), toolchain, workspace)


def _describe(leaks: list[Leak], inputs: Inputs, finished: process.Finished) -> list[str]:
    from pylinkwrap.formats.elf import SHT_SYMTAB
    from pylinkwrap.inputs.collect import readable_objects
    from pylinkwrap.kernels.leak_report import describe_leaks  # imports lief

    output = None if finished.status else open_output(inputs.output)
    survivors = {symbol.name for symbol in output.symbol_table(SHT_SYMTAB)} if output else None
    objects = readable_objects(inputs.files)
    return describe_leaks(leaks, inputs.output, objects, survivors)
