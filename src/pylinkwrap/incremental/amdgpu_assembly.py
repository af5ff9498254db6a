"""Reads and edits the resource usage in AMDGPU assembly, as LLVM 20 and later print it.

.type NAME,@function ... NAME: ... .Lfunc_endN:       in between, CALLEE@rel32@lo or CALLEE@gotpcrel32@lo
.set [.L]NAME.num_vgpr, OWN or max(OWN, ...)          also num_agpr and numbered_sgpr
.set [.L]NAME.private_seg_size, OWN or OWN+max(...)
.amdhsa_kernel NAME ... .end_amdhsa_kernel            the descriptor, one directive a line
.amdgpu_metadata ... .end_amdgpu_metadata             the note, as YAML; each kernel begins with "  - "
"""

from __future__ import annotations

from re import Match
from typing import NamedTuple

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import align, decode, pattern

_SYMBOL = rb'("[^"]+"|[\w.$]+)'
_COUNTS = (b"num_vgpr", b"num_agpr", b"numbered_sgpr", b"private_seg_size")
_SERVICES = rb"hidden_(?:hostcall_buffer|multigrid_sync_arg|heap_v1|default_queue|completion_action)"
_REGISTERS_OF_A_SIMD, _THREADS_OF_A_UNIT = 512, 256  # where VGPRs and AGPRs share one file


class ResourceUsage(NamedTuple):
    """The registers of each kind, and the bytes of stack, that a function needs."""

    vgprs: int
    agprs: int
    sgprs: int
    stack: int


class Function(NamedTuple):
    """One function in the assembly. `mentions` are the symbols that its code refers to."""

    own: ResourceUsage  # without its callees
    mentions: tuple[str, ...]
    is_kernel: bool


class KernelResources(NamedTuple):
    """What a kernel has to ask the GPU and the runtime for, including what its callees need."""

    needs: ResourceUsage
    has_dynamic_stack: bool
    uses_services: bool


def _name(spelled: bytes) -> str:
    return decode(spelled.strip(b"\"'"))


def read_functions(text: bytes) -> dict[str, Function]:
    """Return the functions of an assembly file by name. Raise FormatError if one does not state its resource usage."""
    setting = rb"(?m)^\s*(?:\.set )?" + _SYMBOL + rb"(?:,| =) (?:max\()?([\w.$]+)"
    values = {_name(name): value for name, value in pattern(setting).findall(text)}
    kernels = set(map(_name, pattern(rb"\.amdhsa_kernel " + _SYMBOL).findall(text)))
    functions = {}
    for start in pattern(rb"\.type\s+" + _SYMBOL + rb",@function").finditer(text):
        if (name := _name(start[1])) in values:  # an alias
            functions[name] = Function(ResourceUsage(0, 0, 0, 0), (_name(values[name]),), False)
            continue
        keys = (f"{name}.{decode(count)}" for count in _COUNTS)
        counts = [values.get(key) or values.get(".L" + key) or b"" for key in keys]
        if not all(map(bytes.isdigit, counts)):
            raise FormatError(f"the assembly does not tell what {name} needs")
        body = text[start.end() : text.find(b"\n.Lfunc_end", start.end())]
        mentions = set(map(_name, pattern(rb"[ ,]" + _SYMBOL + rb"@(?:rel|gotpcrel|abs)").findall(body)))
        functions[name] = Function(ResourceUsage._make(map(int, counts)), tuple(sorted(mentions)), name in kernels)
    return functions


def with_kernel_resources(text: bytes, kernels: dict[str, KernelResources]) -> bytes:
    """Return the assembly with new resources in the descriptors and the note of these kernels.

    Raise FormatError if a kernel is missing, or needs more registers than its workgroup size allows.
    """
    code, marker, note = text.rpartition(b"\t.amdgpu_metadata")
    shares_registers = b".amdhsa_accum_offset" in code
    has_version_5 = not pattern(rb"\.amdhsa_code_object_version [1-4]\b").search(code)
    extra_sgprs = {}

    def descriptor(block: Match[bytes]) -> bytes:
        if (demands := kernels.get(_name(block[1]))) is None:
            return block[0]
        needs, extra = demands.needs, pattern(rb"\.amdhsa_next_free_sgpr .*-(\d+)\n").search(block[0])
        extra_sgprs[_name(block[1])] = int(extra[1]) if extra else 6
        values = {
            b"next_free_vgpr": max(_total_vgprs(needs, shares_registers), 1),
            b"next_free_sgpr": max(needs.sgprs, 1),
            b"accum_offset": align(max(needs.vgprs, 1), 4),
            b"private_segment_fixed_size": _stack(demands, has_version_5),
            b"uses_dynamic_stack": demands.has_dynamic_stack,
        }
        return pattern(rb"(\.amdhsa_(\w+) )[^\n]*").sub(
            lambda line: b"%s%d" % (line[1], values[line[2]]) if line[2] in values else line[0], block[0]
        )

    def entry(block: Match[bytes]) -> bytes:
        fields = dict(pattern(rb"(?m)^  [- ] \.(\w+): +([^\n]+)").findall(block[0]))
        name = _name(fields.get(b"symbol", b"")).removesuffix(".kd")
        limit = fields.get(b"max_flat_workgroup_size", b"")
        if name not in extra_sgprs or not limit.isdigit():
            return block[0]
        noted.add(name)
        demands, needs, threads = kernels[name], kernels[name].needs, int(limit)
        total = _total_vgprs(needs, shares_registers)
        if shares_registers and align(total, 8) * -(-threads // _THREADS_OF_A_UNIT) > _REGISTERS_OF_A_SIMD:
            raise FormatError(f"{name} and its callees need more registers than {threads} threads can have")
        values = {
            b"vgpr_count": b"%d" % total,
            b"agpr_count": b"%d" % needs.agprs,
            b"sgpr_count": b"%d" % (needs.sgprs + extra_sgprs[name]),
            b"private_segment_fixed_size": b"%d" % _stack(demands, has_version_5),
            b"uses_dynamic_stack": b"true" if demands.has_dynamic_stack else b"false",
        }
        changed = pattern(rb"(?m)^(  [- ] \.(\w+): +)[^\n]+").sub(
            lambda line: line[1] + values[line[2]] if line[2] in values else line[0], block[0]
        )
        service = rb" +- \.offset: +\d+\n +\.size: +8\n +\.value_kind: +" + _SERVICES + rb"\n"
        return changed if demands.uses_services or not has_version_5 else pattern(service).sub(b"", changed)

    noted: set[str] = set()
    code = pattern(rb"(?s)\.amdhsa_kernel " + _SYMBOL + rb".*?\.end_amdhsa_kernel").sub(descriptor, code)
    note = pattern(rb"(?m)^  - \.[^\n]*\n(?:    [^\n]*\n)*").sub(entry, note)
    if not kernels.keys() == noted == extra_sgprs.keys():
        raise FormatError("the assembly does not describe all of its kernels")
    return code + marker + note


def _total_vgprs(needs: ResourceUsage, shares_registers: bool) -> int:
    """Return the vector registers to allocate. On some GPUs the AGPRs follow the VGPRs in one register file."""
    return align(needs.vgprs, 4) + needs.agprs if shares_registers and needs.agprs else max(needs.vgprs, needs.agprs)


def _stack(demands: KernelResources, has_version_5: bool) -> int:
    """Return the fixed stack size.

    Before code object version 5, it includes the 16 KiB that LLVM assumes for a dynamic stack.
    """
    return demands.needs.stack + (16384 if demands.has_dynamic_stack and not has_version_5 else 0)
