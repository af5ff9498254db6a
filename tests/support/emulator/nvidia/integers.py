"""Instructions on integers and predicates. Each takes a thread, its modifiers and its operands."""

import itertools
import operator
import time

from emulator.bits import mask, signed
from emulator.faults import Unknown
from emulator.nvidia.thread import WORD, is_predicate

COMPARISONS = {"EQ": operator.eq, "NE": operator.ne, "LT": operator.lt, "LE": operator.le, "GT": operator.gt,
               "GE": operator.ge}  # fmt: skip
_JOINS = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def _kind(modifiers):
    return "u32" if "U32" in modifiers else "i32"


def _with_carries(operands):
    """The predicates that get the carries, and the sources."""
    carries = list(itertools.takewhile(is_predicate, operands))
    return carries, operands[len(carries) :]


def _put_sum(thread, target, carries, total, words=1):
    thread.put(target, total, words)
    for position, carry in enumerate(carries):
        thread.put(carry, total >> 32 * words > position)


def move(thread, modifiers, target, source, all_bytes="0xf"):
    thread.put(target, thread.get(source))


def read_special(thread, modifiers, target, source):
    thread.put(target, thread.special[source])


def read_special_pair(thread, modifiers, target, source):
    value = time.monotonic_ns() if source in ("SR_CLOCKLO", "SR_GLOBALTIMERLO") else thread.special[source]
    thread.put(target, value, 1 if "32" in modifiers else 2)


def add(thread, modifiers, target, *operands):
    carries, sources = _with_carries(operands)
    _put_sum(thread, target, carries, sum(map(thread.get, sources)))


def multiply_add(thread, modifiers, target, *operands):
    carries, (left, right, addend, *carry_in) = _with_carries(operands)
    product = thread.number(left, _kind(modifiers)) * thread.number(right, _kind(modifiers))
    carried = sum(map(thread.get, carry_in))
    if "WIDE" in modifiers:
        _put_sum(thread, target, carries, (product & mask(64)) + thread.wide(addend) + carried, 2)
    elif "HI" in modifiers:
        _put_sum(thread, target, carries, (product & mask(64)) + thread.wide(addend) + carried >> 32)
    else:
        _put_sum(thread, target, carries, (product & WORD) + thread.get(addend) + carried)


def shift_add(thread, modifiers, target, *operands):
    carries, (low, addend, *rest) = _with_carries(operands)
    is_negated = low[0] in "-~"
    value = thread.get(low.lstrip("-~"))
    if "HI" in modifiers:
        high = WORD * (value >> 31) if "SX32" in modifiers else thread.get(rest.pop(0))
        shifted = (high << 32 | value) << thread.get(rest.pop(0)) >> 32 & WORD
    else:
        shifted = value << thread.get(rest.pop(0)) & WORD
    shifted = (shifted ^ WORD) + (low[0] == "-") if is_negated else shifted
    _put_sum(thread, target, carries, shifted + thread.get(addend) + sum(map(thread.get, rest)))


def _looked_up(table, a, b, c):
    terms = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in range(8) if table >> row & 1
    )
    return sum(term & WORD for term in terms)


def logic(thread, modifiers, *operands):
    predicate, target, a, b, c, table, also = operands if is_predicate(operands[0]) else ("PT", *operands)
    value = _looked_up(*map(thread.get, (table, a, b, c)))
    thread.put(predicate, _JOINS["AND" if "PAND" in modifiers else "OR"](value != 0, thread.get(also)))
    thread.put(target, value)


def predicate_logic(thread, modifiers, first, second, a, b, c, first_table, second_table):
    inputs = [thread.get(each.removesuffix(".SIGN")) >> 31 * each.endswith(".SIGN") for each in (a, b, c)]
    thread.put(first, _looked_up(thread.get(first_table), *inputs) & 1)
    thread.put(second, _looked_up(thread.get(second_table), *inputs) & 1)


def funnel_shift(thread, modifiers, target, low, count, high):
    width = 64 if "U64" in modifiers or "S64" in modifiers else 32
    steps = thread.get(count) % width if "W" in modifiers else min(thread.get(count), width)
    value = thread.number(high, "i32" if "S32" in modifiers or "S64" in modifiers else "u32") << 32 | thread.get(low)
    thread.put(target, (value << steps if "L" in modifiers else value >> steps) >> 32 * ("HI" in modifiers))


def set_predicates(thread, modifiers, verdict, first, second, other):
    join, given = next(_JOINS[name] for name in modifiers if name in _JOINS), thread.get(other)
    thread.put(first, join(verdict, given))
    thread.put(second, join(not verdict, given))


