"""Requests to stop. Only the commands may call these: signals belong to the whole process."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` itself would import `enum`
import os
import sys

from pylinkwrap.errors import Interrupted

_STOP_SIGNALS = [getattr(_signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(_signal, name)]


def raise_on_signals() -> None:
    """From now on, the first request to stop raises `Interrupted`."""

    def interrupt(number: int, _frame: object) -> None:
        ignore_signals()
        raise Interrupted(number)

    for number in _STOP_SIGNALS:
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, interrupt)
    if sys.platform != "win32":  # if our caller ignores it, we could not learn how our tools ended
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)


def ignore_signals() -> None:
    """Cleaning up is quick and must finish."""
    for number in _STOP_SIGNALS:
        _signal.signal(number, lambda _number, _frame: None)


def die_by_signal(number: int) -> int:
    """End as the signal would have ended us, so that shells and make stop too. Windows gets a status."""
    if sys.platform != "win32":
        _signal.signal(number, _signal.SIG_DFL)
        os.kill(os.getpid(), number)
    return 128 + number
