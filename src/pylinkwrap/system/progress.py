"""One line on the terminal that tells what a long device link is waiting for."""

from __future__ import annotations

import os
import threading
import time

from pylinkwrap.system import console

_QUIET_SECONDS = 1.0
_CLEAR_LINE = "\r\033[K"


class Progress:
    """Shows the names still in `pending`, which the caller shrinks."""

    def __init__(self, pending: list[str]) -> None:
        self._pending, self._total = pending, len(pending)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._done.set()
        self._thread.join()

    def _show(self) -> None:
        start = time.monotonic()
        if self._done.wait(_QUIET_SECONDS):
            return
        width = os.get_terminal_size(2).columns or 80
        while True:
            done, seconds = self._total - len(self._pending), time.monotonic() - start
            line = f"pylinkwrap: linking device code, {done}/{self._total} done, {seconds:.0f} s: "
            console.write(_CLEAR_LINE + (line + ", ".join(self._pending))[: width - 1])
            if self._done.wait(0.25):
                break
        console.write(_CLEAR_LINE)
