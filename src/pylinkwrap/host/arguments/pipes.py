"""This module copies the inputs that are pipes to files.

A pipe can be read only once, but we, a trial link and the real link all have to read each input.
"""

from __future__ import annotations

import os
import stat

from pylinkwrap.formats.binary import CHUNK
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.line import FILE, SCRIPT
from pylinkwrap.system.process import Children
from pylinkwrap.system.workspace import Workspace


def with_pipes_copied(invocation: Invocation, workspace: Workspace, children: Children) -> Invocation:
    """Copy each pipe that the link reads to a file, and return an invocation that names the copies."""
    pipes = dict.fromkeys(filter(is_pipe, _files_named(invocation)))
    if not pipes:
        return invocation
    copies = {
        pipe: _copy(pipe, workspace.scratch(f"pipe{at}-{os.path.basename(pipe)}")) for at, pipe in enumerate(pipes)
    }
    from pylinkwrap.host.arguments.respelling import with_paths_replaced

    options = invocation.options._replace(
        device_inputs=tuple(_in_device_option(value, copies) for value in invocation.options.device_inputs),
        device_linker=tuple(_in_device_option(value, copies) for value in invocation.options.device_linker),
    )
    return with_paths_replaced(invocation._replace(options=options), copies, children)


def _in_device_option(value: str, copies: dict[str, str]) -> str:
    """Replace the pipe at the end of a value such as TRIPLE=FILE or -TFILE."""
    for pipe, copy in copies.items():
        before = value.removesuffix(pipe)
        if before != value and (before in ("", "-T", "-R", "-c") or before.endswith("=")):
            return before + copy
    return value


def _files_named(invocation: Invocation) -> list[str]:
    """Return the files that the link reads. Outputs are left out, because a map may be written to a pipe."""
    command = invocation.command
    options = invocation.options
    named = [request.name for request in command.requests if request.how in (FILE, SCRIPT)]

    for_devices = []
    for value in options.device_linker:
        if not value.startswith("-"):
            value = value.split("=", 1)[-1]  # drops the TRIPLE= that may come first
        for_devices.append(value)
    named += [word.value for word in ld.split_words(for_devices) if not word.name or word.name in ld.READS_FILE]
    return [*named, *command.option_files, *options.device_input_paths]


def is_pipe(path: str) -> bool:
    """Tell whether a path names a pipe."""
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _copy(pipe: str, path: str) -> str:
    """Copy all that a pipe delivers into the file `path`, and return that path."""
    with open(pipe, "rb") as source, open(path, "wb") as copy:
        while chunk := source.read(CHUNK):
            copy.write(chunk)
    return path
