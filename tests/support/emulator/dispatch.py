"""A kernel launch: its workgroups one after another, and each group's waves from barrier to barrier.

    packet  4 B, u16 group size x 3, 2 B, u32 grid size x 3, u32 scratch, u32 LDS, u64 descriptor, u64 arguments

Scratch and LDS are the kernel's fixed sizes, which its descriptor and its note both state, plus what the launch adds.
"""

import struct
from typing import NamedTuple

from emulator import scalar, shuffles, transfers, vector
from emulator.bits import points
from emulator.copies import copy_directly
from emulator.decoding import SCALAR, TEMPORARY, Operand, decode
from emulator.descriptor import read_descriptor
from emulator.faults import Fault
from emulator.memory import Segment
from emulator.wave import Wave

_PACKET = struct.Struct("<4x3H2x3IIIQQ")
_LONGEST_INSTRUCTION = 12
_BARRIERS = ("s_barrier", "s_barrier_wait")


class Packet(NamedTuple):
    group_size: list[int]
    grid_size: list[int]
    scratch: int
    lds: int
    descriptor: int
    arguments: int


def dispatch(queue, number, address):
    memory, processor = queue.memory, queue.processor
    *sizes, scratch, lds, descriptor_address, arguments = _PACKET.unpack(memory.read(address, _PACKET.size))
    packet = Packet(sizes[:3], sizes[3:], scratch, lds, descriptor_address, arguments)
    if copy_directly(memory, packet):
        return

    descriptor = read_descriptor(memory, packet.descriptor, processor)
    inputs = _kernel_inputs(descriptor, packet, queue, number, address)
    code = {}
    group_counts = [-(-grid // group) for grid, group in zip(packet.grid_size, packet.group_size, strict=True)]
    for group in points(group_counts):
        items, group_lds = _items(group, packet), Segment("LDS", packet.lds)
        running = []
        for first in range(0, len(items), descriptor.lanes):
            wave = Wave(processor, descriptor, memory, group_lds, packet.scratch)
            _initialise(wave, descriptor, inputs, group, items[first : first + descriptor.lanes])
            running.append(_run(wave, code))
        while running:
            running = [steps for steps in running if next(steps, None)]


def _items(group, packet):
    """The last group along an axis may be cut short."""
    axes = zip(group, packet.group_size, packet.grid_size, strict=True)
    return points([min(size, grid - index * size) for index, size, grid in axes])


def _kernel_inputs(descriptor, packet, queue, number, address):
    """The words that the first scalar registers start with. Scratch needs no base here, so it gets zeros."""
    scratch_buffer, flat_scratch, scratch_size = (0, 4), (0, 2), (packet.scratch, 1)
    offered = [scratch_buffer, (address, 2), (queue.address, 2), (packet.arguments, 2), (number, 2)]
    words = []
    for bit, (value, count) in enumerate([*offered, flat_scratch, scratch_size]):
        if descriptor.enabled_inputs >> bit & 1:
            words += [value >> 32 * word & 0xFFFFFFFF for word in range(count)]
    words += [queue.memory.load(packet.arguments + 4 * word, 4) for word in descriptor.preloaded_words]
    return (words + [0] * descriptor.input_count)[: descriptor.input_count]


def _initialise(wave, descriptor, inputs, group, items):
    for number, word in enumerate(inputs + [group[axis] for axis in descriptor.group_id_axes]):
        wave.scalars[number] = word
    group_x, group_y, group_z = group  # gfx12 has them in trap temporaries
    wave.write(Operand(SCALAR, TEMPORARY + 9, 1), group_x)
    wave.write(Operand(SCALAR, TEMPORARY + 7, 1), group_y | group_z << 16)
    wave.write(wave.exec, (1 << len(items)) - 1)
    for lane, (x, y, z) in enumerate(items):
        for number, word in enumerate([x | y << 10 | z << 20] if wave.processor.packs_item_ids else [x, y, z]):
            wave.vectors[number][lane] = word


def _run(wave, code):
    """Yields True at each barrier. `code` keeps decoded instructions by address."""
    while True:
        if wave.pc not in code:
            code[wave.pc] = decode(wave.memory.read(wave.pc, _LONGEST_INSTRUCTION), wave.processor, wave.lanes)
        instruction = code[wave.pc]
        wave.pc += instruction.size
        if instruction.name == "s_endpgm":
            return
        if instruction.name in _BARRIERS:
            yield True
            continue
        try:
            for operation in instruction.operations:
                _unit(operation.name).execute(wave, operation)
            wave.commit()
        except Fault as fault:
            raise Fault(f"{fault}: {instruction.text}") from None


def _unit(name):
    if name.startswith(shuffles.PREFIXES):
        return shuffles
    if name.startswith(transfers.PREFIXES):
        return transfers
    return scalar if name.startswith("s_") else vector
