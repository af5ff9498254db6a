"""Loads, stores and atomics.

s_load_*    TARGET, BASE, OFFSET
global_*    [TARGET,] ADDRESS, [DATA,] SCALAR BASE          scratch_* likewise
flat_*      [TARGET,] ADDRESS[, DATA]                       the address tells the memory
buffer_*    TARGET or DATA, OFFSET, RESOURCE, WAVE OFFSET   only as compilers use it for scratch
ds_*        [TARGET,] ADDRESS[, DATA[, DATA]]               LDS
"""

import functools
import re
from typing import NamedTuple

from emulator.arithmetic import Name, operation_for
from emulator.bits import as_bits, as_number, mask, signed, width_of
from emulator.faults import Unknown
from emulator.memory import LDS_APERTURE, SCRATCH_APERTURE

PREFIXES = ("s_load_", "global_", "flat_", "scratch_", "buffer_", "ds_")

_OLD_TYPES = {"byte": "b8", "ubyte": "u8", "sbyte": "i8", "short": "b16", "ushort": "u16", "sshort": "i16"}
_OLD_TYPES |= {"dword": "b32", **{f"dwordx{count}": f"b{32 * count}" for count in (2, 3, 4, 8, 16)}}
_TRANSFER = re.compile(
    r"[a-z]+_(?P<verb>load|store|read|write)(?P<pair>2|_2addr)?(?P<wide>st64|_stride64)?"
    r"(?P<half>_d16(?:_hi)?)?_(?P<kind>[a-z\d]+)(?P<old_half>_d16(?:_hi)?)?"
)
_ATOMIC = re.compile(r"(?:ds|[a-z]+_atomic)_(?P<verb>[a-z]+)(?P<returns>_rtn)?(?:_(?P<kind>[biuf]\d+|x2))?")
_SWAPS = ("swap", "wrxchg", "storexchg")


class Transfer(NamedTuple):
    loads: bool
    kind: str
    half: str  # of the register, for 16-bit transfers that leave the other half alone
    stride: int  # between the two places of a paired LDS transfer; 0 for one place


def execute(wave, operation):
    if {"gds", "lds", "idxen"} & operation.modifiers.keys():
        raise Unknown
    transfer = _parse_transfer(operation.name)
    if transfer is None:
        _atomic(wave, operation)
    elif operation.name.startswith("s_"):
        target, base, offset = operation.operands
        address = wave.read(base) + wave.read(offset) + _offset(operation)
        wave.write(target, as_number(wave.memory.load(address, width_of(transfer.kind) // 8), transfer.kind))
    else:
        _transfer(wave, operation, transfer)


@functools.cache
def _parse_transfer(name):
    found = _TRANSFER.fullmatch(name)
    if not found:
        return None
    kind = _OLD_TYPES.get(found["kind"], found["kind"])
    if not re.fullmatch(r"[biu]\d+", kind):
        raise Unknown
    half = {"_d16": "l", "_d16_hi": "h", None: ""}[found["half"] or found["old_half"]]
    stride = width_of(kind) // 8 * (64 if found["wide"] else 1) if found["pair"] else 0
    return Transfer(found["verb"] in ("load", "read"), kind, half, stride)


def _offset(operation, name="offset"):
    return int(operation.modifiers.get(name, "0"), 0)


def _split_operands(operation, returns):
    """(the register that gets the result, the registers with data, the operands that make the address)"""
    space, operands = operation.name.partition("_")[0], operation.operands
    if space == "buffer":
        register, offset, _resource, wave_offset = operands
        return register, [register], [offset, wave_offset]
    target, address, *rest = operands if returns else [None, *operands]
    if space in ("global", "scratch"):
        *data, base = rest
        return target, data, [address, base]
    return target, rest, [address]


def _place(wave, operation, address_operands, lane, extra=0):
    """The memory that a lane addresses, and where in it."""
    space = operation.name.partition("_")[0]
    parts = [wave.read(operand, lane) for operand in address_operands]
    if space == "buffer":
        parts[1] //= wave.lanes  # the stack pointer counts the bytes of all lanes
    address = sum(parts) + _offset(operation) + extra
    aperture = address & ~mask(32) if space == "flat" else None
    if space == "ds" or aperture == LDS_APERTURE:
        return wave.lds, address & mask(32)
    if space in ("scratch", "buffer") or aperture == SCRATCH_APERTURE:
        return wave.scratch[lane], address & mask(32)
    return wave.memory, address & mask(64)


def _transfer(wave, operation, transfer):
    target, data, address_operands = _split_operands(operation, transfer.loads)
    size = width_of(transfer.kind) // 8
    extras = [_offset(operation, name) * transfer.stride for name in ("offset0", "offset1")] if transfer.stride else [0]
    for lane in wave.active_lanes():
        places = [_place(wave, operation, address_operands, lane, extra) for extra in extras]
        if transfer.loads:
            bits = sum(memory.load(address, size) << 8 * size * at for at, (memory, address) in enumerate(places))
            if transfer.kind.startswith("i"):
                bits = signed(bits, 8 * size)
            wave.write_later(target._replace(half=transfer.half), bits, lane)
        else:
            for (memory, address), source in zip(places, data, strict=True):
                memory.store(address, size, wave.read(source._replace(half=transfer.half), lane))


def _atomic(wave, operation):
    found = _ATOMIC.fullmatch(operation.name)
    if not found:
        raise Unknown
    verb, kind = found["verb"], {None: "u32", "x2": "u64"}.get(found["kind"], found["kind"])
    if verb in ("smin", "smax", "umin", "umax"):
        verb, kind = verb[1:], ("i" if verb.startswith("s") else "u") + kind[1:]
    is_lds, modifiers = operation.name.startswith("ds_"), operation.modifiers
    returns = bool(found["returns"]) if is_lds else bool({"glc", "sc0"} & modifiers.keys())
    returns = returns or "RETURN" in modifiers.get("th", "")
    target, data, address_operands = _split_operands(operation, returns)
    update, size = _atomic_update(verb, kind), width_of(kind) // 8
    for lane in wave.active_lanes():
        memory, address = _place(wave, operation, address_operands, lane)
        old = memory.load(address, size)
        memory.store(address, size, update(old, *(wave.read(source, lane) for source in data)))
        if returns:
            wave.write_later(target, old, lane)


def _atomic_update(verb, kind):
    """A function from the old bits and the data registers' bits to the new bits."""
    width = width_of(kind)
    if verb in _SWAPS:
        return lambda old, new: new
    if verb == "cmpswap":
        return lambda old, both: both if old == both >> width else old
    if verb == "cmpst":
        return lambda old, expected, new: new if old == expected else old
    if verb == "cmpstore":
        return lambda old, new, expected: new if old == expected else old
    if verb == "inc":
        return lambda old, limit: 0 if old >= limit else old + 1
    if verb == "dec":
        return lambda old, limit: limit if old == 0 or old > limit else old - 1
    combine = operation_for(Name(verb, kind, kind))
    return lambda old, data: as_bits(combine(width, as_number(old, kind), as_number(data, kind)), kind)
