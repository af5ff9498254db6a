"""Handles the result of the real linker: repairs its output where we can, reports its errors, and runs the checks.

A plain link comes here too. So each check first tests quickly whether it applies, and only then imports its code.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolFailed, several
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ByteRange, decode, encode, read_file, write_ranges
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_sections import SHT_SYMTAB
from pylinkwrap.host.arguments.line import EXECUTABLE, RELOCATABLE
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import SymbolFinder, open_elf, unless_damaged
from pylinkwrap.jobs.failures import read_complaints
from pylinkwrap.linking.checks.leak_families import Leak, load_families
from pylinkwrap.linking.checks.leaks import leak_messages, leaks_in_inputs, leaks_in_output
from pylinkwrap.linking.host.dependency_file import correct_dependency_file
from pylinkwrap.linking.host.run import HostLink, link_host
from pylinkwrap.model.findings import ERROR, WARN, Finding, report
from pylinkwrap.model.link import Link
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.process import ENGLISH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.model.registration import Registration


def finish_host_link(link: Link, host: HostLink, registration: Registration | None) -> HostLink:
    """Link again where that repairs the output, then report what is wrong with it. Return the last link."""
    if _is_amdgpu_code_object(host):
        from pylinkwrap.linking.host.descriptors import export_descriptors  # few links make one

        host = export_descriptors(host, link)
    leaks = _find_leaks(host, link)
    host, leaks = _relink_with_stubs(host, leaks, link)
    if link.runner.writes_output:
        correct_dependency_file(link.command, link)
        _name_originals_in_reports(link)
        _judge_host_link(host, leaks, link)
        _check_output(registration, link)
    return host


def _name_originals_in_reports(link: Link) -> None:
    """Put the user's files in the place of our copies, in the map file and the linker's other reports."""
    if not link.inputs.origins:
        return
    for name in link.command.report_files:
        path = _path_of_report(name, link.inputs.output)
        if os.path.isfile(path) and not path.startswith("/dev/"):
            text = link.runner.workspace.with_origins(decode(read_file(path)))
            write_ranges(path, [ByteRange.of_bytes(encode(text))])


def _path_of_report(name: str, output: str) -> str:
    """Return the file that the linker wrote for `-Map=name`. GNU ld takes a folder, and `%` for the output's path."""
    if os.path.isdir(name):
        return os.path.join(name, os.path.basename(output) + ".map")
    if "%" in name and not os.path.exists(name):
        return name.replace("%", output, 1) + (".map" if name.endswith("%") else "")
    return name


def _is_amdgpu_code_object(host: HostLink) -> bool:
    """Tell whether the link succeeded and wrote a loadable AMDGPU file instead of a host file."""
    output = None if host.finished.status else _open_output(host.output)
    return output is not None and output.machine == "amdgcn" and not output.is_relocatable


def _find_leaks(host: HostLink, link: Link) -> list[Leak]:
    """Return the device-only symbols that host code uses, and that break the link or would break its output."""
    policy = link.options.device_leaks
    if policy == "ignore" or link.command.output_kind == RELOCATABLE:
        return []
    families = load_families(link.options.toolchain, link.toolchains)
    if host.finished.status == 0:
        output = _open_output(host.output)
        libraries = [file for file in link.inputs.files if file.file_type == identify.SHARED]
        leaks = leaks_in_output(output, SymbolFinder(libraries), families) if output else []
        return [] if leaks and _is_device_code(link.inputs) else leaks

    suspects = leaks_in_inputs(link.inputs.symbols, families)
    if not suspects or _is_device_code(link.inputs):
        return []
    # The link may have failed for another reason, and what it printed went to the user, in their language.
    again = host.finished
    if link.runner.writes_output:
        again = link.linker.run(host.additions, capture=True, variables=ENGLISH)
    undefined = read_complaints(again.printed).undefined
    named = [leak for leak in suspects if leak.symbol in undefined or demangle(leak.symbol) in undefined]
    return suspects if named and policy == "stub" else named  # a linker names only its first few errors


