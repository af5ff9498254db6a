"""Instructions by which a lane reads another lane's register.

v_*_dpp            the first source comes from the lane that a modifier names; a row is 16 lanes, a bank 4
ds_bpermute_b32    TARGET, ADDRESS, DATA    reads from the lane ADDRESS / 4; ds_permute_b32 writes to it
ds_swizzle_b32     TARGET, DATA             the pattern is in the offset
v_permlane*_b32    TARGET, DATA[, SELECTORS, SELECTORS]
"""

import re

from emulator.decoding import SHUFFLED, VECTOR
from emulator.faults import Unknown

PREFIXES = ("ds_bpermute", "ds_permute", "ds_swizzle", "v_permlane")
_ROW = 16


def _in_row(place):
    """`place` gives the source's position in the row, or one outside it if there is none."""
    return lambda lane, n: lane - lane % _ROW + at if 0 <= (at := place(lane % _ROW, n[0])) < _ROW else None


def _broadcast(lane, numbers):
    if numbers == [15]:
        return lane - lane % _ROW - 1 if lane >= _ROW else None
    return 31 if lane >= 32 else None


_SOURCES = {
    "quad_perm": lambda lane, n: lane - lane % 4 + n[lane % 4],
    "dpp8": lambda lane, n: lane - lane % 8 + n[lane % 8],
    "row_shl": _in_row(lambda at, n: at + n),
    "row_shr": _in_row(lambda at, n: at - n),
    "row_ror": _in_row(lambda at, n: (at - n) % _ROW),
    "row_share": _in_row(lambda at, n: n),
    "row_newbcast": _in_row(lambda at, n: n),
    "row_xmask": _in_row(lambda at, n: at ^ n),
    "row_mirror": lambda lane, n: lane ^ 15,
    "row_half_mirror": lambda lane, n: lane ^ 7,
    "wave_shl": lambda lane, n: lane + 1 if lane < 63 else None,
    "wave_shr": lambda lane, n: lane - 1 if lane else None,
    "wave_rol": lambda lane, n: (lane + 1) % 64,
    "wave_ror": lambda lane, n: (lane - 1) % 64,
    "row_bcast": _broadcast,
}
_OF_DPP = {*_SOURCES, "row_mask", "bank_mask", "bound_ctrl", "fi"}


def without_dpp(wave, operation):
    """The ordinary operation. Its shuffled source and the lanes that it skips are set in the wave until it commits."""
    modifiers, operands = operation.modifiers, list(operation.operands)
    (control,) = modifiers.keys() & _SOURCES.keys()
    numbers = [int(digits) for digits in re.findall(r"\d+", modifiers[control])]
    rows, banks = (int(modifiers.get(name, "0xf"), 0) for name in ("row_mask", "bank_mask"))
    registers = [at for at, operand in enumerate(operands) if operand.file == VECTOR]
    position = registers[0 if operation.name.startswith("v_cmp") else 1]
    readable = set(range(wave.lanes) if "fi" in modifiers else wave.active_lanes())
    values, skipped = [0] * wave.lanes, set()
    for lane in range(wave.lanes):
        source = _SOURCES[control](lane, numbers)
        if source in readable:
            values[lane] = wave.read(operands[position]._replace(half=""), source)
        is_enabled = rows >> lane // _ROW & banks >> lane % _ROW // 4 & 1
        if not is_enabled or not (source in readable or "bound_ctrl" in modifiers or control == "dpp8"):
            skipped.add(lane)
    wave.shuffle(values, operands[position].count, skipped)
    operands[position] = operands[position]._replace(file=SHUFFLED, first=0)
    rest = {name: value for name, value in modifiers.items() if name not in _OF_DPP}
    return operation._replace(name=re.sub("(_e64)?_dpp$", "", operation.name), operands=operands, modifiers=rest)


def execute(wave, operation):
    name, (target, *sources), active = operation.name, operation.operands, wave.active_lanes()
    if name.startswith("v_"):
        _permute_rows(wave, operation)
        return
    *address, data = sources
    offset = operation.modifiers.get("offset", "0")
    if address:
        partners = {lane: (wave.read(*address, lane) + int(offset, 0)) // 4 % wave.lanes for lane in active}
    else:
        partners = {lane: _swizzled(lane, offset) for lane in active}
    if name.startswith("ds_permute"):
        partners = {partner: lane for lane, partner in partners.items()}
    for lane in active:
        wave.write_later(target, wave.read(data, partners[lane]) if partners.get(lane) in active else 0, lane)


def _swizzled(lane, offset):
    found = re.fullmatch(r"swizzle\((\w+),(.*)\)", offset)
    if not found:
        raise Unknown
    mode, arguments = found.groups()
    if mode == "BITMASK_PERM":  # for each of five bits: clear, set, preserve or invert it
        bits = [(lane >> at & 1, letter) for at, letter in enumerate(reversed(arguments.strip('"')))]
        new = [{"0": 0, "1": 1, "p": bit, "i": 1 - bit}[letter] for bit, letter in bits]
        return lane & 32 | sum(bit << at for at, bit in enumerate(new))
    numbers = [int(number) for number in arguments.split(",")]
    if mode == "QUAD_PERM":
        return _SOURCES["quad_perm"](lane, numbers)
    if mode == "BROADCAST":
        return lane - lane % numbers[0] + numbers[1]
    if mode not in ("SWAP", "REVERSE"):
        raise Unknown
    return lane ^ numbers[0] - (mode == "REVERSE")


def _permute_rows(wave, operation):
    target, data, *halves = operation.operands
    if operation.name not in ("v_permlane16_b32", "v_permlanex16_b32", "v_permlane64_b32"):
        raise Unknown
    selectors = sum(wave.number(half, "b32") << 32 * at for at, half in enumerate(halves))
    reads_inactive, writes_zero, *_ = re.findall(r"\d", operation.modifiers.get("op_sel", "0,0"))
    active = wave.active_lanes()
    for lane in active:
        row = lane - lane % _ROW ^ (_ROW if "x16" in operation.name else 0)
        source = row + (selectors >> 4 * (lane % _ROW) & 15) if halves else (lane ^ 32) % wave.lanes
        if source in active or reads_inactive == "1" or not halves:
            wave.write_later(target, wave.read(data, source), lane)
        elif writes_zero == "1":
            wave.write_later(target, 0, lane)
