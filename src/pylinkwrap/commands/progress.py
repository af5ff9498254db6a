"""Shows, on a terminal, how far a command has got in a large file."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from pylinkwrap.commands.printing import printable
from pylinkwrap.verification.files.parts import ShowProgress

_QUIET_SECONDS = 1.0


@contextmanager
def file_progress(verb: str) -> Iterator[ShowProgress | None]:
    """Yield a function that draws a progress bar, or None without a terminal. The first second shows nothing."""
    if not sys.stderr.isatty():
        yield None
        return

    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(binary_units=True)
    display = Progress(*columns, console=Console(stderr=True), transient=True)
    task = display.add_task("")
    start = time.monotonic()
    with ExitStack() as stack:

        def show(path: str, done: int, total: int) -> None:
            display.update(task, description=f"{verb} {printable(os.path.basename(path))}", completed=done, total=total)
            if not display.live.is_started and time.monotonic() - start > _QUIET_SECONDS:
                stack.enter_context(display)

        yield show