def _relink_with_stubs(host: HostLink, leaks: list[Leak], link: Link) -> tuple[HostLink, list[Leak]]:
    """Link again with stubs for the leaked functions, if the user asked for that.

    Return the last link, and the leaks that remain.
    """
    functions = [leak.symbol for leak in leaks if leak.is_function]
    if link.options.device_leaks != "stub" or not functions:
        return host, leaks
    from pylinkwrap.linking.register.stubs import stub_object  # a plain link has no other use for the compiler

    additions = host.additions._replace(objects=(*host.additions.objects, stub_object(functions, link)))
    return link_host(link, additions), [leak for leak in leaks if not leak.is_function]


def _judge_host_link(host: HostLink, leaks: list[Leak], link: Link) -> None:
    """Print what the linker said and who uses each leaked symbol. Raise ToolFailed if the link failed."""
    finished = host.finished
    link.diagnostics.write_output(finished.stdout)
    link.diagnostics.write(finished.stderr)

    in_output: set[str] = set()
    if leaks and not finished.status and (output := _open_output(link.inputs.output)):
        in_output = {symbol.name for symbol in output.symbol_table(SHT_SYMTAB) if symbol.name}
    messages = leak_messages(leaks, link.inputs.output, link.inputs.symbols, in_output)

    if finished.status:
        from pylinkwrap.linking.host.failure_advice import advice_on_failure

        notes = [*messages, *host.additions.advice, *advice_on_failure(link)]
        raise ToolFailed(several(notes), finished.status)
    severity = ERROR if link.options.device_leaks == "error" else WARN
    report([Finding(severity, message) for message in messages], link.diagnostics)


def _open_output(path: str) -> ElfFile | None:
    """Open the linker's output, or return None if it is not an ELF file that we can read."""
    return open_elf(path) if os.path.isfile(path) else None


def _check_output(registration: Registration | None, link: Link) -> None:
    """Check that the output can load its images and launch its kernels."""
    is_finished = link.command.output_kind != RELOCATABLE and os.path.isfile(link.inputs.output)
    if not is_finished or link.options.missing_kernels == "ignore":
        return
    _check_device_code_of_libraries(link)
    libraries = list(filter(_has_entries, link.inputs.offloading_libraries))
    offloads = registration or libraries or link.inputs.sharing_libraries or _has_entries(link.inputs.output)
    if offloads and (registration or not _is_device_code(link.inputs)):
        from pylinkwrap.linking.checks.output import check_launch  # a plain link does not pay for it

        check_launch(registration, libraries, link)
    if link.inputs.files_with_wrappers or link.inputs.fat_libraries:
        from pylinkwrap.linking.checks.registered import check_registered_symbols

        check_registered_symbols(registration, link)


def _check_device_code_of_libraries(link: Link) -> None:
    """Fail the link of a program whose libraries need a device link that no module has."""
    if not link.inputs.rdc_libraries or link.command.output_kind != EXECUTABLE:
        return
    from pylinkwrap.producers.nvcc.libraries import check_program

    if program := open_elf(link.inputs.output):
        errors = check_program(program, link.inputs)
        report([Finding(link.options.missing_kernels or ERROR, text) for text in errors], link.diagnostics)


def _has_entries(path: str) -> bool:
    file = open_elf(path)
    return file is not None and unless_damaged(file.has_entries, False)


def _is_device_code(inputs: Inputs) -> bool:
    """Tell whether the "host" link makes a GPU's image, as rustc's does for amdgcn.

    No check of host code applies to such a link.
    """
    from pylinkwrap.devices.table import parse_target  # asked only when a check has found something

    machine = next((reader.machine for _, reader in inputs.symbols.objects()), "")
    return parse_target(machine).traits.is_gpu
