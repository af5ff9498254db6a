"""Notices when a program that we started calls us again, so that no arrangement of scripts can loop for ever.

Each tool gets a variable with the *trail*: the list of programs that pylinkwrap has started on the way to that tool.
An item is PROGRAM/OUTPUT, both as hashes. The output counts because a linker may rightly run inside itself for another
output, as it does under LTO.
"""

from __future__ import annotations

import os
import sys

from pylinkwrap.errors import ToolchainError
from pylinkwrap.system.digests import stable_hash

NESTED = "PYLINKWRAP_NESTED"  # set for our tools, so that one that re-enters a shim is passed through
_TRAIL = "PYLINKWRAP_TRAIL"
_LONGEST_TRAIL = 8
_MOST_OWN_ANCESTORS = 2
_FIX = "name the real linker with --linker-path= or PYLINKWRAP_LINKER"


def recursion_markers(argv: list[str]) -> dict[str, str]:
    """Return the environment variables by which we would notice that this tool has called us."""
    return {NESTED: "1", _TRAIL: " ".join([*_trail(), _entry(argv[0], argv)])}


def leads_back(program: str) -> bool:
    """Tell whether we were called through `program`, so that running it would only call us again."""
    trail = _trail()
    return bool(trail) and _entry(program, sys.argv) in trail


def loop_error(program: str) -> ToolchainError:
    """Return the error for a linker that turns out to call pylinkwrap."""
    return ToolchainError(f"{program} is not a real linker: it calls pylinkwrap again; {_FIX}")


def refuse_endless_nesting() -> None:
    """Raise ToolchainError if we are nested too deeply.

    This catches the scripts that defeat `leads_back`, by changing the output's name or by clearing the environment.
    """
    trail = _trail()
    if len(trail) >= _LONGEST_TRAIL or (not trail and _own_ancestors() >= _MOST_OWN_ANCESTORS):
        raise ToolchainError(f"{sys.argv[0]}: the program taken for the real linker calls pylinkwrap again; {_FIX}")


def _trail() -> list[str]:
    """Return the markers that our ancestor processes have left in the environment."""
    return os.environ.get(_TRAIL, "").split()


def _entry(program: str, argv: list[str]) -> str:
    """Return the item of the trail for one run of a program."""
    outputs = [value for option, value in zip(argv, argv[1:], strict=False) if option == "-o"]
    return f"{_short_digest(os.path.realpath(program))}/{_short_digest(''.join(outputs[-1:]))}"


def _short_digest(text: str) -> str:
    return stable_hash("trail", {"text": text})[:12]


def _own_ancestors() -> int:
    """Count the processes above this one that run the same pylinkwrap program. Return 0 without /proc."""
    arguments = sys.argv[1:]
    is_as_started = arguments and sys.orig_argv[-len(arguments) :] == arguments
    own_command = list(map(os.fsencode, sys.orig_argv[: -len(arguments)] if is_as_started else sys.orig_argv))
    count = 0
    pid = os.getppid()
    try:
        while pid > 1:
            with open(f"/proc/{pid}/cmdline", "rb", buffering=0) as file:
                if file.read(1 << 14).split(b"\0")[: len(own_command)] == own_command:
                    count += 1
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                _state, parent, *_ = file.read(1 << 10).rpartition(b")")[2].split()
            pid = int(parent)
    except (OSError, ValueError):
        pass  # no /proc, or an ancestor that is hidden from us
    return count
