"""One line on the terminal that tells what a long device link is waiting for."""

from __future__ import annotations

import time
from _thread import allocate_lock, start_new_thread

from pylinkwrap.system.diagnostics import PREFIX, Diagnostics

_QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.25
_CLEAR_LINE = "\r\033[K"


class Progress:
    """Counts the jobs, and shows the names that are not yet done. Without a width it shows nothing."""

    def __init__(self, names: list[str], diagnostics: Diagnostics, width: int) -> None:
        self._pending = dict(enumerate(names))
        self.jobs_done = self.jobs_known = 0
        self._diagnostics, self._width = diagnostics, width
        self._working, self._showing = allocate_lock(), allocate_lock()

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
        del self._pending[position]

    def _show(self) -> None:
        start = time.monotonic()
        try:
            if self._working.acquire(timeout=_QUIET_SECONDS):
                return
            while True:
                pending, seconds = list(self._pending.values()), time.monotonic() - start
                line = f"{PREFIX}linking device code, {self.jobs_done}/{self.jobs_known} jobs done, {seconds:.0f} s: "
                self._diagnostics.write(_CLEAR_LINE + (line + ", ".join(pending))[: self._width - 1])
                if self._working.acquire(timeout=_REFRESH_SECONDS):
                    break
            self._diagnostics.write(_CLEAR_LINE)
        finally:
            self._showing.release()
