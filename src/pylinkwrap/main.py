"""The entry point of every name we go by. It only dispatches, and turns failures into one message."""

from __future__ import annotations

import gc
import os
import sys

from pylinkwrap.errors import Interrupted, LinkError
from pylinkwrap.system import console, process
from pylinkwrap.system.places import program_name

COMMANDS = ("inspect", "verify", "extract", "doctor", "shims", "cache")
INTERNAL_ERROR = 70


def main() -> None:
    gc.disable()  # the process is short and makes few cycles
    process.raise_on_signals()
    try:
        status = _run(sys.argv)
        process.ignore_signals()
    except Interrupted as interruption:
        process.stop_children()
        status = process.die_by_signal(interruption.signal_number)
    os._exit(status)  # tearing the interpreter down would only take time


def _run(argv: list[str]) -> int:
    try:
        try:
            return _dispatch(argv)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except LinkError as error:
        if str(error):
            console.tell(f"error: {error}")
        return error.status
    except BrokenPipeError:
        return 141
    except OSError as error:
        console.tell(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except MemoryError:
        console.tell("error: out of memory")
    except Exception as error:
        _report_internal_error(error)
        return INTERNAL_ERROR
    return 1


def _dispatch(argv: list[str]) -> int:
    if program_name(argv[0]) in ("pylinkwrap", "__main__.py"):
        if argv[1:] in ([], ["--help"], ["-h"]):
            from pylinkwrap.cmdline.usage import usage

            print(usage())
            return 0 if argv[1:] else 2
        if argv[1] in COMMANDS:
            from pylinkwrap.commands.base import run_command

            return run_command(argv[1], argv[2:])
    from pylinkwrap.commands.linker import run_as_linker

    run_as_linker(argv)
    return 0


def _report_internal_error(error: Exception) -> None:
    import traceback

    place = traceback.extract_tb(error.__traceback__)[-1]
    if os.environ.get("PYLINKWRAP_TRACEBACK"):
        traceback.print_exception(error)
    console.tell(
        f"internal error: {error!r} at {os.path.basename(place.filename)}:{place.lineno}\n"
        "This is a bug in pylinkwrap, not in your program. Please link again with --wrapper-reproduce=link.tar"
        " (through a compiler: -Wl,--wrapper-reproduce=link.tar) and attach that archive to a bug report."
    )
