"""Reads and edits the resource usage in AMDGPU assembly, as LLVM 20 and later print it.

.type NAME,@function ... NAME: ... .Lfunc_endN:       in between, CALLEE@rel32@lo or CALLEE@gotpcrel32@lo
.set [.L]NAME.num_vgpr, OWN or max(OWN, ...)          also num_agpr and numbered_sgpr
.set [.L]NAME.private_seg_size, OWN or OWN+max(...)
.amdhsa_kernel NAME ... .end_amdhsa_kernel            the descriptor, one directive a line
.amdgpu_metadata ... .end_amdgpu_metadata             the note, as YAML; each kernel begins with "  - "
"""

from __future__ import annotations

import re
from typing import NamedTuple

from pylinkwrap.errors import FormatError
from pylinkwrap.formats.binary import align, decode

_SYMBOL = rb'("[^"]+"|[\w.$]+)'
_COUNTS = (b"num_vgpr", b"num_agpr", b"numbered_sgpr", b"private_seg_size")
_SERVICES = rb"hidden_(?:hostcall_buffer|multigrid_sync_arg|heap_v1|default_queue|completion_action)"

# Patterns for the code and the descriptors.
_ASSIGNMENT = re.compile(rb"(?m)^\s*(?:\.set )?" + _SYMBOL + rb"(?:,| =) (?:max\()?([\w.$]+)")
_FUNCTION_START = re.compile(rb"\.type\s+" + _SYMBOL + rb",@function")
_REFERENCE = re.compile(rb"[ ,]" + _SYMBOL + rb"@(?:rel|gotpcrel|abs)")
_VERSION_BEFORE_5 = re.compile(rb"\.amdhsa_code_object_version [1-4]\b")
_KERNEL_NAME = re.compile(rb"\.amdhsa_kernel " + _SYMBOL)
_DESCRIPTOR = re.compile(rb"(?s)\.amdhsa_kernel " + _SYMBOL + rb".*?\.end_amdhsa_kernel")
_DIRECTIVE = re.compile(rb"(\.amdhsa_(\w+) )[^\n]*")
_EXTRA_SGPRS = re.compile(rb"\.amdhsa_next_free_sgpr .*-(\d+)\n")

# Patterns for the note.
_NOTE_ENTRY = re.compile(rb"(?m)^  - \.[^\n]*\n(?:    [^\n]*\n)*")
_NOTE_FIELD = re.compile(rb"(?m)^(  [- ] \.(\w+): +)([^\n]+)")
_SERVICE_ARGUMENT = re.compile(rb" +- \.offset: +\d+\n +\.size: +8\n +\.value_kind: +" + _SERVICES + rb"\n")

# The limits of a GPU on which VGPRs and AGPRs share one register file.
_REGISTERS_OF_A_SIMD = 512
_THREADS_OF_A_UNIT = 256  # one wave on each SIMD of a compute unit
_REGISTER_GRANULE = 8

_MOST_EXTRA_SGPRS = 6  # for VCC, flat scratch and the XNACK mask
_ASSUMED_DYNAMIC_STACK = 16384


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
    """Return a symbol's name without its quotes."""
    return decode(spelled.strip(b"\"'"))


def read_functions(text: bytes) -> dict[str, Function]:
    """Return the functions of an assembly file by name. Raise FormatError if one does not state its resource usage."""
    values = {_name(name): value for name, value in _ASSIGNMENT.findall(text)}
    kernels = set(map(_name, _KERNEL_NAME.findall(text)))

    functions = {}
    for start in _FUNCTION_START.finditer(text):
        name = _name(start[1])
        if name in values:  # an alias
            aliasee = _name(values[name])
            functions[name] = Function(ResourceUsage(0, 0, 0, 0), (aliasee,), is_kernel=False)
            continue

        usage = _stated_usage(name, values)
        body = text[start.end() : text.find(b"\n.Lfunc_end", start.end())]
        mentions = set(map(_name, _REFERENCE.findall(body)))
        functions[name] = Function(usage, tuple(sorted(mentions)), is_kernel=name in kernels)
    return functions


def _stated_usage(function: str, values: dict[str, bytes]) -> ResourceUsage:
    """Return what a function needs without its callees, given the value of each symbol that the assembly sets."""
    counts = []
    for resource in _COUNTS:
        symbol = f"{function}.{decode(resource)}"
        count = values.get(symbol) or values.get(".L" + symbol)
        if count is None or not count.isdigit():
            raise FormatError(f"the assembly does not tell what {function} needs")
        counts.append(int(count))
    return ResourceUsage._make(counts)


