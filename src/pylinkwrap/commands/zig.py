"""Sends the links of `zig cc` through pylinkwrap under `pylinkwrap run`. Zig has lld built in, and ignores `-B`."""

from __future__ import annotations

import os

from pylinkwrap.commands.linker import run_as_linker
from pylinkwrap.errors import ToolchainError
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.places import first_program_in
from pylinkwrap.system.process import given_environment, replace_process
from pylinkwrap.system.recursion import NESTED
from pylinkwrap.toolchain.shim_folder import write_launcher
from pylinkwrap.toolchain.shims import ZIG, folders_on_path

_DRIVERS = ("cc", "c++")
_ONLY_COMPILES = ("-c", "-S", "-E")


def run_as_zig(argv: list[str], diagnostics: Diagnostics) -> int:
    """Act as the `zig` that `pylinkwrap run` puts on PATH. Return the exit status."""
    zig = first_program_in(folders_on_path(), ZIG)
    if zig is None:
        raise ToolchainError("cannot run zig: there is no such program", 127)
    arguments = arguments_for_us(zig, argv[1:])
    if arguments is None or os.environ.get(NESTED):
        return replace_process([zig, *argv[1:]], given_environment())
    run_as_linker(["ld.pylinkwrap", *arguments], diagnostics)
    return 0


def arguments_for_us(zig: str, arguments: list[str]) -> list[str] | None:
    """Return our command line for a call of `zig cc` or `zig c++` that may link, or None for any other call.

    The real linker on that command line is a script that runs the same Zig command. This function writes that script.
    """
    if not arguments or arguments[0] not in _DRIVERS:
        return None
    for previous, word in zip(arguments, arguments[1:], strict=False):
        if word in _ONLY_COMPILES and not previous.startswith("-X"):  # `-Xlinker -E` is for the linker
            return None

    driver, *words = arguments
    launcher = write_launcher(f"zig-{driver}", [os.path.abspath(zig), driver])
    return [f"--linker-path={launcher}", "--link-style=cc", *words]