def compare(thread, modifiers, first, second, left, right, other, lower_words=None):
    a, b = thread.number(left, _kind(modifiers)), thread.number(right, _kind(modifiers))
    verdict = thread.get(lower_words) if lower_words and a == b else COMPARISONS[modifiers[0]](a, b)
    set_predicates(thread, modifiers, verdict, first, second, other)


def select(thread, modifiers, target, left, right, predicate):
    thread.put(target, thread.get(left if thread.get(predicate) else right))


def least_or_most(thread, modifiers, target, left, right, is_least):
    values = (thread.number(each, _kind(modifiers)) for each in (left, right))
    thread.put(target, min(values) if thread.get(is_least) else max(values))


def absolute(thread, modifiers, target, source):
    thread.put(target, abs(thread.number(source, "i32")))


def distance(thread, modifiers, target, left, right, addend):
    a, b = (thread.number(each, _kind(modifiers)) for each in (left, right))
    thread.put(target, abs(a - b) + thread.get(addend))


def dot_product(thread, modifiers, target, left, right, addend):
    if modifiers[0] != "4A":
        raise Unknown
    a, b = (
        [thread.number(f"{each}.B{at}", "i8" if kind == "S8" else "u8") for at in range(4)]
        for each, kind in zip((left, right), modifiers[1:], strict=True)
    )
    thread.put(target, sum(map(operator.mul, a, b)) + thread.get(addend))


def permute(thread, modifiers, target, low, selectors, high):
    if modifiers:
        raise Unknown
    pool, choices = (thread.get(high) << 32 | thread.get(low)).to_bytes(8, "little"), thread.get(selectors)
    chosen = [(pool[choices >> 4 * at & 7], choices >> 4 * at & 8) for at in range(4)]
    thread.put(
        target, int.from_bytes(bytes(255 * (byte >> 7) if is_sign else byte for byte, is_sign in chosen), "little")
    )


def leading_one(thread, modifiers, target, source):
    value = thread.number(source, _kind(modifiers))
    place = max(value, ~value).bit_length() - 1
    thread.put(target, 31 - place if "SH" in modifiers and place >= 0 else place)


def count_ones(thread, modifiers, target, source):
    thread.put(target, thread.get(source).bit_count())


def reverse(thread, modifiers, target, source):
    thread.put(target, int(f"{thread.get(source):032b}"[::-1], 2))


def extend(thread, modifiers, target, source, count):
    width = thread.get(count) % 32 if "W" in modifiers else min(thread.get(count), 32)
    thread.put(target, thread.get(source) & mask(width) if "U32" in modifiers else signed(thread.get(source), width))


def bit_mask(thread, modifiers, target, start, count):
    thread.put(target, mask(min(thread.get(count), 32)) << min(thread.get(start), 32))


def predicates_to_register(thread, modifiers, target, _, source, chosen):
    shift = 8 * int(modifiers[0][1]) if modifiers else 0
    bits, which = sum(thread.get(f"P{number}") << number for number in range(7)), thread.get(chosen) & 255
    thread.put(target, thread.get(source) & ~(which << shift) | (bits & which) << shift)


def register_to_predicates(thread, modifiers, _, source, chosen):
    bits = thread.number(source, "u8")
    for number in (number for number in range(7) if thread.get(chosen) >> number & 1):
        thread.put(f"P{number}", bits >> number & 1)


def nothing(thread, modifiers, *operands):
    """Memory is never stale here."""


INSTRUCTIONS = {
    "MOV": move,
    "R2UR": move,
    "S2R": read_special,
    "S2UR": read_special,
    "CS2R": read_special_pair,
    "IADD3": add,
    "IMAD": multiply_add,
    "LEA": shift_add,
    "LOP3": logic,
    "PLOP3": predicate_logic,
    "SHF": funnel_shift,
    "ISETP": compare,
    "SEL": select,
    "IMNMX": least_or_most,
    "IABS": absolute,
    "VABSDIFF": distance,
    "IDP": dot_product,
    "PRMT": permute,
    "FLO": leading_one,
    "POPC": count_ones,
    "BREV": reverse,
    "SGXT": extend,
    "BMSK": bit_mask,
    "P2R": predicates_to_register,
    "R2P": register_to_predicates,
    **dict.fromkeys(("NOP", "MEMBAR", "ERRBAR", "CCTL", "DEPBAR", "NANOSLEEP"), nothing),
}
