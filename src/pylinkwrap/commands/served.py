"""Runs the link of `pylinkwrap.link()` in its child process. `library.py` is the other end."""

from __future__ import annotations

import marshal
import os
import sys

from pylinkwrap.commands.dispatch import TERMINAL, run_and_exit
from pylinkwrap.errors import JobFailed, LinkError
from pylinkwrap.system.startup import start_quickly


def serve(message_file: str) -> None:
    """Read the link's arguments from a file, link, and overwrite that file with the output's path or the error."""
    with open(message_file, "rb") as file:
        sys.argv[:] = ["pylinkwrap", *map(os.fsdecode, marshal.load(file)["arguments"])]

    def answer(content: dict[str, object]) -> None:
        with open(message_file, "wb") as file:
            file.write(marshal.dumps(content))

    def work() -> int:
        from pylinkwrap.commands.linker import run_as_linker  # imported after `start_quickly`, which speeds that up

        answer({"output": os.fsencode(run_as_linker(sys.argv, TERMINAL))})
        return 0

    def report(failure: LinkError) -> None:
        symbols = failure.symbols if isinstance(failure, JobFailed) else ()
        answer(
            {"error": type(failure).__name__, "message": failure.message, "status": failure.status, "symbols": symbols}
        )

    run_and_exit(work, start_quickly(), report)
