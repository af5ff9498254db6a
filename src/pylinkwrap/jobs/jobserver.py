"""Implements the client side of GNU make's jobserver, which cargo offers too.

A process owns one job slot. For each further one it reads a byte from a pipe, and writes it back after.
MAKEFLAGS names the pipe: `--jobserver-auth=READ,WRITE` (descriptors) or `--jobserver-auth=fifo:PATH`.
"""

from __future__ import annotations

import os
import stat
import sys

from pylinkwrap.record import Record

_VARIABLES = ("CARGO_MAKEFLAGS", "MAKEFLAGS", "MFLAGS")
_OPTIONS = ("--jobserver-auth=", "--jobserver-fds=")


class _Pipe(Record):
    """The pipe from which a jobserver's tokens are read, and to which they are returned."""

    reader: int
    writer: int


class Tokens:
    """The job slots that we hold. Without a jobserver there are as many as we ask for."""

    def __init__(self, environment: dict[str, str]) -> None:
        address = _advertised(environment)
        self._pipe = _connect(address) if address else None
        self._held: list[bytes] = []

    def cover(self, jobs: int) -> bool:
        """Try to hold enough slots for this many jobs, without waiting, and tell whether we do."""
        while self._pipe and len(self._held) < jobs - 1:
            try:
                token = os.read(self._pipe.reader, 1)
            except OSError:
                return False
            if not token:
                return False
            self._held.append(token)
        return True

    def release_beyond(self, jobs: int) -> None:
        """Give back the slots that this many jobs do not need."""
        while self._pipe and self._held and len(self._held) > jobs - 1:
            os.write(self._pipe.writer, self._held.pop())


def _advertised(environment: dict[str, str]) -> str | None:
    """Return the address of the build's jobserver, or None if there is none."""
    for variable in _VARIABLES:
        words = environment.get(variable, "").replace("\\ ", "\0").split()
        addresses = [word.partition("=")[2] for word in words if word.startswith(_OPTIONS)]
        if addresses:
            return addresses[-1].replace("\0", " ")
    return None


def _connect(address: str) -> _Pipe | None:
    """Open the jobserver's pipe. Return None if it is closed, as make does for recipes that are not marked with `+`."""
    if sys.platform == "win32":
        return None
    try:
        if address.startswith("fifo:"):
            path = address.removeprefix("fifo:")
            if not stat.S_ISFIFO(os.stat(path).st_mode):
                return None
            descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            return _Pipe(descriptor, descriptor)
        reader, writer = map(int, address.split(","))
        if not all(stat.S_ISFIFO(os.fstat(end).st_mode) and os.get_inheritable(end) for end in (reader, writer)):
            return None
        # Opened anew, so that not blocking is our own setting and not the whole build's.
        return _Pipe(os.open(f"/proc/self/fd/{reader}", os.O_RDONLY | os.O_NONBLOCK), writer)
    except (OSError, ValueError):
        return None
