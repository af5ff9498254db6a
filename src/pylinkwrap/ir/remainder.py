"""Replacing `frem` by an exact remainder.

rustc compiles `%` on floats to LLVM's instruction `frem`, which a CPU computes exactly by calling `fmod`. For NVIDIA
GPUs, and before LLVM 22 for AMD GPUs, LLVM computes `x - trunc(x / y) * y` instead. That result is wrong whenever the
quotient is rounded, so we replace each `frem` by a call of a function that divides the significands as integers.
"""

from __future__ import annotations

import os
import re

from pylinkwrap.formats.binary import decode, read_file
from pylinkwrap.ir.module import Module

# For each floating-point type: the number of bits, and how many of them store the fraction.
_FORMATS = {"half": (16, 10), "float": (32, 23), "double": (64, 52), "fp128": (128, 112)}
_OPERAND = rb'(?:"[^"]*"|<[^>]*>|[^,"<\n])+'
_FREM = re.compile(
    rb'(?m)^(?P<result> +%(?:"[^"]*"|\S+)) = frem (?:[a-z]+ )*?'
    rb"(?P<type>(?:<(?P<lanes>\d+) x )?(?P<element>half|float|double|fp128)>?) "
    rb"(?P<dividend>" + _OPERAND + rb"), (?P<divisor>" + _OPERAND + rb")"
)


def replace_frem(module: Module) -> Module:
    """Return the module with calls in place of its `frem` instructions, and with the functions that they call."""
    definitions: dict[str, str] = {}

    def as_call(instruction: re.Match[bytes]) -> bytes:
        element = instruction["element"].decode()
        function = f"__pylinkwrap_frem_{element}"
        if function not in definitions:
            definitions[function] = _scalar_function(function, element, module)
        if instruction["lanes"]:
            lanes = int(instruction["lanes"])
            scalar_function = function
            function = f"{scalar_function}_x{lanes}"
            definitions[function] = _vector_function(function, scalar_function, element, lanes)
        call = rb"\g<result> = call \g<type> @%s(\g<type> \g<dividend>, \g<type> \g<divisor>)" % function.encode()
        return instruction.expand(call)

    replacements = []
    for function in module.globals:
        if function.is_function and b" = frem " in function.rest:
            replacements.append((function, _FREM.sub(as_call, function.text)))
    if not definitions:
        return module
    return Module(module.with_replaced(replacements).text + "\n".join(definitions.values()).encode())


def _scalar_function(name: str, element: str, module: Module) -> str:
    """Return the definition for one floating-point type, with the declaration that it needs and the module lacks."""
    width, fraction_bits = _FORMATS[element]
    exponent_bits = width - 1 - fraction_bits
    infinity = ((1 << exponent_bits) - 1) << fraction_bits
    template = decode(read_file(os.path.join(os.path.dirname(__file__), "remainder.ll")))
    definition = template.format(
        name=name,
        float=element,
        int=f"i{width}",
        fraction_bits=fraction_bits,
        exponent_bits=exponent_bits,
        all_but_sign=(1 << (width - 1)) - 1,
        infinity=infinity,
        nan=infinity | (1 << (fraction_bits - 1)),
    )

    if f"llvm.ctlz.i{width}" not in module.by_name:
        definition += f"declare i{width} @llvm.ctlz.i{width}(i{width}, i1)\n"
    return definition


def _vector_function(name: str, scalar_function: str, element: str, lanes: int) -> str:
    """Return the definition of a function that calls the scalar function for each lane of two vectors."""
    vector = f"<{lanes} x {element}>"
    lines = [f"define internal {vector} @{name}({vector} %x, {vector} %y) nounwind memory(none) {{"]
    result = "poison"
    for lane in range(lanes):
        lines.append(f"  %x{lane} = extractelement {vector} %x, i32 {lane}")
        lines.append(f"  %y{lane} = extractelement {vector} %y, i32 {lane}")
        lines.append(f"  %lane{lane} = call {element} @{scalar_function}({element} %x{lane}, {element} %y{lane})")
        lines.append(f"  %result{lane} = insertelement {vector} {result}, {element} %lane{lane}, i32 {lane}")
        result = f"%result{lane}"
    lines += [f"  ret {vector} {result}", "}", ""]
    return "\n".join(lines)
