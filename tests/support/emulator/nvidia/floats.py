"""Instructions on floats, and conversions. Results are computed exactly, then rounded as the instruction says."""

import functools
import math
from fractions import Fraction

from emulator.bits import as_bits, as_number, saturated
from emulator.faults import Unknown
from emulator.nvidia.integers import COMPARISONS, set_predicates

_TYPES = {f"{letter}{width}": f"{kind}{width}" for letter, kind in ("Ff", "Si", "Uu") for width in (8, 16, 32, 64)}
_TO_WHOLE = {"TRUNC": math.trunc, "FLOOR": math.floor, "CEIL": math.ceil}
_SCALES = {"M2": 2, "M4": 4, "M8": 8, "D2": 0.5, "D4": 0.25, "D8": 0.125}
_APPROXIMATED = {
    "RCP": lambda x: 1 / x if x else math.copysign(math.inf, x),
    "RSQ": lambda x: x**-0.5 if x > 0 else math.nan if x else math.inf,
    "SQRT": lambda x: math.sqrt(x) if x >= 0 else math.nan,
    "EX2": lambda x: 2 ** min(x, 999),
    "LG2": lambda x: math.log2(x) if x > 0 else math.nan if x else -math.inf,
    "SIN": lambda x: math.sin(x * math.tau),
    "COS": lambda x: math.cos(x * math.tau),
    "TANH": math.tanh,
}


def _rounded(exact, kind, modifiers):
    try:
        bits = as_bits(float(exact), kind)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    nearest = as_number(bits, kind)
    wants_less = "RM" in modifiers or ("RZ" in modifiers and exact > 0)
    wants_more = "RP" in modifiers or ("RZ" in modifiers and exact < 0)
    if (wants_less and nearest > exact) or (wants_more and nearest < exact):
        nearest = as_number(bits + (1 if abs(nearest) < abs(exact) else -1), kind)
    return (min(nearest, 1.0) if nearest > 0 else 0.0) if "SAT" in modifiers else nearest


def _arithmetic(formula, kind):
    def carry_out(thread, modifiers, target, *sources):
        values = [thread.number(source, kind) for source in sources]
        scale = math.prod(_SCALES.get(name, 1) for name in modifiers)
        result = formula(*values) * scale
        if all(map(math.isfinite, values)):
            result = formula(*map(Fraction, values)) * Fraction(scale) or result
        thread.put_number(target, _rounded(result, kind, modifiers), kind)

    return carry_out


def _holds(name, a, b):
    is_unordered = math.isnan(a) or math.isnan(b)
    if name in ("NUM", "NAN"):
        return is_unordered == (name == "NAN")
    return name.endswith("U") if is_unordered else COMPARISONS[name.removesuffix("U")](a, b)


def compare(kind, thread, modifiers, first, second, left, right, other):
    a, b = thread.number(left, kind), thread.number(right, kind)
    if modifiers[0] in ("MIN", "MAX"):  # whether the first is to be chosen, and whether neither is a number
        thread.put(first, not math.isnan(a) and (math.isnan(b) or (a < b if modifiers[0] == "MIN" else a > b)))
        thread.put(second, math.isnan(a) and math.isnan(b))
    else:
        set_predicates(thread, modifiers, _holds(modifiers[0], a, b), first, second, other)


def select(thread, modifiers, target, left, right, predicate):
    """It also moves the halves of doubles, so the bits of a register must not change."""
    source = left if thread.get(predicate) else right
    thread.put(target, thread.get(source) if source[0] in "RUc" else as_bits(thread.number(source, "f32"), "f32"))


def least_or_most(thread, modifiers, target, left, right, is_least):
    values = [value for each in (left, right) if not math.isnan(value := thread.number(each, "f32"))]
    thread.put_number(target, (min if thread.get(is_least) else max)(values, default=math.nan), "f32")


def approximate(thread, modifiers, target, source):
    if modifiers[0].endswith("64H"):  # on the upper halves of doubles
        value = as_number(thread.get(source) << 32, "f64") if source[0] in "RUc" else float(source)
        thread.put(target, as_bits(_APPROXIMATED[modifiers[0][:3]](value), "f64") >> 32)
    else:
        thread.put_number(target, _APPROXIMATED[modifiers[0]](thread.number(source, "f32")), "f32")


def check_division(thread, modifiers, predicate, dividend, divisor):
    """Whether the quick way to divide may be inexact."""
    thread.put(predicate, not all(2**-60 < abs(thread.number(each, "f32")) < 2**60 for each in (dividend, divisor)))


def _types(modifiers):
    named = [_TYPES[name] for name in modifiers if name in _TYPES]
    return [kind for kind in named if kind[0] == "f"] or ["f32"], next(
        (kind for kind in named if kind[0] != "f"), "i32"
    )


def _whole(value, modifiers):
    return (
        next((_TO_WHOLE[name] for name in modifiers if name in _TO_WHOLE), round)(value)
        if math.isfinite(value)
        else value
    )


def integer_to_float(thread, modifiers, target, source):
    (real,), whole = _types(modifiers)
    thread.put_number(target, _rounded(thread.number(source, whole), real, modifiers), real)


def float_to_integer(thread, modifiers, target, source):
    (real,), whole = _types(modifiers)
    thread.put_number(target, saturated(_whole(thread.number(source, real), modifiers), whole), whole)


def float_to_float(thread, modifiers, target, source):
    kinds, _ = _types(modifiers)
    thread.put_number(target, _rounded(thread.number(source, kinds[-1]), kinds[0], modifiers), kinds[0])


def round_to_whole(thread, modifiers, target, source):
    (real,), _ = _types(modifiers)
    thread.put_number(target, _whole(thread.number(source, real), modifiers), real)


def load_halves(thread, modifiers, target, left, right, *halves):
    """ptxas uses this form of HFMA2 to load a constant."""
    if (left, right) != ("-RZ", "RZ"):
        raise Unknown
    high, low = (as_bits(thread.number(half, "f16"), "f16") for half in halves)
    thread.put(target, high << 16 | low)


INSTRUCTIONS = {
    "FSEL": select,
    "FMNMX": least_or_most,
    "MUFU": approximate,
    "FCHK": check_division,
    "I2F": integer_to_float,
    "I2FP": integer_to_float,
    "F2I": float_to_integer,
    "F2F": float_to_float,
    "FRND": round_to_whole,
    "HFMA2": load_halves,
}
for _letter, _kind in (("F", "f32"), ("D", "f64")):
    INSTRUCTIONS[f"{_letter}ADD"] = _arithmetic(lambda a, b: a + b, _kind)
    INSTRUCTIONS[f"{_letter}MUL"] = _arithmetic(lambda a, b: a * b, _kind)
    INSTRUCTIONS[f"{_letter}FMA"] = _arithmetic(lambda a, b, c: a * b + c, _kind)
    INSTRUCTIONS[f"{_letter}SETP"] = functools.partial(compare, _kind)
