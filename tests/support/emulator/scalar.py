"""Scalar instructions, which run once for a wave: control flow, and arithmetic that sets the condition code."""

from emulator.arithmetic import bit_field, comparison_for, operation_for, parse_name
from emulator.bits import as_bits, as_number, is_float, mask, signed, width_of
from emulator.decoding import CONSTANT, Operand
from emulator.faults import Fault, Unknown

_KEEPS_CONDITION = {
    "mov",
    "mul",
    "mul_hi",
    "brev",
    "ff1",
    "ctz",
    "flbit",
    "clz",
    "cls",
    "sext",
    "bfm",
    "pack_ll",
    "cvt",
}
_BRANCHES = {
    "s_branch": lambda wave: True,
    "s_cbranch_scc0": lambda wave: not wave.scc,
    "s_cbranch_scc1": lambda wave: wave.scc,
    "s_cbranch_vccz": lambda wave: not wave.read(wave.vcc),
    "s_cbranch_vccnz": lambda wave: wave.read(wave.vcc),
    "s_cbranch_execz": lambda wave: not wave.read(wave.exec),
    "s_cbranch_execnz": lambda wave: wave.read(wave.exec),
}
_CARRY_NAMES = {"add_co": "add", "sub_co": "sub", "add_co_ci": "addc", "sub_co_ci": "subb", "addk_co": "addk"}


def execute(wave, operation):
    operands = operation.operands
    if operation.name in _BRANCHES:
        if _BRANCHES[operation.name](wave):
            wave.pc += 4 * signed(operands[0].first, 16)
    elif operation.name == "s_trap":
        raise Fault("the kernel trapped")
    elif operation.name == "s_set_gpr_idx_on":
        wave.write(wave.m0, wave.read(operands[0]) & 0xFF)
        wave.indexed_operands = operands[1].first
    elif operation.name == "s_set_gpr_idx_off":
        wave.indexed_operands = 0
    else:
        name = parse_name(operation.name)
        name = name._replace(verb=_CARRY_NAMES.get(name.verb, name.verb))
        _execute_typed(wave, *_without_short_constant(name, operands))


def _without_short_constant(name, operands):
    """s_addk and its kin, as the ordinary instruction with a 16-bit constant."""
    if name.verb not in ("movk", "addk", "mulk", "cmovk") and not name.verb.startswith("cmpk"):
        return name, operands
    register, constant = operands
    sources = [register] if name.verb in ("addk", "mulk") else []
    sources.append(Operand(CONSTANT, as_number(constant.first, name.source[0] + "16")))
    return name._replace(verb=name.verb.replace("k", "", 1)), [register, *sources]


def _execute_typed(wave, name, operands):
    verb, width = name.verb, width_of(name.source)
    target, *_ = operands
    first, *sources = [wave.number(operand, name.source) for operand in operands]
    if verb == "getpc":
        wave.write(target, wave.pc)
    elif verb == "setpc":
        wave.pc = first
    elif verb == "swappc":
        wave.write(target, wave.pc)
        (wave.pc,) = sources
    elif verb.startswith("cmp_"):
        wave.scc = comparison_for(verb.removeprefix("cmp_"))(first, *sources)
    elif verb in ("bitcmp0", "bitcmp1"):
        wave.scc = first >> sources[0] % width & 1 == int(verb[-1])
    elif verb in ("bitset0", "bitset1"):
        bit = 1 << sources[0] % width
        wave.write(target, first | bit if verb == "bitset1" else first & ~bit)
    elif verb == "cselect":
        wave.write(target, sources[0] if wave.scc else sources[1])
    elif verb == "cmov":
        wave.write(target, sources[0] if wave.scc else first)
    elif verb.endswith("_saveexec"):
        _change_exec(wave, name._replace(verb=verb.removesuffix("_saveexec")), target, *sources)
    elif verb == "fmac":
        _compute(wave, name, target, [*sources, first])
    else:
        _compute(wave, name, target, sources)


def _change_exec(wave, name, target, source):
    if width_of(name.source) != wave.lanes:
        raise Unknown
    old = wave.read(wave.exec)
    new = operation_for(name)(wave.lanes, source, old) & mask(wave.lanes)
    wave.write(wave.exec, new)
    wave.write(target, old)
    wave.scc = new != 0


def _compute(wave, name, target, sources):
    verb, width = name.verb, width_of(name.source)
    if verb == "bfe":
        value, place = sources
        result = bit_field(value, place % width, place >> 16 & 0x7F, name.source)
    elif verb in ("addc", "subb"):
        left, right = sources
        result = left + right + wave.scc if verb == "addc" else left - right - wave.scc
    else:
        result = operation_for(name)(width, *sources)
    bits = as_bits(result, name.result)
    wave.write(target, bits)
    if verb in _KEEPS_CONDITION or is_float(name.source) or (name.source == "u64" and verb in ("add", "sub")):
        return
    if verb.startswith(("add", "sub")) or verb.endswith("_add"):
        wave.scc = result != as_number(bits, name.result)  # a carry, or an overflow
    elif verb in ("min", "max"):
        wave.scc = result == sources[0] and sources[0] != sources[1]
    else:
        wave.scc = bits != 0
