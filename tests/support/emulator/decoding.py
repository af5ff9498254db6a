"""Machine code to operations, by way of LLVM's disassembler.

NAME OPERAND, ... MODIFIER[:VALUE] ...  [:: a second operation that issues with the first]
"""

import ctypes
import functools
import os
import re
from typing import NamedTuple

from emulator.faults import Fault, Unknown
from emulator.memory import LDS_APERTURE, SCRATCH_APERTURE

SCALAR, VECTOR, ACCUMULATION, CONSTANT, CONDITION = "s", "v", "a", "constant", "scc"
SHUFFLED = "shuffled"  # a source after other lanes have supplied it
# Special registers, by their place among the scalar ones.
VCC, TEMPORARY, M0, EXEC, FLAT_SCRATCH, SCALAR_FILE_SIZE = 106, 108, 124, 126, 128, 130

_SPECIAL_PAIRS = {"vcc": VCC, "exec": EXEC, "flat_scratch": FLAT_SCRATCH}
_CONSTANTS = {"off": 0, "null": 0, "src_shared_base": LDS_APERTURE, "src_private_base": SCRATCH_APERTURE}
_REGISTER = re.compile(r"(v|s|a|ttmp)(?:(\d+)(?:\.([lh]))?|\[(\d+):(\d+)\])")
_MODIFIER = re.compile(r"\w+:.*|glc|slc|dlc|sc[01]|nt|offen|idxen|clamp|gds|lds|row_(half_)?mirror")
# Waits, hints and cache control: memory is coherent here, and every instruction completes at once.
_WITHOUT_EFFECT = re.compile(
    r"s_(nop|wait|delay_alu|clause|sleep|set_inst_prefetch|inst_prefetch|setprio|dcache|icache|setreg|denorm_mode"
    r"|round_mode|barrier|endpgm|sendmsg sendmsg\(MSG_DEALLOC)|(buffer|global)_(wb|inv|gl\d_inv)"
)


class Operand(NamedTuple):
    file: str
    first: int | float  # a register's number, or a constant's value
    count: int = 0
    half: str = ""  # "l" or "h" for 16 bits of a register
    negated: bool = False
    absolute: bool = False
    sign_extended: bool = False


class Operation(NamedTuple):
    name: str
    operands: list[Operand]
    modifiers: dict[str, str]


class Instruction(NamedTuple):
    size: int
    text: str
    name: str
    operations: list[Operation]


@functools.cache
def _llvm():
    library = ctypes.CDLL(f"libLLVM-{os.environ.get('LLVM', 22)}.so")
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(library, f"LLVMInitializeAMDGPU{part}")()
    library.LLVMCreateDisasmCPUFeatures.restype = ctypes.c_void_p
    return library


@functools.cache
def _disassembler(processor, lanes):
    """The same bytes name vcc or vcc_lo, by the wave's width. The runtime's own kernels have 64 lanes everywhere."""
    target = b"amdgcn-amd-amdhsa", processor.name.encode(), b"+wavefrontsize%d" % lanes
    return ctypes.c_void_p(_llvm().LLVMCreateDisasmCPUFeatures(*target, None, 0, None, None))


@functools.cache
def decode(code, processor, lanes):
    printed = ctypes.create_string_buffer(256)
    source = code, ctypes.c_uint64(len(code)), ctypes.c_uint64(0)
    size = _llvm().LLVMDisasmInstruction(_disassembler(processor, lanes), *source, printed, ctypes.c_size_t(256))
    if not size:
        raise Fault(f"illegal instruction {code[:4].hex()}")
    text = printed.value.decode().strip()
    try:
        operations = [] if _WITHOUT_EFFECT.match(text) else [_operation(part) for part in text.split("::")]
    except ValueError:
        raise Fault(f"{Unknown()}: {text}") from None
    return Instruction(size, text, text.split()[0], operations)


def _operation(text):
    name, *words = text.replace(", ", " ").split()
    modifiers = dict(word.partition(":")[::2] for word in words if _MODIFIER.fullmatch(word))
    operands = [_operand(word) for word in words if not _MODIFIER.fullmatch(word)]
    return Operation(re.sub(r"_e32$|_e64$|(?<=^v_)dual_", "", name), operands, modifiers)


def _operand(text):
    if found := re.fullmatch(r"lit(?:64)?\((.*)\)", text):
        return _operand(found[1])
    if found := re.fullmatch(r"sext\((.*)\)", text):
        return _operand(found[1])._replace(sign_extended=True)
    if found := re.fullmatch(r"neg\((.*)\)|-([|a-z].*)", text):
        return _operand(found[1] or found[2])._replace(negated=True)
    if found := re.fullmatch(r"\|(.*)\|", text):
        return _operand(found[1])._replace(absolute=True)
    if found := re.fullmatch(r"gpr_idx\((.*)\)", text):
        return Operand(CONSTANT, sum(1 << ("SRC0", "SRC1", "SRC2", "DST").index(name) for name in found[1].split(",")))
    return _register(text) or _constant(text)


def _register(text):
    if found := _REGISTER.fullmatch(text):
        file, single, half, first, last = found.groups()
        first, last = int(single or first), int(single or last)
        if file == "ttmp":
            return Operand(SCALAR, TEMPORARY + first, last - first + 1)
        return Operand(file, first, last - first + 1, half or "")
    if text in _SPECIAL_PAIRS:
        return Operand(SCALAR, _SPECIAL_PAIRS[text], 2)
    pair, _, part = text.rpartition("_")
    if pair in _SPECIAL_PAIRS:
        return Operand(SCALAR, _SPECIAL_PAIRS[pair] + (part == "hi"), 1)
    return {"m0": Operand(SCALAR, M0, 1), "src_scc": Operand(CONDITION, 0), "scc": Operand(CONDITION, 0)}.get(text)


def _constant(text):
    if text in _CONSTANTS:
        return Operand(CONSTANT, _CONSTANTS[text])
    return Operand(CONSTANT, float(text) if "." in text else int(text, 0))
