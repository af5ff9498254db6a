"""The instructions by which the lanes of a warp see each other's values."""

import functools
import operator

from emulator.nvidia.control import lanes_of
from emulator.nvidia.thread import is_predicate

_COMBINE = {"SUM": operator.add, "MIN": min, "MAX": max, "XOR": operator.xor, "OR": operator.or_}


def shuffle(threads, warp, modifiers, predicate, target, source, place, bounds):
    values = {thread.lane: thread.get(source) for thread in warp}
    for thread in threads:
        lane, step, segment = thread.lane, thread.get(place) & 31, thread.get(bounds) >> 8 & 31
        limit = lane & segment | thread.get(bounds) & 31 & ~segment
        wanted = {"IDX": lane & segment | step & ~segment, "UP": lane - step, "DOWN": lane + step, "BFLY": lane ^ step}
        other = wanted[modifiers[0]]
        is_inside = other >= limit if modifiers[0] == "UP" else other <= limit
        thread.put(target, values.get(other if is_inside else lane, 0))
        thread.put(predicate, is_inside)


def vote(threads, warp, modifiers, *operands):
    target, predicate, source = ("RZ", *operands) if is_predicate(operands[0]) else operands
    ayes = [thread for thread in threads if thread.get(source)]
    verdicts = {"ANY": bool(ayes), "ALL": len(ayes) == len(threads), "EQ": len(ayes) in (0, len(threads))}
    for thread in threads:
        thread.put(target, lanes_of(ayes))
        thread.put(predicate, verdicts[modifiers[0]])


def match(threads, warp, modifiers, *operands):
    predicate, target, source = operands if is_predicate(operands[0]) else ("PT", *operands)
    values = {thread: thread.wide(source, 1 + ("U64" in modifiers)) for thread in threads}
    for thread in threads:
        alike = [other for other in threads if values[other] == values[thread]]
        thread.put(target, lanes_of(alike) if modifiers[0] == "ANY" or len(alike) == len(threads) else 0)
        thread.put(predicate, len(alike) == len(threads))


def reduce(threads, warp, modifiers, target, source):
    combine = next((_COMBINE[name] for name in modifiers if name in _COMBINE), operator.and_)
    result = functools.reduce(
        combine, (each.number(source, "i32" if "S32" in modifiers else "u32") for each in threads)
    )
    for thread in threads:
        thread.put(target, result)


INSTRUCTIONS = {"SHFL": shuffle, "VOTE": vote, "VOTEU": vote, "MATCH": match, "REDUX": reduce}
