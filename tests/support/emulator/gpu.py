"""The GPU's process: gpu.py ARCH. driver.c starts it, and announces queues on its standard input.

message  u64 queue, u64 ring (0 removes the queue), u64 ring size, u64 address of the read index
"""

import os
import select
import signal
import struct
import sys

from emulator.faults import Fault
from emulator.memory import ProgramMemory
from emulator.processor import Processor
from emulator.queues import Queue

_MESSAGE = struct.Struct("<4Q")
_PROGRAM_MEMORY = 3
_IDLE_SECONDS = 0.0005


def serve(processor, memory):
    """Polls the rings, so doorbells need no support."""
    queues, busy = {}, False
    while True:
        if select.select([sys.stdin], [], [], 0 if busy else _IDLE_SECONDS)[0]:
            message = os.read(sys.stdin.fileno(), _MESSAGE.size)
            if not message:
                return
            number, ring, ring_size, read_index = _MESSAGE.unpack(message)
            if ring:
                queues[number] = Queue(processor, memory, ring, ring_size, read_index)
            else:
                del queues[number]
            os.write(sys.stdout.fileno(), b".")
        served = [queue.serve_packet() for queue in queues.values()]
        busy = any(served)


def main():
    program = os.getppid()
    try:
        serve(Processor.named(sys.argv[1]), ProgramMemory(_PROGRAM_MEMORY))
    except EOFError:
        pass
    except Exception as error:
        print(f"emulator: GPU fault: {error if isinstance(error, Fault) else repr(error)}", file=sys.stderr, flush=True)
        os.kill(program, signal.SIGABRT)


if __name__ == "__main__":
    main()
