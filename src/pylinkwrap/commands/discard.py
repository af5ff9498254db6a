"""Removes the output of a link that failed."""

from __future__ import annotations

import os
import stat

from pylinkwrap.errors import LinkError
from pylinkwrap.host.inputs.search import files_read
from pylinkwrap.host.real import RealLinker
from pylinkwrap.linking.start import read_inputs
from pylinkwrap.system.identity import file_identity


def discard_output(linker: RealLinker, default_output_before: str) -> None:
    """Remove the output, so that a build system does not take an old or half-written file for this link's result.

    An input is never removed. If the user named no output, `a.out` may be an unrelated file, and is removed only if
    this link wrote it. `default_output_before` is the `file_identity` that it had when the link started.
    """
    command = linker.command
    if not command.requests:
        return

    output = command.output or command.default_output
    read = [request.name for request in command.requests] + [
        *command.option_files,
        *linker.invocation.options.device_input_paths,
    ]
    try:
        inputs = read_inputs(linker)
        output = inputs.output
        read += files_read(inputs.files)
    except (LinkError, OSError):
        pass  # it may be the very fault that ended the link

    is_unnamed = output == command.default_output and not command.names_output
    if is_unnamed and file_identity(output) == default_output_before:
        return
    try:
        status = os.lstat(output)
    except OSError:
        return
    is_an_input = any(os.path.exists(path) and os.path.samestat(status, os.stat(path)) for path in read)
    if stat.S_ISREG(status.st_mode) and not is_an_input:
        linker.runner.remove_output(output)
