"""The link's output: checking that its entries are the ones we registered, and removing it after a failure."""

from __future__ import annotations

import os
import stat

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.errors import FormatError, LinkError
from pylinkwrap.formats import entries
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.collect import collect_inputs
from pylinkwrap.inputs.search import files_read
from pylinkwrap.jobs.cache import remove_quietly
from pylinkwrap.system import console

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.cmdline.invocation import Invocation
    from pylinkwrap.inputs.collect import Inputs
    from pylinkwrap.inputs.scan import HostObject
    from pylinkwrap.jobs.cache import Cache


def open_output(path: str) -> ElfFile | None:
    """None unless it is an ELF file that we can read."""
    try:
        return ElfFile(read_file(path)) if os.path.isfile(path) else None
    except (FormatError, OSError):
        return None


def check_output(invocation: Invocation, inputs: Inputs, taken: list[HostObject]) -> None:
    options = invocation.options
    if options.dry_run or options.prepare_only or invocation.line.output_kind == RELOCATABLE:
        return
    output = open_output(inputs.output)
    if output is None or options.missing_kernels == "ignore" or not output.table_offset:
        return
    has_entries = output.mentions(b"offload") and any(s.name in entries.SECTIONS and s.size for s in output.sections)
    if has_entries and not options.kernels and not any(each.entries or each.claims_entries for each in taken):
        console.warn(
            f"{inputs.output} has offload entries from an input that pylinkwrap could not read, such as a source"
            " file, a pipe or a damaged archive; their kernels are not registered"
        )


def discard_output(invocation: Invocation, cache: Cache) -> None:
    """Build systems would take an old or half-written output for this link's. Inputs are never removed."""
    line, options = invocation.line, invocation.options
    if options.dry_run or line.only_asks or not line.requests:
        return
    output = invocation.output
    read = [request.name for request in line.requests] + [value.partition("=")[2] for value in options.device_inputs]
    try:
        inputs = collect_inputs(invocation, cache)
        output = inputs.output
        read += files_read(inputs.files)
    except (LinkError, OSError):
        pass
    try:
        status = os.lstat(output)
    except OSError:
        return
    if stat.S_ISREG(status.st_mode) and not any(
        os.path.exists(p) and os.path.samestat(status, os.stat(p)) for p in read
    ):
        remove_quietly(output)
