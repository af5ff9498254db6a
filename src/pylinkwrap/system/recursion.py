"""Noticing that a program we started has called us again, so that no arrangement of scripts can loop.

Each tool gets a trail of the programs that pylinkwrap started on the way to it. An entry is
PROGRAM/OUTPUT, both as digests: a linker may rightly run inside itself, as under LTO, but for another output.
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
_WAY_OUT = "name the real linker with --linker-path= or PYLINKWRAP_LINKER"


def recursion_markers(argv: list[str]) -> dict[str, str]:
    """The variables for a tool that we start."""
    return {NESTED: "1", _TRAIL: " ".join([*_trail(), _entry(argv[0], argv)])}


def leads_back(program: str) -> bool:
    """Whether this call came through `program`, which would only call us once more."""
    trail = _trail()
    return bool(trail) and _entry(program, sys.argv) in trail


def loop_error(program: str) -> ToolchainError:
    return ToolchainError(f"{program} is not a real linker: it calls pylinkwrap again; {_WAY_OUT}")


def refuse_endless_nesting() -> None:
    """The last defence, against a script that changes the output's name or clears the environment."""
    trail = _trail()
    if len(trail) >= _LONGEST_TRAIL or (not trail and _own_ancestors() >= _MOST_OWN_ANCESTORS):
        raise ToolchainError(f"{sys.argv[0]}: the program taken for the real linker calls pylinkwrap again; {_WAY_OUT}")


def _trail() -> list[str]:
    return os.environ.get(_TRAIL, "").split()


def _entry(program: str, argv: list[str]) -> str:
    outputs = [value for option, value in zip(argv, argv[1:], strict=False) if option == "-o"]
    return f"{_short_digest(os.path.realpath(program))}/{_short_digest(''.join(outputs[-1:]))}"


def _short_digest(text: str) -> str:
    return stable_hash("trail", {"text": text})[:12]


def _own_ancestors() -> int:
    """How many processes above us run the very program that we are, where /proc tells."""
    arguments = sys.argv[1:]
    is_as_started = arguments and sys.orig_argv[-len(arguments) :] == arguments
    own_command = list(map(os.fsencode, sys.orig_argv[: -len(arguments)] if is_as_started else sys.orig_argv))
    count, pid = 0, os.getppid()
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
