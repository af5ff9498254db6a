"""Vector instructions, which run for each active lane."""

import re

from emulator.arithmetic import bit_field, comparison_for, float_class, operation_for, parse_name
from emulator.bits import as_bits, as_number, is_float, mask, saturated, signed, width_of
from emulator.decoding import VECTOR
from emulator.faults import Unknown
from emulator.shuffles import without_dpp
from emulator.wave import with_modifiers

_KNOWN_MODIFIERS = {"clamp", "src0_sel", "src1_sel", "dst_sel", "dst_unused", "op_sel", "op_sel_hi"}
_WITH_CARRY = re.compile(r"(add|sub)[bc]?(rev)?_co(_ci)?")
_DESTINATION_BIT = 3


def execute(wave, operation):
    if operation.name == "v_nop":
        return
    if operation.name.endswith("_dpp"):
        operation = without_dpp(wave, operation)
    if not operation.modifiers.keys() <= _KNOWN_MODIFIERS:
        raise Unknown
    name, operation = parse_name(operation.name), _with_indexing(wave, operation)
    if operation.name.startswith("v_pk_"):
        _packed(wave, name, operation)
    elif operation.name.startswith("v_s_"):  # a vector unit's result, for a scalar register
        wave.write(operation.operands[0], _lane_result(wave, name, operation, 0))
    elif name.verb in ("readlane", "readfirstlane", "writelane"):
        _across_lanes(wave, name.verb, *operation.operands)
    elif name.verb == "div_scale":
        _without_scaling(wave, name, operation)
    elif name.verb == "swap":
        _swap(wave, *operation.operands)
    elif name.verb.startswith("cmp"):
        _compare(wave, name, operation)
    elif _WITH_CARRY.fullmatch(name.verb) or (name.verb in ("mad", "mad_co") and name.result in ("u64", "i64")):
        _with_carry(wave, name, operation)
    else:
        if name.verb in ("movrels", "movreld"):
            name = name._replace(verb="mov")
        for lane in wave.active_lanes():
            _write_result(wave, name, operation, _lane_result(wave, name, operation, lane), lane)


def _with_indexing(wave, operation):
    """An array in registers is indexed by adding m0 to a register's number."""
    indexed = {"v_movrels_b32": 1, "v_movreld_b32": 1 << _DESTINATION_BIT}.get(operation.name, wave.indexed_operands)
    if not indexed:
        return operation
    operands = []
    for bit, operand in zip((_DESTINATION_BIT, 0, 1, 2), operation.operands, strict=False):
        moves = indexed >> bit & 1 and operand.file == VECTOR
        operands.append(operand._replace(first=operand.first + wave.read(wave.m0)) if moves else operand)
    return operation._replace(operands=operands)


def _selections(operation, modifier, default):
    """A modifier such as op_sel:[0,1], with a value for each source and then the destination."""
    given = [int(digit) for digit in re.findall(r"\d", operation.modifiers.get(modifier, ""))]
    return given + [default] * 4


def _part(selection):
    """(first bit, width) of BYTE_2, WORD_1 or DWORD."""
    if selection == "DWORD":
        return 0, 32
    width = 8 if selection.startswith("BYTE") else 16
    return int(selection[-1]) * width, width


def _source(wave, operation, position, operand, kind, lane):
    bits = wave.source_bits(operand, kind, lane)
    if selection := operation.modifiers.get(f"src{position}_sel"):
        first, width = _part(selection)
        bits = signed(bits >> first, width) if operand.sign_extended else bits >> first & mask(width)
    elif "op_sel" in operation.modifiers and not operand.half and _selections(operation, "op_sel", 0)[position]:
        bits >>= 16
    return with_modifiers(bits, operand, kind)


def _sources(wave, operation, operands, kind, lane):
    return [_source(wave, operation, position, operand, kind, lane) for position, operand in enumerate(operands)]


def _lane_result(wave, name, operation, lane):
    target, *operands = operation.operands
    sources = _sources(wave, operation, operands, name.source, lane)
    if name.verb == "cndmask":
        chosen = wave.read(operands[2] if len(operands) > 2 else wave.vcc) >> lane & 1
        return sources[chosen]
    if name.verb == "bfe":
        value, first, count = sources
        result = bit_field(value, first % 32, count % 32, name.source)
    elif name.verb in ("mbcnt_lo", "mbcnt_hi"):
        lanes, addend = sources
        lower_lanes = mask(lane) >> (32 if name.verb == "mbcnt_hi" else 0)
        result = (lanes & lower_lanes).bit_count() + addend
    else:
        if name.verb in ("mac", "fmac"):
            sources.append(wave.number(target, name.source, lane))
        elif name.verb == "ldexp":  # the exponent is an integer
            sources[1] = _source(wave, operation, 1, operands[1], "i32", lane)
        elif name.verb == "mad":  # the addend is as wide as the result
            sources[2] = _source(wave, operation, 2, operands[2], name.result, lane)
        result = operation_for(name)(width_of(name.source), *sources)
    if "clamp" in operation.modifiers:
        result = min(max(result, 0.0), 1.0) if is_float(name.result) else saturated(result, name.result)
    return as_bits(result, name.result)


