"""Chooses between a link and a subcommand, and turns any failure into one message and an exit status."""

from __future__ import annotations

import os
import sys

from pylinkwrap import __version__
from pylinkwrap.commands.names import ALL_COMMANDS, advice_on_command
from pylinkwrap.errors import Interrupted, LinkError, UsageError
from pylinkwrap.system import signals
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.places import BY_HAND, program_name
from pylinkwrap.system.startup import CompiledModules
from pylinkwrap.toolchain.shims import BUNDLER, COLLECT2, COLLECT_LD, DEVICE_LINKER, MARKER, ZIG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

INTERNAL_ERROR = 70
TERMINAL = Diagnostics(output=1, errors=2)


def run_and_exit(
    work: Callable[[], int], modules: CompiledModules, report: Callable[[LinkError], None] | None = None
) -> None:
    """Run `work`, and end the process with its status. If it fails, print the error, or else pass it to `report`."""
    signals.raise_on_signals()
    try:
        try:
            status = _run_and_flush(work)
        except BrokenPipeError:
            status = 141
        except Exception as error:
            failure = _as_link_error(error)
            (report or _print_error)(failure)
            status = failure.status
        signals.ignore_signals()
        modules.save()
    except Interrupted as interruption:
        status = signals.die_by_signal(interruption.signal_number)
    os._exit(status)  # tearing the interpreter down would only take time


def dispatch(argv: list[str]) -> int:
    """Do what the program's name and its arguments ask for, and return the exit status."""
    program, *arguments = argv
    if program_name(program) in (BUNDLER, DEVICE_LINKER) and _is_a_shim(program):
        from pylinkwrap.commands.device_tools import run_as_device_tool

        return run_as_device_tool(argv)

    if program_name(program) == COLLECT2 and _is_a_shim(program):
        from pylinkwrap.commands.collect2 import run_as_collect2

        return run_as_collect2(argv, TERMINAL)
    if program_name(program) == COLLECT_LD and _is_a_shim(program):
        from pylinkwrap.commands.collect2 import run_as_collect_ld

        return run_as_collect_ld(argv, TERMINAL)
    if program_name(program) == ZIG and _is_a_shim(program):
        from pylinkwrap.commands.zig import run_as_zig

        return run_as_zig(argv, TERMINAL)

    if program_name(program) in BY_HAND:
        if arguments in ([], ["--help"], ["-h"]):
            _show_help([])
            return 0 if arguments else 2
        if arguments[0] in ALL_COMMANDS:
            return _run_subcommand(arguments[0], arguments[1:])
        if arguments == ["--version"]:  # the real linker's follows, for build systems that probe it
            TERMINAL.write_output(f"pylinkwrap {__version__}\n")
    from pylinkwrap.commands.linker import run_as_linker

    run_as_linker(argv, TERMINAL)
    return 0


def _run_subcommand(name: str, arguments: list[str]) -> int:
    """Run a subcommand, and return its exit status. Builds call the first two often, so those do without plumbum."""
    if name == "run":
        from pylinkwrap.commands.run import run

        return run(arguments, TERMINAL)
    if name == "cargo-workspace":
        from pylinkwrap.commands.cargo_workspace import write_workspace

        return write_workspace(arguments)
    if name == "help":
        return _show_help(arguments)
    from pylinkwrap.commands.base import run_command

    return run_command(name, arguments)


def _show_help(topics: list[str]) -> int:
    """Implement `pylinkwrap help [COMMAND]` and `pylinkwrap help options`."""
    from pylinkwrap.commands.usage import USAGE, all_options

    if not topics or topics[0] in ("help", "--help", "-h"):
        print(USAGE)
    elif topics[0] == "options" or topics[0].startswith("-"):
        print(all_options())
    elif topics[0] in ALL_COMMANDS:
        return _run_subcommand(topics[0], ["--help"])
    else:
        raise UsageError(f"there is no command {topics[0]}. {advice_on_command(topics[0], 'help ')}", 2)
    return 0


def _is_a_shim(program: str) -> bool:
    """Tell whether the program is in a folder of our shims.

    Any other copy that the user has named `lld` is a linker.
    """
    return os.path.exists(os.path.join(os.path.dirname(program), MARKER))


def _run_and_flush(work: Callable[[], int]) -> int:
    """Run `work`, and flush the standard output even if it fails, because `os._exit` does not."""
    try:
        return work()
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _print_error(failure: LinkError) -> None:
    """Print an error's message. It has none if a tool has already printed its own."""
    if failure.message:
        TERMINAL.tell(failure.message if failure.status == INTERNAL_ERROR else f"error: {failure.message}")


def _as_link_error(error: Exception) -> LinkError:
    """Return the error to print for any exception. One that we did not foresee is reported as a bug of ours."""
    if isinstance(error, LinkError):
        return error
    if isinstance(error, OSError):
        return LinkError(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    if isinstance(error, MemoryError):
        return LinkError("out of memory")
    import traceback  # only for a bug of ours

    frame = traceback.extract_tb(error.__traceback__)[-1]
    if os.environ.get("PYLINKWRAP_TRACEBACK"):
        traceback.print_exception(error)
    return LinkError(
        f"internal error: {error!r} at {os.path.basename(frame.filename)}:{frame.lineno}\n"
        "This is a bug in pylinkwrap, not in your program. Please link again with --wrapper-reproduce=link.tar"
        " (through a compiler: -Wl,--wrapper-reproduce=link.tar) and attach that archive to a bug report.",
        INTERNAL_ERROR,
    )
