"""Asks gcc's `collect2` which linker it runs."""

from __future__ import annotations

import os

from pylinkwrap.jobs.cache import Cache, DoNotStore
from pylinkwrap.system.process import Children

_QUESTION = " --version"


def linker_run_by(collect2: str, words: list[str], children: Children, cache: Cache) -> str:
    """Return the path of the linker that collect2 runs for these arguments, or "" if it does not tell."""
    choice = [word for word in words if word.startswith("-fuse-ld=")][-1:]

    def ask() -> str:
        # It prints its own version, and then the linker's command.
        for line in children.ask([collect2, *choice, "--version"]).stderr.splitlines():
            if line.endswith(_QUESTION):
                return line.removesuffix(_QUESTION).removesuffix("".join(f" {word}" for word in choice))
        raise DoNotStore("")

    search_path = [children.environment.get(name, "") for name in ("COMPILER_PATH", "PATH")]
    return cache.memo("linker of collect2", [collect2, choice, search_path], [collect2], ask, is_valid=os.path.isfile)