def with_kernel_resources(text: bytes, kernels: dict[str, KernelResources]) -> bytes:
    """Return the assembly with new resources in the descriptors and the note of these kernels.

    Raise FormatError if a kernel is missing, or needs more registers than its workgroup size allows.
    """
    code, marker, note = text.rpartition(b"\t.amdgpu_metadata")
    editor = _ResourceEditor(code, kernels)
    code = _DESCRIPTOR.sub(editor.edit_descriptor, code)
    note = _NOTE_ENTRY.sub(editor.edit_note_entry, note)
    if editor.finished != kernels.keys():
        raise FormatError("the assembly does not describe all of its kernels")
    return code + marker + note


class _ResourceEditor:
    """Rewrites the two places that state a kernel's resources: first its descriptor, then its entry in the note."""

    def __init__(self, code: bytes, kernels: dict[str, KernelResources]) -> None:
        self._kernels = kernels
        self._shares_registers = b".amdhsa_accum_offset" in code
        self._has_version_5 = not _VERSION_BEFORE_5.search(code)
        self._extra_sgprs: dict[str, int] = {}  # for each edited descriptor, the SGPRs that only the note counts
        self.finished: set[str] = set()  # the kernels that have been edited in both places

    def edit_descriptor(self, descriptor: re.Match[bytes]) -> bytes:
        """Return the replacement for one `.amdhsa_kernel` block."""
        name = _name(descriptor[1])
        resources = self._kernels.get(name)
        if resources is None:
            return descriptor[0]

        extra = _EXTRA_SGPRS.search(descriptor[0])
        self._extra_sgprs[name] = int(extra[1]) if extra else _MOST_EXTRA_SGPRS

        needs = resources.needs
        values = {
            b"next_free_vgpr": b"%d" % max(_total_vgprs(needs, self._shares_registers), 1),
            b"next_free_sgpr": b"%d" % max(needs.sgprs, 1),
            b"accum_offset": b"%d" % align(max(needs.vgprs, 1), 4),
            b"private_segment_fixed_size": b"%d" % _stack(resources, self._has_version_5),
            b"uses_dynamic_stack": b"1" if resources.has_dynamic_stack else b"0",
        }
        return _with_values(descriptor[0], _DIRECTIVE, values)

    def edit_note_entry(self, entry: re.Match[bytes]) -> bytes:
        """Return the replacement for one kernel's entry in the note."""
        fields = {key: value for _, key, value in _NOTE_FIELD.findall(entry[0])}
        name = _name(fields.get(b"symbol", b"")).removesuffix(".kd")
        workgroup_size = fields.get(b"max_flat_workgroup_size", b"")
        if name not in self._extra_sgprs or not workgroup_size.isdigit():
            return entry[0]
        self.finished.add(name)

        resources = self._kernels[name]
        needs = resources.needs
        vgprs = _total_vgprs(needs, self._shares_registers)
        threads = int(workgroup_size)
        waves_per_simd = align(threads, _THREADS_OF_A_UNIT) // _THREADS_OF_A_UNIT
        if self._shares_registers and align(vgprs, _REGISTER_GRANULE) * waves_per_simd > _REGISTERS_OF_A_SIMD:
            raise FormatError(f"{name} and its callees need more registers than {threads} threads can have")

        values = {
            b"vgpr_count": b"%d" % vgprs,
            b"agpr_count": b"%d" % needs.agprs,
            b"sgpr_count": b"%d" % (needs.sgprs + self._extra_sgprs[name]),
            b"private_segment_fixed_size": b"%d" % _stack(resources, self._has_version_5),
            b"uses_dynamic_stack": b"true" if resources.has_dynamic_stack else b"false",
        }
        edited = _with_values(entry[0], _NOTE_FIELD, values)
        if self._has_version_5 and not resources.uses_services:
            edited = _SERVICE_ARGUMENT.sub(b"", edited)
        return edited


def _with_values(text: bytes, setting: re.Pattern[bytes], values: dict[bytes, bytes]) -> bytes:
    """Return the text with new values for some keys. Group 1 of `setting` is all before the value, and 2 the key."""

    def replace(line: re.Match[bytes]) -> bytes:
        key = line[2]
        return line[1] + values[key] if key in values else line[0]

    return setting.sub(replace, text)


def _total_vgprs(needs: ResourceUsage, shares_registers: bool) -> int:
    """Return the vector registers to allocate. On some GPUs the AGPRs follow the VGPRs in one register file."""
    return align(needs.vgprs, 4) + needs.agprs if shares_registers and needs.agprs else max(needs.vgprs, needs.agprs)


def _stack(demands: KernelResources, has_version_5: bool) -> int:
    """Return the fixed stack size.

    Before code object version 5, it includes the 16 KiB that LLVM assumes for a dynamic stack.
    """
    return demands.needs.stack + (_ASSUMED_DYNAMIC_STACK if demands.has_dynamic_stack and not has_version_5 else 0)
