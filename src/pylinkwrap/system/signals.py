"""Handles the signals that ask us to stop.

Only `commands/` may use this, because signals belong to the whole process.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` itself would import `enum`
import os
import sys

from pylinkwrap.errors import Interrupted

_STOP_SIGNALS = [getattr(_signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(_signal, name)]


def raise_on_signals() -> None:
    """Make the first SIGINT, SIGTERM or SIGHUP raise `Interrupted`, unless our caller ignores that signal."""

    def interrupt(number: int, _frame: object) -> None:
        ignore_signals()
        raise Interrupted(number)

    for number in _STOP_SIGNALS:
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, interrupt)
    if sys.platform != "win32":  # if our caller ignores it, we could not learn how our tools ended
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)


def ignore_signals() -> None:
    """Ignore further requests to stop, so that the clean-up can finish."""
    for number in _STOP_SIGNALS:
        _signal.signal(number, lambda _number, _frame: None)


def die_by_signal(number: int) -> int:
    """End this process by a signal, so that a shell or make stops too. On Windows, return an exit status."""
    if sys.platform != "win32":
        _signal.signal(number, _signal.SIG_DFL)
        os.kill(os.getpid(), number)
    return 128 + number
