"""Shows one line on the terminal that says what a long device link is waiting for."""

from __future__ import annotations

import time
from _thread import allocate_lock, start_new_thread

from pylinkwrap.system.diagnostics import PREFIX, Diagnostics

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.25
_CLEAR_LINE = "\r\033[K"


class Progress:
    """Shows how many jobs are done, and the names of the images that are not. With a width of 0 it shows nothing.

    A thread draws the line for as long as the `with` block holds the lock `_working`.
    """

    def __init__(self, names: list[str], diagnostics: Diagnostics, width: int) -> None:
        self._pending = dict(enumerate(names))
        self.jobs_done = self.jobs_known = 0
        self._diagnostics = diagnostics
        self._width = width
        self._working = allocate_lock()
        self._showing = allocate_lock()  # held until the thread has cleared its line

    def __enter__(self) -> Progress:
        self._working.acquire()
        if self._width:
            self._showing.acquire()
            start_new_thread(self._show, ())
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._working.release()
        self._showing.acquire()

    def finish(self, position: int) -> None:
        """Remove the name at this position of the original list from the line."""
        del self._pending[position]

    def _show(self) -> None:
        """Redraw the line until the work ends. Work that ends within a second shows nothing."""
        start = time.monotonic()
        try:
            if self._working.acquire(timeout=_QUIET_SECONDS):
                return
            while True:
                pending = list(self._pending.values())
                seconds = time.monotonic() - start
                line = f"{PREFIX}linking device code, {self.jobs_done}/{self.jobs_known} jobs done, {seconds:.0f} s: "
                self._diagnostics.write(_CLEAR_LINE + (line + ", ".join(pending))[: self._width - 1])
                if self._working.acquire(timeout=_REFRESH_SECONDS):
                    break
            self._diagnostics.write(_CLEAR_LINE)
        finally:
            self._showing.release()
