"""Carries out ROCr's copy kernel at once, since interpreting it takes longer than most tests' own kernels.

ROCr launches that kernel to load every code object, and for OpenMP's transfers. Its arguments are five pairs of a
source and a destination address, which divide the range into phases, and then the number of work-items.
"""

import struct

from emulator.faults import Fault

# ROCr writes this descriptor by hand: no LDS, no scratch, no size of the arguments, and the code 256 bytes later.
_DESCRIPTOR_START = struct.pack("<16xq", 256)
_ARGUMENTS = struct.Struct("<10QI")


def copy_directly(memory, packet):
    """If the packet launches ROCr's copy kernel, make the copy. Return whether it does."""
    if not packet.arguments or memory.read(packet.descriptor, len(_DESCRIPTOR_START)) != _DESCRIPTOR_START:
        return False

    *addresses, item_count = _ARGUMENTS.unpack(memory.read(packet.arguments, _ARGUMENTS.size))
    sources = addresses[0::2]
    destinations = addresses[1::2]
    distances = {destination - source for source, destination in zip(sources, destinations, strict=True)}
    # ROCr's kernels for filling and for misaligned copies have the same descriptor, but other arguments.
    if item_count != packet.grid_size[0] or len(distances) != 1 or sources != sorted(sources):
        return False

    size = sources[-1] - sources[0]
    if size:
        data = memory.read(sources[0], size)
        if len(data) < size:
            raise Fault(f"read of the unmapped address {sources[0] + len(data):#x}")
        memory.write(destinations[0], data)
    return True
