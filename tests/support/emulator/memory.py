"""The memories that a kernel can address."""

import os

from emulator.faults import Fault

LDS_APERTURE, SCRATCH_APERTURE = 1 << 48, 2 << 48  # as driver.c reports them
_UNINITIALISED = b"\xcd"


class _Memory:
    def load(self, address, size=8):
        return int.from_bytes(self.read(address, size), "little")

    def store(self, address, size, value):
        self.write(address, (value % (1 << 8 * size)).to_bytes(size, "little"))


class ProgramMemory(_Memory):
    """The program's whole address space, through its /proc/PID/mem."""

    def __init__(self, descriptor):
        self._descriptor = descriptor

    def read(self, address, size):
        try:
            data = os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            raise Fault(f"read of the unmapped address {address:#x}") from None
        if not data:
            raise EOFError("the program has ended")
        return data

    def write(self, address, data):
        try:
            os.pwrite(self._descriptor, data, address)
        except (OSError, OverflowError):
            raise Fault(f"write to the unmapped address {address:#x}") from None


class Segment(_Memory):
    """A workgroup's LDS or a lane's scratch. A GPU would not stop at its end, but compute nonsense."""

    def __init__(self, name, size):
        self._name, self._bytes = name, bytearray(_UNINITIALISED * size)

    def read(self, address, size):
        self._check(address, size)
        return bytes(self._bytes[address : address + size])

    def write(self, address, data):
        self._check(address, len(data))
        self._bytes[address : address + len(data)] = data

    def _check(self, address, size):
        if address + size > len(self._bytes):
            raise Fault(f"{self._name} address {address:#x} is beyond the kernel's {len(self._bytes)} bytes")
