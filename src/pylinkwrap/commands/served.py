"""The process in which `pylinkwrap.link()` links. One file holds the request, and is overwritten with the answer."""

from __future__ import annotations

import marshal
import os
import sys

from pylinkwrap.commands.dispatch import TERMINAL, run_and_exit
from pylinkwrap.errors import JobFailed, LinkError
from pylinkwrap.system.startup import start_quickly


def serve(letter: str) -> None:
    with open(letter, "rb") as file:
        sys.argv[:] = ["pylinkwrap", *map(os.fsdecode, marshal.load(file)["arguments"])]

    def answer(content: dict[str, object]) -> None:
        with open(letter, "wb") as file:
            file.write(marshal.dumps(content))

    def work() -> int:
        from pylinkwrap.commands.linker import run_as_linker

        answer({"output": os.fsencode(run_as_linker(sys.argv, TERMINAL))})
        return 0

    def report(failure: LinkError) -> None:
        symbols = failure.symbols if isinstance(failure, JobFailed) else ()
        answer(
            {"error": type(failure).__name__, "message": failure.message, "status": failure.status, "symbols": symbols}
        )

    run_and_exit(work, start_quickly(), report)
