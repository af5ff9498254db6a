"""What scalar, vector and atomic instructions compute, by the middle of their names.

    s_mul_hi_u32     the operation mul_hi on u32
    v_mad_u64_u32    the operation mad, from u32 to u64

Each function takes the width of its sources, and then the sources as numbers. The caller cuts the result to size.
"""

import contextlib
import functools
import math
import operator
import re
from fractions import Fraction
from typing import NamedTuple

from emulator.bits import is_float, mask, saturated, signed
from emulator.faults import Unknown

_NAME = re.compile(r"(?:v_s|v_pk|[sv])_(\w+?)(?:_([biuf]\d+))?_([biuf]\d+)(?:_sdwa)?")


class Name(NamedTuple):
    verb: str
    result: str
    source: str


@functools.cache
def parse_name(name):
    if name.startswith("v_cvt_f32_ubyte"):
        return Name(name.removeprefix("v_cvt_f32_").removesuffix("_sdwa"), "f32", "b32")
    found = _NAME.fullmatch(name.replace("_nc_", "_").replace("_legacy_", "_"))
    if not found:
        raise Unknown
    verb, result, source = found.groups()
    return Name(verb, result or source, source)


def _leading_zeros(width, a):
    return width - a.bit_length() if a else -1


def _leading_like_bits(width, a):
    return _leading_zeros(width, ~a if a < 0 else a)


def _trailing_zeros(width, a):
    return (a & -a).bit_length() - 1


def _reversed_bits(width, a):
    return int(f"{a:0{width}b}"[::-1], 2)


def _reciprocal(width, a):
    return 1 / a if a else math.copysign(math.inf, a)


def _rounding(function):
    return lambda width, a: math.copysign(function(a), a) if math.isfinite(a) else a


def _permuted_bytes(width, high, low, selectors):
    pool = (high << 32 | low).to_bytes(8, "little")
    signs = [0xFF * (pool[at] >> 7) for at in (1, 3, 5, 7)]
    choices = [*pool, *signs, 0, 0xFF]
    return int.from_bytes(bytes(choices[min(choice, 13)] for choice in selectors.to_bytes(4, "little")), "little")


def _scaled_by_power_of_two(width, a, exponent):
    try:
        return math.ldexp(a, exponent)
    except OverflowError:
        return math.copysign(math.inf, a)


def _multiply_add(width, a, b, c):
    """For doubles it is fused, which division, square roots and remainders rely on."""
    rounded_twice = a * b + c
    if width == 64 and isinstance(rounded_twice, float) and math.isfinite(rounded_twice) and a and b and c:
        with contextlib.suppress(OverflowError):
            return float(Fraction(a) * Fraction(b) + Fraction(c))
    return rounded_twice


def _quotient(width, estimate, denominator, numerator):
    """The last step of a division. We divide here, so the estimate of the earlier steps does not matter."""
    return numerator / denominator if denominator else numerator * _reciprocal(width, denominator)


def _square_root(width, a):
    return math.sqrt(a) if a >= 0 else math.nan


