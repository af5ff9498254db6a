"""Loads, stores and atomics. The last letter of a name is its memory: Global, Shared, Local, or none for any."""

import functools
import operator

from emulator.bits import as_bits, as_number, mask, signed
from emulator.faults import Fault
from emulator.nvidia.thread import WORD, is_predicate

_SIZES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "S64": 8, "F64": 8, "128": 16}
_UPDATES = {
    "ADD": operator.add,
    "MIN": min,
    "MAX": max,
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": operator.xor,
    "EXCH": lambda old, value: value,
    "INC": lambda old, value: 0 if old >= value else old + 1,
    "DEC": lambda old, value: value if old == 0 or old > value else old - 1,
}


def _size(modifiers):
    return next((_SIZES[name] for name in modifiers if name in _SIZES), 4)


def _locate(space, thread, operand, size):
    is_narrow = space in ("S", "L")
    address = thread.address(operand if is_narrow else _with_pairs(operand)) & (WORD if is_narrow else mask(64))
    if address % size:
        raise Fault(f"the address {address:#x} is misaligned")
    if is_narrow:
        return thread.shared if space == "S" else thread.local, address & mask(24)
    return (thread.launch.gpu.memory, address) if space else thread.generic(address)


@functools.cache
def _with_pairs(operand):
    """A wide address's register is a pair even where the text does not say so, unless it is marked as 32 bits."""
    terms = operand[operand.rindex("[") + 1 : -1].split("+")
    return "[" + "+".join(term + ".64" if "R" in term and "." not in term else term for term in terms) + "]"


def _put_loaded(thread, modifiers, target, value):
    size = _size(modifiers)
    thread.put(target, signed(value, 8 * size) if "S8" in modifiers or "S16" in modifiers else value, max(size // 4, 1))


def load(space, thread, modifiers, target, place):
    memory, address = _locate(space, thread, place, _size(modifiers))
    _put_loaded(thread, modifiers, target, memory.load(address, _size(modifiers)))


def load_constant(thread, modifiers, target, place):
    _put_loaded(thread, modifiers, target, thread.constant(place, _size(modifiers)))


def store(space, thread, modifiers, place, source):
    size = _size(modifiers)
    memory, address = _locate(space, thread, place, size)
    memory.store(address, size, thread.wide(source, max(size // 4, 1)))


def atomic(space, thread, modifiers, *operands):
    predicate, target, place, *sources = operands if is_predicate(operands[0]) else ("PT", *operands)
    size = _size(modifiers)
    memory, address = _locate(space, thread, place, size)
    old, values = memory.load(address, size), [thread.wide(source, size // 4) for source in sources]
    if "POPC" in modifiers:
        new = old + 1
    elif "CAS" in modifiers or "CAST" in modifiers:
        new = values[1] if old == values[0] else old
    else:
        kind = next((name[0] for name in modifiers if name in ("F32", "F64", "S32", "S64")), "U")
        kind = {"F": "f", "S": "i", "U": "u"}[kind] + str(8 * size)
        update = next(_UPDATES[name] for name in modifiers if name in _UPDATES)
        new = as_bits(update(as_number(old, kind), as_number(values[0], kind)), kind)
    memory.store(address, size, new)
    thread.put(target, old == values[0] if "CAST" in modifiers else old, size // 4)
    thread.put(predicate, 1)


def reduce(thread, modifiers, place, source):
    atomic("", thread, modifiers, "RZ", place, source)


def query_space(thread, modifiers, predicate, target, place):
    memory, _ = thread.generic(thread.address(_with_pairs(place)))
    asked = {"G": thread.launch.gpu.memory, "S": thread.shared, "L": thread.local}[modifiers[-1]]
    thread.put(predicate, memory is asked)
    thread.put(target, memory is asked)


INSTRUCTIONS = {"LDC": load_constant, "RED": reduce, "QSPC": query_space}
for _space in ("", "G", "S", "L"):
    for _name, _function in (("LD", load), ("ST", store), ("ATOM", atomic)):
        INSTRUCTIONS[_name + _space] = functools.partial(_function, _space)
