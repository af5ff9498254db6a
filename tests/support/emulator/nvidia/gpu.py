"""The GPU's process: gpu.py NVDISASM. driver.c starts it, and sends one request a line. A reply is two u64."""

import os
import struct
import sys

from emulator.faults import Fault
from emulator.memory import ProgramMemory
from emulator.nvidia.launch import Launch
from emulator.nvidia.module import Module, cubin_at

_PROGRAM_MEMORY, _REPLIES = 3, 4
_INVALID_VALUE, _MOST_THREADS, _ALIGNMENT = 1, 1024, 256


class Gpu:
    def __init__(self, memory, room, nvdisasm):
        self.memory, self.nvdisasm, self._room = memory, nvdisasm, room
        self.stack_limit = 1024  # for kernels whose stack the link cannot know
        self._modules, self._kernels = [None], {}

    def allocate(self, size):
        address = self._room
        self._room += (size // _ALIGNMENT + 1) * _ALIGNMENT
        return address

    def load(self, address):
        if not (cubin := cubin_at(int(address), self.memory)):
            return 0, 0
        self._modules.append(Module(cubin, self))
        self._kernels |= {kernel.address: kernel for kernel in self._modules[-1].kernels.values()}
        return len(self._modules) - 1, 0

    def kernel(self, module, name):
        kernel = self._modules[int(module)].kernels.get(name)
        return kernel.address if kernel else 0, 0

    def variable(self, module, name):
        return self._modules[int(module)].variables.get(name, (0, 0))

    def parameter(self, kernel, number):
        return self._kernels[int(kernel)].parameters.get(int(number), (0, 0))

    def attribute(self, address, which):
        kernel = self._kernels[int(address)]
        return {0: _MOST_THREADS, 1: kernel.shared, 4: kernel.registers}.get(int(which), 0), 0

    def limit_stack(self, size):
        self.stack_limit = int(size)
        return 0, 0

    def launch(self, *words):
        """The arguments are behind a list of pointers, or else in one buffer."""
        address, pointers, buffer, shared, *sizes = map(int, words)
        kernel, arguments, (x, y, z) = self._kernels[address], bytearray(), sizes[3:]
        if not all(sizes) or x * y * z > _MOST_THREADS:
            return _INVALID_VALUE, 0
        for number, (offset, size) in sorted(kernel.parameters.items()):
            source = self.memory.load(pointers + 8 * number) if pointers else buffer + offset
            arguments[len(arguments) :] = bytes(offset - len(arguments)) + self.memory.read(source, size)
        Launch(self, kernel, sizes[:3], sizes[3:], shared, bytes(arguments)).run()
        return 0, 0


def main():
    gpu = Gpu(ProgramMemory(_PROGRAM_MEMORY), int(sys.stdin.readline()), sys.argv[1])
    try:
        for request in sys.stdin:
            method, *words = request.split()
            os.write(_REPLIES, struct.pack("<QQ", *getattr(gpu, method)(*words)))
    except EOFError:
        pass
    except Exception as error:
        sys.exit(f"emulator: GPU fault: {error if isinstance(error, Fault) else repr(error)}")


if __name__ == "__main__":
    main()
