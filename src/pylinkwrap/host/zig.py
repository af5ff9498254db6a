"""Finds the lld command that `zig cc` runs for a link.

Zig passes only a few options on to its built-in lld, and we need many more. So we let Zig link into a temporary file
and print its lld command. We then do that link ourselves, with Zig's own lld as the real linker.
"""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolchainError
from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.response_files import all_words
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.places import program_in
from pylinkwrap.system.process import Children
from pylinkwrap.system.workspace import Workspace
from pylinkwrap.toolchain.shim_folder import write_launcher
from pylinkwrap.toolchain.shims import ZIG

_LLD = "ld.lld"
_INSTALLED_IN = "InstalledDir: "
_VERBOSE = "ZIG_VERBOSE_LINK"
_COMMANDS = (f"{_LLD} ", f"{ZIG} ", "ar ")  # how the lines start that Zig prints for that variable
_MOST_PIECES = 8  # into which the spaces of one argument may divide it


def lld_command_of(invocation: Invocation, children: Children, diagnostics: Diagnostics) -> list[str] | None:
    """Return Zig's lld and its arguments for this link, or None if Zig does not get as far as running that linker."""
    words = all_words(invocation.arguments)
    output = invocation.command.output or invocation.command.default_output
    with Workspace(children.environment) as workspace:
        trial_output = workspace.scratch("output")
        argv = [invocation.linker, *words, "-o", trial_output]
        printed = children.run(argv, capture=True, variables={_VERBOSE: "1"}).stderr

    # Zig links its own C library first, if the target needs that.
    lines = printed.splitlines(keepends=True)
    position = next((at for at, line in enumerate(lines) if line.startswith(f"{_LLD} ") and trial_output in line), None)
    if position is None:
        return None
    if "-v" in words or _VERBOSE in children.environment:  # CMake reads the libraries from that command
        diagnostics.write("".join(lines[: position + 1]).replace(trial_output, output))
    else:
        diagnostics.write("".join(line for line in lines[:position] if not line.startswith(_COMMANDS)))

    _, *arguments = _split(lines[position].rstrip("\n"), [*words, trial_output])
    lld = write_launcher(_LLD, [_zig_behind(invocation.linker, children), _LLD])
    return [lld, *(output if word == trial_output else word for word in arguments)]


def _split(command: str, known_words: list[str]) -> list[str]:
    """Return the arguments of a command that Zig has printed without quotes.

    A space separates two arguments, unless it is inside the path of a file or inside one of `known_words`.
    """
    with_spaces: set[str] = set()
    for word in known_words:
        if " " in word:
            parts = [word, word[2:], *word.split(",")]
            with_spaces.update(parts, (part.partition("=")[2] for part in parts))

    words = []
    pieces = command.split(" ")
    start = 0
    while start < len(pieces):
        end = start + 1
        for longer_end in range(start + 2, min(start + _MOST_PIECES, len(pieces)) + 1):
            joined = " ".join(pieces[start:longer_end])
            if joined in with_spaces or joined[2:] in with_spaces or os.path.exists(joined):
                end = longer_end
        words.append(" ".join(pieces[start:end]))
        start = end
    return list(filter(None, words))


def _zig_behind(driver: str, children: Children) -> str:
    """Return the path of the program `zig`, given a script that runs `zig cc`."""
    for line in children.ask([driver, "--version"]).stdout.splitlines():
        if line.startswith(_INSTALLED_IN) and (zig := program_in(line.removeprefix(_INSTALLED_IN), ZIG)):
            return zig
    raise ToolchainError(f"{driver} acts like zig cc, but its --version does not name the folder that has zig")
