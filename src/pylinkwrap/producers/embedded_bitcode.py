"""rustc's objects for a GPU have their bitcode in `.llvmbc`, and rustc links that. So do we.

Machine code cannot lose what a panic would format, and its kernels cannot know what their callees need of the GPU.
"""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.formats.bitcode_tables import llvm_version
from pylinkwrap.formats.object_file import Embedded
from pylinkwrap.model.code import DeviceCode

_SECTION = ".llvmbc"


def as_bitcode(code: DeviceCode, context: Context) -> DeviceCode:
    """Unless our linker is too old to read it."""
    if code.is_bitcode or not code.target.traits.is_gpu:
        return code
    sections = code.ask(lambda reader: reader.embedded(_SECTION) if reader.is_relocatable else [], list[Embedded]())
    if len(sections) != 1:
        return code
    ((offset, content),) = sections
    inner = code._replace(content=code.content.part(offset or 0, content))
    version = inner.ask(lambda _: llvm_version(content), 0) if inner.is_bitcode else 0
    return inner if 0 < version <= context.toolchain.llvm and _defines_as_much(inner, code) else code


def _defines_as_much(bitcode: DeviceCode, machine_code: DeviceCode) -> bool:
    """After a partial link it may not."""
    functions = {symbol.name for symbol in machine_code.symbols() if symbol.defined and symbol.function}
    return functions <= {symbol.name for symbol in bitcode.symbols() if symbol.defined}