def _write_result(wave, name, operation, bits, lane):
    target, *sources = operation.operands
    if selection := operation.modifiers.get("dst_sel"):
        first, width = _part(selection)
        unused = operation.modifiers["dst_unused"]
        bits = (signed(bits, width) if unused == "UNUSED_SEXT" else bits & mask(width)) << first
        if unused == "UNUSED_PRESERVE":
            bits |= wave.read(target, lane) & ~(mask(width) << first)
    elif width_of(name.result) == 16 and not target.half:
        if _selections(operation, "op_sel", 0)[len(sources)]:
            target = target._replace(half="h")
        elif wave.processor.is_rdna:  # earlier GPUs clear the other half
            target = target._replace(half="l")
    wave.write_later(target, bits, lane)


def _across_lanes(wave, verb, target, source, selector=None):
    if verb == "readfirstlane":
        wave.write(target, wave.read(source, min(wave.active_lanes(), default=0)))
    elif verb == "readlane":
        wave.write(target, wave.read(source, wave.read(selector) % wave.lanes))
    else:
        wave.write(target, wave.number(source, "b32"), wave.read(selector) % wave.lanes)


def _without_scaling(wave, name, operation):
    """The first step of a division may scale an operand, and then sets a flag. Ours never needs to."""
    target, flags, source, *_ = operation.operands
    for lane in wave.active_lanes():
        wave.write_later(target, as_bits(_source(wave, operation, 0, source, name.source, lane), name.result), lane)
    wave.write_later(flags, 0)


def _swap(wave, one, other):
    for lane in wave.active_lanes():
        wave.write_later(one, wave.read(other, lane), lane)
        wave.write_later(other, wave.read(one, lane), lane)


def _compare(wave, name, operation):
    form, _, relation = name.verb.partition("_")
    *targets, left, right = operation.operands
    results = 0
    for lane in wave.active_lanes():
        a, b = _sources(wave, operation, (left, right), name.source, lane)
        if relation == "class":
            results |= (wave.number(right, "b32", lane) >> float_class(a, name.source) & 1) << lane
        else:
            results |= comparison_for(relation)(a, b) << lane
    if form == "cmpx":
        targets.append(wave.exec)
    for target in targets:
        wave.write_later(target, results)


def _with_carry(wave, name, operation):
    """The second operand gets a bit for each lane whose result did not fit."""
    _, carry_out, left, right, *third = operation.operands
    carries = 0
    for lane in wave.active_lanes():
        a, b = _sources(wave, operation, (left, right), name.source, lane)
        if name.verb.startswith("mad"):
            result = a * b + wave.number(*third, name.result, lane)
        else:
            carry = wave.read(*third) >> lane & 1 if third else 0
            result = a + b + carry if name.verb.startswith("add") else (b - a if "rev" in name.verb else a - b) - carry
        carries |= (result != as_number(result, name.result)) << lane
        if "clamp" in operation.modifiers:
            result = saturated(result, name.result)
        _write_result(wave, name, operation, result, lane)
    wave.write_later(carry_out, carries)


def _packed(wave, name, operation):
    """Two operations at once. op_sel picks each source's half for the low result, op_sel_hi for the high one."""
    target, *operands = operation.operands
    width = width_of(name.source)
    low, high = _selections(operation, "op_sel", 0), _selections(operation, "op_sel_hi", 1)

    def half(position, selections, lane):
        operand = operands[position]
        bits = wave.source_bits(operand, name.source, lane)
        is_whole = operand.count or width == 16  # a constant has only 32 bits
        return as_number(bits >> width * selections[position] if is_whole else bits, name.source)

    def result(selections, lane):
        value = operation_for(name)(width, *(half(position, selections, lane) for position in range(len(operands))))
        return as_bits(saturated(value, name.result) if "clamp" in operation.modifiers else value, name.result)

    for lane in wave.active_lanes():
        if name.verb == "mov":  # the low word from one source, the high word from the other
            bits = half(0, low, lane) | half(1, low, lane) << width
        else:
            bits = result(low, lane) | result(high, lane) << width
        wave.write_later(target, bits, lane)
