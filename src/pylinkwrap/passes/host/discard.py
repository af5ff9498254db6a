"""Removing the output of a link that failed."""

from __future__ import annotations

import os
import stat

from pylinkwrap.cmdline.response_files import all_words
from pylinkwrap.context import Context
from pylinkwrap.errors import LinkError
from pylinkwrap.host_linker.real import RealLinker
from pylinkwrap.inputs.search import files_read
from pylinkwrap.passes.read import read_inputs


def discard_output(linker: RealLinker, context: Context) -> None:
    """Build systems would take an old or half-written output for this link's. Inputs are never removed."""
    line = linker.line
    if not line.requests:
        return
    output = line.output
    read = [request.name for request in line.requests] + [*line.option_files, *context.options.device_input_paths]
    try:
        inputs = read_inputs(linker, context)
        output = output or ("" if _may_name_an_output(linker) else inputs.output)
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


def _may_name_an_output(linker: RealLinker) -> bool:
    """If we found none on such a line, we have misread it, and a file with the default name is not ours to remove."""
    words = all_words(linker.invocation.arguments)
    return any(word.startswith(("-o", "--out")) or ",-o" in word or ",--out" in word for word in words)
