"""An AQL queue: a ring of 64-byte packets that the runtime fills.

any packet  u8 type, ..., at 56 the address of its completion signal
barrier     at 8, the addresses of five signals to wait for
signal      at 8, its i64 value
"""

import struct

from emulator.dispatch import dispatch

_PACKET_SIZE = 64
_VENDOR, _EMPTY, _DISPATCH, _WAIT_FOR_ALL, _WAIT_FOR_ANY = 0, 1, 2, 3, 5
_SIGNAL_VALUE = 8
_READ_INDEX_IN_QUEUE = 128


class Queue:
    def __init__(self, processor, memory, ring, ring_size, read_index):
        self.processor, self.memory = processor, memory
        self.address = read_index - _READ_INDEX_IN_QUEUE
        self._ring, self._ring_size, self._read_index = ring, ring_size, read_index

    def serve_packet(self):
        """Carries out the next packet, and tells whether one was ready."""
        number = self.memory.load(self._read_index)
        address = self._ring + number * _PACKET_SIZE % self._ring_size
        kind = self.memory.load(address, 1)  # first, because the runtime writes it last
        packet = self.memory.read(address, _PACKET_SIZE)
        if not self._is_ready(kind, packet):
            return False
        if kind == _DISPATCH:
            dispatch(self, number, address)
        self.memory.store(address, 4, _EMPTY)
        self.memory.store(self._read_index, 8, number + 1)
        if completion := int.from_bytes(packet[56:], "little"):
            self.memory.store(completion + _SIGNAL_VALUE, 8, self.memory.load(completion + _SIGNAL_VALUE) - 1)
        return True

    def _is_ready(self, kind, packet):
        if kind == _VENDOR:  # such as a cache flush, with nothing for us to do; all zeros is no packet yet
            return packet[2] != 0
        if kind in (_WAIT_FOR_ALL, _WAIT_FOR_ANY):
            signals = filter(None, struct.unpack_from("<8x5Q", packet))
            done = [self.memory.load(signal + _SIGNAL_VALUE) == 0 for signal in signals]
            return all(done) or (kind == _WAIT_FOR_ANY and any(done))
        return kind == _DISPATCH
