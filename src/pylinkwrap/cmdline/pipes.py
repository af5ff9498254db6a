"""Inputs that are pipes. A pipe can be read once, and we, a trial link and the link itself all have to read it."""

from __future__ import annotations

import os
import stat

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.invocation import Invocation
from pylinkwrap.cmdline.line import FILE, SCRIPT
from pylinkwrap.cmdline.response_files import Argument, all_words
from pylinkwrap.formats.binary import CHUNK
from pylinkwrap.system.process import Children
from pylinkwrap.system.workspace import Workspace

_BEFORE_A_PATH = ("-T", "-R", "-c")


def with_pipes_copied(invocation: Invocation, workspace: Workspace, children: Children) -> Invocation:
    pipes = dict.fromkeys(filter(_is_pipe, _files_named(invocation)))
    if not pipes:
        return invocation
    copies = {
        pipe: _copy(pipe, workspace.scratch(f"pipe{at}-{os.path.basename(pipe)}")) for at, pipe in enumerate(pipes)
    }
    return with_paths_replaced(invocation, copies, children)


def with_paths_replaced(invocation: Invocation, copies: dict[str, str], children: Children) -> Invocation:
    arguments = [_respelled_argument(argument, copies) for argument in invocation.arguments]
    options = invocation.options._replace(
        device_inputs=tuple(_respelled(value, copies) for value in invocation.options.device_inputs),
        device_linker=tuple(_respelled(value, copies) for value in invocation.options.device_linker),
    )
    line = invocation.line
    if arguments != invocation.arguments:
        line = invocation.dialect.read(invocation.linker, all_words(arguments), children)
    line = line._replace(container=invocation.line.container)
    return invocation._replace(arguments=arguments, options=options, line=line)


def _files_named(invocation: Invocation) -> list[str]:
    """Only those that are read: a map may be written to a pipe."""
    line, options = invocation.line, invocation.options
    named = [request.name for request in line.requests if request.how in (FILE, SCRIPT)]
    for_devices = [value if value.startswith("-") else value.split("=", 1)[-1] for value in options.device_linker]
    named += [word.value for word in ld.split_words(for_devices) if not word.name or word.name in ld.READS_FILE]
    return [*named, *line.option_files, *options.device_input_paths]


def _is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _copy(pipe: str, path: str) -> str:
    with open(pipe, "rb") as source, open(path, "wb") as copy:
        while chunk := source.read(CHUNK):
            copy.write(chunk)
    return path


def _respelled_argument(argument: Argument, copies: dict[str, str]) -> Argument:
    words = []
    for word in argument.words:
        parts = word.split(",")[1:] if word.startswith("-Wl,") else []
        changed = [_respelled(part, copies) for part in parts]
        if changed != parts:  # the copy's path may have a comma
            words += [piece for part in changed for piece in ("-Xlinker", part)]
        else:
            words.append(_respelled(word, copies))
    return argument if words == argument.words else Argument(argument.given, words, False)


def _respelled(word: str, copies: dict[str, str]) -> str:
    for pipe, copy in copies.items():
        before = word.removesuffix(pipe)
        if before != word and (not before or before.endswith("=") or before in _BEFORE_A_PATH):
            return before + copy
    return word
