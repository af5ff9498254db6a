"""Implements `pylinkwrap run`. Some builds start every link with it, so it avoids the other commands' slow imports."""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolchainError, UsageError
from pylinkwrap.formats.response import NATIVE
from pylinkwrap.host.arguments.line import CC, LD, LINK
from pylinkwrap.host.arguments.response_files import ResponseFiles
from pylinkwrap.host.arguments.style import style_of_program
from pylinkwrap.system.places import first_program_in, program_in, program_name
from pylinkwrap.system.process import given_environment, replace_process
from pylinkwrap.toolchain.shim_folder import ON_PATH, install_shims
from pylinkwrap.toolchain.shims import is_ours

_HELP = """\
Run a link or a whole build with pylinkwrap in the linker's place.

Usage: pylinkwrap run COMMAND...

Examples:

    pylinkwrap run make -j8
    cmake -B build "-DCMAKE_CXX_LINKER_LAUNCHER=pylinkwrap;run"\
"""
_NAMES_A_LINKER = ("--ld-path=", "-fuse-ld=")


def run(command: list[str]) -> int:
    """Replace this process by the command, with our shims where it looks for a linker.

    The command's signals and exit status are then its own.
    """
    if command[:1] in (["--help"], ["-h"]):
        print(_HELP)
        return 0
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise UsageError("name a command, as in: pylinkwrap run make", 2)

    shims = install_shims()
    environment = given_environment()
    program = _found(command[0])
    arguments = command[1:]

    # Compilers look for the linker in COMPILER_PATH, and makefiles that call it themselves in PATH.
    for variable, folder, default in (("COMPILER_PATH", shims, ""), ("PATH", os.path.join(shims, ON_PATH), os.defpath)):
        rest = environment.get(variable, default)
        environment[variable] = folder + os.pathsep + rest if rest else folder
    style = "" if is_ours(program) else style_of_program(program)
    if style in (LD, LINK) and (shim := program_in(shims, "ld.pylinkwrap")):
        return replace_process([shim, *arguments, f"--linker-path={program}"], environment)
    if style == CC:
        arguments = _with_our_linker(arguments, shims)
    return replace_process([command[0], *arguments], environment, program)


def _found(name: str) -> str:
    """Return the path of a program as a shell would find it. Raise ToolchainError if there is none."""
    folders = [folder or os.curdir for folder in os.environ.get("PATH", os.defpath).split(os.pathsep)]
    path = name if os.path.dirname(name) else first_program_in(folders, name)
    if not path:
        raise ToolchainError(f"cannot run {name}: there is no such program", 127)
    return path


def _with_our_linker(arguments: list[str], shims: str) -> list[str]:
    """Return a compiler's arguments, changed so that their own `-B` or `--ld-path` cannot bypass our shims."""
    files = ResponseFiles()
    arguments = [word for given in arguments for word in _opened_if_it_names_a_linker(given, files)]
    words = [f"-B{shims}"] if any(word.startswith("-B") for word in arguments) else []
    for word in arguments:
        path = word.partition("=")[2] if word.startswith(_NAMES_A_LINKER) else ""
        if os.path.dirname(path) and not is_ours(path):
            shim = program_in(shims, program_name(path)) or os.path.join(shims, "ld")
            words += [f"--ld-path={shim}", "-Xlinker", f"--linker-path={path}"]
        else:
            words.append(word)
    return words


def _opened_if_it_names_a_linker(given: str, files: ResponseFiles) -> list[str]:
    """Return the words of a response file if they choose a linker, and else the argument as it is."""
    words = files.expand([given], NATIVE)[0].words if given.startswith("@") and os.path.isfile(given[1:]) else []
    return words if any(word.startswith((*_NAMES_A_LINKER, "-B")) and "/" in word for word in words) else [given]
