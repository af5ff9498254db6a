"""A kernel's descriptor, NAME.kd: what the GPU is told to give each wave.

16 B, i64 offset of the code, 20 B, u32 rsrc3, u32 rsrc1, u32 rsrc2, u16 properties, u16 preload, 4 B

rsrc1       bits 0-5 vector registers, 6-9 scalar registers; both in blocks, less one
rsrc2       bits 1-5 how many scalar registers the dispatch fills, 7-9 which workgroup ids follow them
rsrc3       bits 0-5 where accumulation registers start in a unified file, in fours, less one
properties  bits 0-6 what fills the first scalar registers, 10 waves of 32 lanes
preload     bits 0-6 how many words of the arguments follow those, 7-15 from which word on
"""

import struct
from typing import NamedTuple

from emulator.faults import Fault

_LAYOUT = struct.Struct("<16xq20xIIIHH4x")
_MOST_SCALAR_REGISTERS = 106
_PRELOAD_PROLOGUE = 256  # loads the arguments on GPUs that cannot preload them


class RegisterCounts(NamedTuple):
    scalar: int
    vector: int
    accumulation: int


class Descriptor(NamedTuple):
    entry: int
    lanes: int
    registers: RegisterCounts
    enabled_inputs: int
    input_count: int
    group_id_axes: list[int]
    preloaded_words: range


def read_descriptor(memory, address, processor):
    offset, rsrc3, rsrc1, rsrc2, properties, preload = _LAYOUT.unpack(memory.read(address, _LAYOUT.size))
    if address % 64 or (address + offset) % 256:
        raise Fault("a kernel's descriptor or code is misaligned")
    lanes = 32 if processor.is_rdna and _bits(properties, 10, 1) else 64
    first_preloaded = _bits(preload, 7, 9)
    return Descriptor(
        entry=address + offset + (_PRELOAD_PROLOGUE if preload else 0),
        lanes=lanes,
        registers=_register_counts(rsrc1, rsrc3, lanes, processor),
        enabled_inputs=_bits(properties, 0, 7),
        input_count=_bits(rsrc2, 1, 5),
        group_id_axes=[axis for axis in range(3) if _bits(rsrc2, 7 + axis, 1)],
        preloaded_words=range(first_preloaded, first_preloaded + _bits(preload, 0, 7)),
    )


def _register_counts(rsrc1, rsrc3, lanes, processor):
    block = 8 if lanes == 32 or processor.has_unified_registers else 4
    vector = (_bits(rsrc1, 0, 6) + 1) * block
    scalar = _MOST_SCALAR_REGISTERS if processor.is_rdna else (_bits(rsrc1, 6, 4) + 1) * 8
    if not processor.has_unified_registers:
        return RegisterCounts(scalar, vector, vector)
    boundary = min((_bits(rsrc3, 0, 6) + 1) * 4, vector)
    return RegisterCounts(scalar, vector, vector - boundary)


def _bits(word, first, count):
    return word >> first & (1 << count) - 1
