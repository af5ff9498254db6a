"""Register bits as numbers and back. A type is spelled as in an instruction's name: b32, u16, i24, f64."""

import itertools
import math
import struct

_FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}


def mask(width):
    return (1 << width) - 1


def signed(bits, width):
    return (bits & mask(width)) - ((bits >> width - 1 & 1) << width) if width else 0


def width_of(kind):
    return int(kind[1:])


def is_float(kind):
    return kind.startswith("f")


def as_number(bits, kind):
    width = width_of(kind)
    if is_float(kind):
        return struct.unpack(_FLOAT_CODES[width], (bits & mask(width)).to_bytes(width // 8, "little"))[0]
    return signed(bits, width) if kind.startswith("i") else bits & mask(width)


def as_bits(number, kind):
    width = width_of(kind)
    if not is_float(kind):
        return int(number) & mask(width)
    try:
        packed = struct.pack(_FLOAT_CODES[width], number)
    except OverflowError:
        packed = struct.pack(_FLOAT_CODES[width], math.copysign(math.inf, number))
    return int.from_bytes(packed, "little")


def saturated(number, kind):
    """The nearest value that an integer type can hold."""
    lowest = -(1 << width_of(kind) - 1) if kind.startswith("i") else 0
    return 0 if math.isnan(number) else int(min(max(number, lowest), lowest + mask(width_of(kind))))


def points(size):
    """Those of a grid, with x changing fastest."""
    return [(x, y, z) for z, y, x in itertools.product(*map(range, reversed(size)))]
