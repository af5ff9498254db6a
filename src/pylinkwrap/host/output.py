"""The link's output: checking that its entries are the ones we registered, and removing it after a failure."""

from __future__ import annotations

import os
import stat

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import entries
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import Inputs, collect_inputs
from pylinkwrap.inputs.index import open_elf
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.inputs.search import files_read
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.producers.table import scanner


def open_output(path: str) -> ElfFile | None:
    """None unless it is an ELF file that we can read."""
    return open_elf(path) if os.path.isfile(path) else None


def check_output(inputs: Inputs, taken: list[HostObject], context: Context) -> None:
    options = context.options
    output = open_output(inputs.output) if inputs.line.output_kind != RELOCATABLE else None
    if output is None or options.missing_kernels == "ignore" or not output.mentions(b"offload"):
        return
    has_entries = any(entries.is_entry_section(section.name) and section.size for section in output.sections)
    if has_entries and not options.kernels and not any(host.entries or host.claims_entries for host in taken):
        context.diagnostics.warn(
            f"{inputs.output} has offload entries from an input that pylinkwrap could not read, such as a source"
            " file, a pipe or a damaged archive; their kernels are not registered"
        )


def discard_output(linker: RealLinker, context: Context) -> None:
    """Build systems would take an old or half-written output for this link's. Inputs are never removed."""
    line = linker.line
    if not line.requests:
        return
    output = line.output or line.default_output
    read = [request.name for request in line.requests] + context.options.device_input_paths
    try:
        inputs = collect_inputs(line, linker, scanner(), context.cache)
        output = inputs.output
        read += files_read(inputs.files)
    except (LinkError, OSError):
        pass  # it may be the very fault that ended the link
    try:
        status = os.lstat(output)
    except OSError:
        return
    is_an_input = any(os.path.exists(path) and os.path.samestat(status, os.stat(path)) for path in read)
    if stat.S_ISREG(status.st_mode) and not is_an_input:
        context.runner.remove_output(output)
