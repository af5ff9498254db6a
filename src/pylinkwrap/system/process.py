"""Starting tools, and making sure that none outlives us.

POSIX uses `posix_spawn` directly, because importing `subprocess` takes as long as a small link.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` itself would import `enum`
import os
import sys
import time
from _thread import allocate_lock

from pylinkwrap.errors import Interrupted, LinkError
from pylinkwrap.formats.binary import decode
from pylinkwrap.record import Record
from pylinkwrap.system.recursion import tool_marks

_STOP_SIGNALS = [getattr(_signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(_signal, name)]
_GRACE_SECONDS = 1.0

# Children and signals belong to the process as a whole, and so does this record of them.
_children: set[int] = set()
_starting = allocate_lock()
_stopping = allocate_lock()


class Finished(Record):
    status: int  # negative: killed by that signal
    stdout: str = ""
    stderr: str = ""

    @property
    def exit_status(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status

    @property
    def ending(self) -> str:
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"was killed by signal {-self.status} ({_signal.strsignal(-self.status)})"


def run(argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
    environment = {**os.environ, **tool_marks(argv), **(variables or {})}
    try:
        return _run(argv, capture, environment)
    except (OSError, ValueError) as error:
        missing = isinstance(error, FileNotFoundError)
        reason = getattr(error, "strerror", None) or error
        raise LinkError(f"cannot run {argv[0]}: {reason}", 127 if missing else 126) from None


if sys.platform == "win32":

    def _run(argv: list[str], capture: bool, environment: dict[str, str]) -> Finished:
        import subprocess

        pipe = subprocess.PIPE if capture else None
        with _starting:
            _refuse_if_stopping()
            child = subprocess.Popen(argv, stdout=pipe, stderr=pipe, env=environment)
            _children.add(child.pid)
        streams = child.communicate()
        _children.discard(child.pid)
        return Finished(child.returncode, *(decode(data or b"").replace("\r\n", "\n") for data in streams))

else:

    def _run(argv: list[str], capture: bool, environment: dict[str, str]) -> Finished:
        pipes = [os.pipe(), os.pipe()] if capture else []
        actions = [(os.POSIX_SPAWN_DUP2, writer, stream) for stream, (_, writer) in enumerate(pipes, 1)]
        ignored_by_python = (_signal.SIGPIPE, _signal.SIGXFSZ)
        try:
            with _starting:
                _refuse_if_stopping()
                pid = os.posix_spawn(argv[0], argv, environment, file_actions=actions, setsigdef=ignored_by_python)
                _children.add(pid)
        finally:
            for _, writer in pipes:
                os.close(writer)
        streams = _drain([reader for reader, _ in pipes]) if capture else []
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        _children.discard(pid)
        return Finished(status, *streams)

    def _drain(readers: list[int]) -> list[str]:
        import select

        received, waiting, poll = {reader: bytearray() for reader in readers}, len(readers), select.poll()
        for reader in readers:
            poll.register(reader, select.POLLIN)
        while waiting:
            for reader, _ in poll.poll():
                data = os.read(reader, 1 << 16)
                received[reader] += data
                if not data:
                    poll.unregister(reader)
                    os.close(reader)
                    waiting -= 1
        return [decode(bytes(received[reader])) for reader in readers]


def _refuse_if_stopping() -> None:
    if _stopping.locked():
        raise LinkError("the link is being stopped")


def raise_on_signals() -> None:
    """From now on, the first request to stop raises `Interrupted`."""

    def interrupt(number: int, _frame: object) -> None:
        ignore_signals()
        raise Interrupted(number)

    for number in _STOP_SIGNALS:
        if _signal.getsignal(number) != _signal.SIG_IGN:
            _signal.signal(number, interrupt)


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


def stop_children() -> None:
    """End every tool we started and all that they started: politely, then by force."""
    with _starting:
        _stopping.acquire(blocking=False)
    doomed = _descendants()
    _send(doomed, _signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while doomed & _parents().keys() and time.monotonic() < deadline:
        time.sleep(0.01)
    if sys.platform != "win32":
        _send(_descendants(doomed & _parents().keys()), _signal.SIGKILL)


def allow_children() -> None:
    """Undo `stop_children`, once nothing that it stopped can start another tool."""
    if _stopping.locked():
        _stopping.release()


def _send(pids: set[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            pass


def _parents() -> dict[int, int]:
    """The parent of every live process, where /proc tells."""
    parents = {}
    for name in os.listdir("/proc") if sys.platform == "linux" and os.path.isdir("/proc/self") else ():
        if name.isdigit():
            try:
                with open(f"/proc/{name}/stat", "rb") as file:
                    state, parent = file.read().rpartition(b")")[2].split()[:2]
            except (OSError, ValueError):
                continue
            if state != b"Z":
                parents[int(name)] = int(parent)
    return parents


def _descendants(orphans: set[int] | None = None) -> set[int]:
    parents, found = _parents(), {os.getpid(), *_children, *(orphans or ())}
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return found - {os.getpid()}
