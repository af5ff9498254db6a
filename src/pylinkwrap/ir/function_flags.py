"""What a function does that matters when it is compiled apart from its kernel."""

from __future__ import annotations

import re

from pylinkwrap.ir.graph import (
    CALLS_POINTER,
    GROWS_STACK,
    MUST_BE_COPIED,
    NEEDS_ITS_KERNEL,
    NEVER_INLINED,
    USES_SERVICES,
)
from pylinkwrap.ir.module import Global, Module
from pylinkwrap.ir.names import IDENTIFIER

# `%VALUE(` calls a computed pointer, and `)(` calls a constant expression.
_CALL_OF_A_VALUE = re.compile(rb"call [^@\n]*%" + IDENTIFIER + rb"\(")
_CALL_OF_AN_EXPRESSION = b")("
_ALLOCA_OF_COMPUTED_SIZE = re.compile(rb"= alloca [^\n]*, i\d+ %")
_ASKS_ITS_KERNEL = re.compile(rb"@llvm\.(?:amdgcn\.(?:groupstaticsize|lds\.kernel\.id)|(?:return|frame)address)")
_HIDDEN_ARGUMENTS = re.compile(rb"(%[-\w$.]+) = [^\n%]*@llvm\.amdgcn\.implicitarg\.ptr\(")
_FIELD_ADDRESS = re.compile(rb" +(%\S+) = getelementptr [a-z ]*i8, ptr addrspace\(4\) %\S+, i\d+ (\S+?)(?:, !.*)?")
_FIRST_SERVICE = 72  # the offset of that hidden argument, from code object version 5 on


def flags_of_function(module: Module, function: Global) -> int:
    """Return the flags of `graph.py` that follow from a function's own attributes and instructions."""
    body = function.body
    flags = 0
    if b" noinline " in module.attributes_of(function):
        flags |= NEVER_INLINED
    if b"...)" in function.head:
        flags |= MUST_BE_COPIED
    if _CALL_OF_AN_EXPRESSION in body or _CALL_OF_A_VALUE.search(body):
        flags |= CALLS_POINTER
    if _grows_stack(body):
        flags |= GROWS_STACK
    if _ASKS_ITS_KERNEL.search(body):
        flags |= NEEDS_ITS_KERNEL
    if _may_use_services(body):
        flags |= USES_SERVICES
    return flags


def _grows_stack(body: bytes) -> bool:
    """Tell whether the function allocates stack space of a computed size, or after its entry block."""
    after_the_entry = body.partition(b"\n\n")[2]
    return b"= alloca " in after_the_entry or bool(_ALLOCA_OF_COMPUTED_SIZE.search(body))


def _may_use_services(body: bytes) -> bool:
    """Tell whether the function does anything with the hidden arguments other than load the sizes of the launch."""
    if b"implicitarg" not in body:
        return False
    for pointer in _HIDDEN_ARGUMENTS.findall(body):
        for line in _lines_that_use(pointer, body):
            if not _only_loads_a_size(line, body):
                return True
    return False


def _only_loads_a_size(line: bytes, body: bytes) -> bool:
    """Tell whether an instruction that uses the pointer to the hidden arguments leads only to loads of sizes."""
    field = _FIELD_ADDRESS.fullmatch(line)
    if field is None:
        return b" = load " in line

    address, offset = field.groups()
    choice = re.search(rb"\n +" + re.escape(offset) + rb" = select i1 \S+, i\d+ (\d+), i\d+ (\d+)", body)
    offsets = choice.groups() if choice else (offset,)
    if not all(number.isdigit() and int(number) < _FIRST_SERVICE for number in offsets):
        return False
    return all(b" = load " in use for use in _lines_that_use(address, body))


def _lines_that_use(value: bytes, body: bytes) -> list[bytes]:
    """Return the instructions that have the value as an operand."""
    lines = []
    for use in re.finditer(re.escape(value) + rb"(?![-\w$.]| = )", body):
        line_start = body.rfind(b"\n", 0, use.start()) + 1
        line_end = body.find(b"\n", use.start())
        line = body[line_start:line_end]
        if not line.lstrip().startswith(b"#dbg_"):
            lines.append(line)
    return lines