_OPERATIONS = {
    "mov": lambda width, a: a,
    "add": lambda width, a, b: a + b,
    "sub": lambda width, a, b: a - b,
    "subrev": lambda width, a, b: b - a,
    "mul": lambda width, a, b: a * b,
    "mul_hi": lambda width, a, b: a * b >> 32,
    "mad": _multiply_add,
    "add3": lambda width, a, b, c: a + b + c,
    "min": lambda width, *values: min(values),
    "max": lambda width, *values: max(values),
    "med3": lambda width, *values: sorted(values)[1],
    "minmax": lambda width, a, b, c: max(min(a, b), c),
    "maxmin": lambda width, a, b, c: min(max(a, b), c),
    "abs": lambda width, a: abs(a),
    "absdiff": lambda width, a, b: abs(signed(a - b, width)),
    "sad": lambda width, a, b, c: abs(a - b) + c,
    "not": lambda width, a: ~a,
    "and": lambda width, a, b: a & b,
    "or": lambda width, a, b: a | b,
    "xor": lambda width, a, b: a ^ b,
    "nand": lambda width, a, b: ~(a & b),
    "nor": lambda width, a, b: ~(a | b),
    "xnor": lambda width, a, b: ~(a ^ b),
    "andn2": lambda width, a, b: a & ~b,
    "orn2": lambda width, a, b: a | ~b,
    "or3": lambda width, a, b, c: a | b | c,
    "xor3": lambda width, a, b, c: a ^ b ^ c,
    "and_or": lambda width, a, b, c: a & b | c,
    "xad": lambda width, a, b, c: (a ^ b) + c,
    "lshl": lambda width, a, b: a << b % width,
    "lshr": lambda width, a, b: a >> b % width,
    "lshlrev": lambda width, a, b: b << a % width,
    "lshrrev": lambda width, a, b: b >> a % width,
    "lshl_add": lambda width, a, b, c: (a << b % width) + c,
    "add_lshl": lambda width, a, b, c: (a + b) << c % width,
    "lshl_or": lambda width, a, b, c: a << b % width | c,
    **{f"lshl{n}_add": lambda width, a, b, n=n: (a << n) + b for n in range(1, 5)},
    "bfi": lambda width, a, b, c: a & b | ~a & c,
    "bfm": lambda width, a, b: mask(a % width) << b % width,
    "alignbit": lambda width, a, b, c: (a << 32 | b) >> c % 32,
    "alignbyte": lambda width, a, b, c: (a << 32 | b) >> c % 4 * 8,
    "perm": _permuted_bytes,
    "pack_ll": lambda width, a, b: a | b << 16,
    **{f"ubyte{n}": lambda width, a, n=n: a >> 8 * n & 0xFF for n in range(4)},
    "brev": _reversed_bits,
    "bcnt": lambda width, a, b=0: a.bit_count() + b,
    "ctz": _trailing_zeros,
    "clz": _leading_zeros,
    "cls": _leading_like_bits,
    "rcp": _reciprocal,
    "ldexp": _scaled_by_power_of_two,
    "sqrt": _square_root,
    "rsq": lambda width, a: _reciprocal(width, _square_root(width, a)),
    "div_fixup": _quotient,
    "frexp_mant": lambda width, a: math.frexp(a)[0],
    "frexp_exp": lambda width, a: math.frexp(a)[1],
    "fract": lambda width, a: a - math.floor(a) if math.isfinite(a) else math.nan,
    "trunc": _rounding(math.trunc),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "rndne": _rounding(round),
}
# Other generations' names, and names that differ only in how their sources are encoded.
_SYNONYMS = {
    "mov": ("sext", "accvgpr_read", "accvgpr_write", "accvgpr_mov"),
    "mul": ("mul_lo",),
    "mad": ("fma", "mac", "fmac", "madak", "madmk", "fmaak", "fmamk", "div_fmas"),
    "min": ("min3", "min_num"),
    "max": ("max3", "max_num"),
    "andn2": ("and_not1",),
    "orn2": ("or_not1",),
    "lshr": ("ashr",),
    "lshrrev": ("ashrrev",),
    "brev": ("bfrev",),
    "bcnt": ("bcnt1",),
    "ctz": ("ff1", "ffbl"),
    "rcp": ("rcp_iflag",),
}
_OPERATIONS |= {synonym: _OPERATIONS[name] for name, synonyms in _SYNONYMS.items() for synonym in synonyms}

_COMPARISONS = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "lg": lambda a, b: a < b or a > b,
    "o": lambda a, b: not math.isnan(a) and not math.isnan(b),
    "u": lambda a, b: math.isnan(a) or math.isnan(b),
}


def operation_for(name):
    if name.verb == "cvt":
        return lambda width, a: a if is_float(name.result) else saturated(a, name.result)
    if name.verb in ("ffbh", "flbit"):
        is_signed = name.source.startswith("i")
        return _OPERATIONS["cls" if is_signed else "clz"]
    if name.verb not in _OPERATIONS:
        raise Unknown
    return _OPERATIONS[name.verb]


def comparison_for(relation):
    """Such as `lt`, or `nlt` for its opposite."""
    if relation in _COMPARISONS:
        return _COMPARISONS[relation]
    if relation.removeprefix("n") not in _COMPARISONS:
        raise Unknown
    return lambda a, b: not _COMPARISONS[relation.removeprefix("n")](a, b)


def bit_field(value, first, count, kind):
    field = value >> first & mask(count)
    return signed(field, count) if kind.startswith("i") else field


def float_class(number, kind):
    """Its bit in a class mask: 1 is NaN; 2 to 5 are negative, from infinity to zero; 6 to 9 positive, from zero on."""
    if math.isnan(number):
        return 1
    smallest_normal = {"f16": 2.0**-14, "f32": 2.0**-126, "f64": 2.0**-1022}[kind]
    magnitude = (abs(number) > 0) + (abs(number) >= smallest_normal) + math.isinf(number)
    return 5 - magnitude if math.copysign(1, number) < 0 else 6 + magnitude
