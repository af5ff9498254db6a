"""The client side of GNU make's jobserver, which cargo speaks too.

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


class Jobserver(Record):
    reader: int
    writer: int

    def try_acquire(self, seconds: float) -> bytes:
        """A token, or nothing after about `seconds`."""
        import select

        try:
            return os.read(self.reader, 1) if select.select([self.reader], [], [], seconds)[0] else b""
        except OSError:
            return b""  # another process was faster

    def release(self, token: bytes) -> None:
        os.write(self.writer, token)


def advertised() -> str:
    """The address of the build's jobserver, or the empty string."""
    for variable in _VARIABLES:
        words = os.environ.get(variable, "").replace("\\ ", "\0").split()
        addresses = [word.partition("=")[2] for word in words if word.startswith(_OPTIONS)]
        if addresses:
            return addresses[-1].replace("\0", " ")
    return ""


def connect(address: str) -> Jobserver | None:
    """None if it cannot be reached: make closes the pipe for recipes not marked with `+`."""
    if sys.platform == "win32":
        return None
    try:
        if address.startswith("fifo:"):
            path = address.removeprefix("fifo:")
            if not stat.S_ISFIFO(os.stat(path).st_mode):
                return None
            descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            return Jobserver(descriptor, descriptor)
        reader, writer = map(int, address.split(","))
        if not all(stat.S_ISFIFO(os.fstat(end).st_mode) and os.get_inheritable(end) for end in (reader, writer)):
            return None
        # Opened anew, so that not blocking is our own setting and not the whole build's.
        return Jobserver(os.open(f"/proc/self/fd/{reader}", os.O_RDONLY | os.O_NONBLOCK), writer)
    except (OSError, ValueError):
        return None
