"""A kernel launch: its blocks one after another, and in each the threads of a warp in step as long as they agree.

Constant bank 0: u32 block size x 3, u32 grid size x 3, u64 shared window, u64 local window, u32 stack pointer,
u32 dynamic shared memory; from 0x40 the u64 address of each bank; from 0x160 the arguments.
"""

import struct

from emulator.bits import points
from emulator.faults import Fault, Unknown
from emulator.memory import Segment
from emulator.nvidia import control, floats, integers, services, transfers, warps
from emulator.nvidia.listing import SIZE
from emulator.nvidia.thread import LOCAL_WINDOW, SHARED_WINDOW, STACK_TOP, Thread

LANES = 32
_BANK_ADDRESSES, _ARGUMENTS, _TURN = 0x38, 0x160, 200
_ALONE = integers.INSTRUCTIONS | floats.INSTRUCTIONS | transfers.INSTRUCTIONS
_ALONE |= {"U" + name: carry_out for name, carry_out in _ALONE.items()}
_TOGETHER = warps.INSTRUCTIONS | control.INSTRUCTIONS


class Launch:
    def __init__(self, gpu, kernel, grid, block, dynamic_shared, arguments):
        self.gpu, self.kernel, self._grid, self._block = gpu, kernel, grid, block
        self.stack = gpu.stack_limit if kernel.stack is None else kernel.stack
        self._shared_size = -(-kernel.shared // 16) * 16 + dynamic_shared if dynamic_shared else kernel.shared
        self._bank = bytearray(_ARGUMENTS) + arguments + bytes(16)
        struct.pack_into(
            "<6I2Q2I", self._bank, 0, *block, *grid, SHARED_WINDOW, LOCAL_WINDOW, STACK_TOP, dynamic_shared
        )
        for number, (address, _) in kernel.banks.items():
            struct.pack_into("<Q", self._bank, _BANK_ADDRESSES + 8 * number, address)

    def constant(self, bank, offset, size):
        address, limit = self.kernel.banks.get(bank, (0, 0)) if bank else (0, len(self._bank))
        if offset >= limit:
            raise Fault(f"offset {offset:#x} is beyond the {limit} bytes of constant bank {bank}")
        if bank:
            return self.gpu.memory.load(address + offset, size)
        return int.from_bytes(self._bank[offset : offset + size], "little")

    def run(self):
        for place in points(self._grid):
            shared = Segment("shared memory", self._shared_size)
            threads = [self._thread(shared, at, own, place) for at, own in enumerate(points(self._block))]
            self._run_block([threads[first : first + LANES] for first in range(0, len(threads), LANES)])

    def _thread(self, shared, index, position, block):
        lane = index % LANES
        special = {f"SR_{name}.{axis}": value for name, point in (("TID", position), ("CTAID", block))
                   for axis, value in zip("XYZ", point, strict=True)}  # fmt: skip
        below, own = (1 << lane) - 1, 1 << lane
        special |= {"SR_LANEID": lane, "SR_EQMASK": own, "SR_LTMASK": below, "SR_LEMASK": below | own}
        special |= {"SR_GEMASK": ~below, "SR_GTMASK": ~below ^ own, "SRZ": 0, "SR_LMEMHIOFF": STACK_TOP - self.stack}
        special |= {"SR_SWINHI": SHARED_WINDOW >> 32, "SR_LWINHI": LOCAL_WINDOW >> 32}
        return Thread(self, shared, lane, special)

    def _run_block(self, block):
        while block := [warp for warp in block if warp]:
            has_moved = False
            for warp in block:
                control.release_within(warp)
                ready = [thread for thread in warp if not thread.waits_for]
                for pc in sorted({thread.pc for thread in ready}):
                    if group := [thread for thread in warp if thread.pc == pc and not thread.waits_for]:
                        self._run_together(group, warp)
                    has_moved = True
            if not (control.release_barriers(block) or has_moved or control.give_up_converging(block)):
                raise Fault("the block's threads wait for each other for ever")

    def _run_together(self, group, warp):
        """Until they part or wait, or others are due, since one may be spinning on a lock."""
        code, pc = self.kernel.module.code, group[0].pc
        for _ in range(_TURN):
            if pc in services.BY_ADDRESS:
                services.call(pc, group)
                return
            instruction, pc = code[pc], pc + SIZE
            try:
                active = [each for each in group if each.get(instruction.guard)] if instruction.guard else group
                if carry_out := _ALONE.get(instruction.name):
                    for thread in active:
                        carry_out(thread, instruction.modifiers, *instruction.operands)
                    continue
                for thread in group:
                    thread.pc = pc
                if active:
                    _TOGETHER.get(instruction.name, _unknown)(
                        active, warp, instruction.modifiers, *instruction.operands
                    )
            except (Fault, TypeError, KeyError) as error:  # the other two come from a form that we do not know
                raise Fault(f"{error if isinstance(error, Fault) else Unknown()}: {instruction.text}") from None
            pc = group[0].pc
            if instruction.name == "YIELD" or any(thread.waits_for or thread.pc != pc for thread in group):
                return
        for thread in group:
            thread.pc = pc


def _unknown(*_):
    raise Unknown
