"""Jumps, calls, and the instructions at which threads wait for each other.

A thread waits for ("converge", lanes, B register), ("warp", lanes) or ("block", barrier, count, reduction, vote).
"""

from emulator.bits import mask, signed
from emulator.faults import Fault, Unknown
from emulator.nvidia.thread import is_predicate

_ENDED = ("ended",)


def lanes_of(threads):
    return sum(1 << thread.lane for thread in threads)


def _split(threads, operands):
    """Those that a leading predicate lets take part, and the other operands."""
    if operands and is_predicate(operands[0]):
        return [thread for thread in threads if thread.get(operands[0])], operands[1:]
    return threads, operands


def branch(threads, warp, modifiers, *operands):
    threads, (*lanes, target) = _split(threads, operands)
    if "DIV" in modifiers or "CONV" in modifiers:
        wanted = lanes_of(warp) & (threads[0].get(lanes[0]) if lanes and threads else -1)
        if (wanted & ~lanes_of(threads) == 0) == ("DIV" in modifiers):
            return
    for thread in threads:
        thread.pc = int(target, 0)


def branch_indirectly(threads, warp, modifiers, register, offset="0x0"):
    for thread in threads:
        thread.pc += signed(thread.wide(register), 64) + int(offset, 0)


def call(threads, warp, modifiers, *operands):
    """The caller has put the return address into registers, so a return is the same jump."""
    threads, operands = _split(threads, operands)
    for thread in threads:
        thread.pc = sum(map(thread.wide, operands)) & mask(64)


def read_pc(threads, warp, modifiers, register):
    for thread in threads:
        thread.put(register, thread.pc - 16, 2)


def end(threads, warp, modifiers, *operands):
    for thread in _split(threads, operands)[0]:
        thread.waits_for = _ENDED
        warp.remove(thread)


def trap(threads, warp, modifiers, *operands):
    raise Fault("the kernel trapped")


def begin_divergence(threads, warp, modifiers, register, target):
    for thread in threads:
        thread.put(register, lanes_of(threads))


def leave_divergence(threads, warp, modifiers, *operands):
    threads, (register,) = _split(threads, operands)
    _leave(threads, warp, register)


def _leave(threads, warp, register):
    for lanes in {thread.get(register) for thread in threads}:
        for other in (other for other in warp if other.get(register) == lanes):
            other.put(register, lanes & ~lanes_of(threads))
            if other.waits_for == ("converge", lanes, register):
                other.waits_for = "converge", other.get(register), register


def move_barrier(threads, warp, modifiers, target, source):
    for thread in threads:
        thread.put(target, thread.get(source))


def converge(threads, warp, modifiers, register):
    for thread in threads:
        thread.waits_for = "converge", thread.get(register), register
    release_within(warp)


def synchronise_warp(threads, warp, modifiers, lanes):
    for thread in threads:
        thread.waits_for = "warp", thread.get(lanes)
    release_within(warp)


def release_within(warp):
    for place in {thread.waits_for for thread in warp if thread.waits_for and thread.waits_for[0] != "block"}:
        arrived = [thread for thread in warp if thread.waits_for == place]
        if place[1] & lanes_of(warp) & ~lanes_of(arrived) == 0:
            for thread in arrived:
                thread.waits_for = None


def give_up_converging(block):
    """A GPU converges only where it can, so it is no deadlock if the other lanes wait for something else."""
    waiting = [(each, warp) for warp in block for each in warp if each.waits_for and each.waits_for[0] == "converge"]
    for thread, warp in waiting:
        register, thread.waits_for = thread.waits_for[2], None
        _leave([thread], warp, register)
    return bool(waiting)


def let_others_go_on(threads, warp, modifiers):
    """These threads may be spinning on a lock, which one of those that wait for them holds."""
    give_up_converging([warp])


def barrier(threads, warp, modifiers, *operands):
    if modifiers[0] not in ("SYNC", "RED"):
        raise Unknown
    reduction = next((name for name in modifiers if name in ("POPC", "AND", "OR")), "")
    for thread in threads:
        number, *count = map(thread.get, operands[: -1 if reduction else None])
        thread.waits_for = "block", number & 15, sum(count), reduction, reduction and thread.get(operands[-1])


def read_reduction(threads, warp, modifiers, register, predicate="PT"):
    for thread in threads:
        thread.put(register, thread.registers["reduced"])
        thread.put(predicate, bool(thread.registers["reduced"]))


def release_barriers(block):
    """A warp arrives as a whole, and counts as 32 threads. Without a count, all that have not ended are awaited."""
    arrived, live = {}, [warp for warp in block if warp]
    for warp in live:
        places = {thread.waits_for and thread.waits_for[:4] for thread in warp}
        if len(places) == 1 and (place := places.pop()) and place[0] == "block":
            arrived.setdefault(place, []).append(warp)
    complete = [(place, own) for place, own in arrived.items() if 32 * len(own) >= (place[2] or 32 * len(live))]
    for (*_, reduction), own in complete:
        threads = [thread for warp in own for thread in warp]
        votes = [thread.waits_for[4] for thread in threads]
        for thread in threads:
            thread.waits_for = None
            if reduction:
                thread.registers["reduced"] = int({"POPC": sum, "AND": all, "OR": any}[reduction](votes))
    return bool(complete)


INSTRUCTIONS = {
    "BRA": branch,
    "BRX": branch_indirectly,
    "CALL": call,
    "RET": call,
    "LEPC": read_pc,
    "EXIT": end,
    "BPT": trap,
    "BSSY": begin_divergence,
    "BREAK": leave_divergence,
    "BMOV": move_barrier,
    "BSYNC": converge,
    "WARPSYNC": synchronise_warp,
    "YIELD": let_others_go_on,
    "BAR": barrier,
    "B2R": read_reduction,
}
