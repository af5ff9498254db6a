"""Changes what a device object defines and refers to, and converts between bitcode and IR text.

A small cached relink imports this module. So each function that needs `ir`, which is slow to import, imports it.
"""

from __future__ import annotations

from pylinkwrap.errors import LaunchError, UnsupportedIR
from pylinkwrap.formats import elf_edit
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.formats.bitcode_tables import for_full_lto, llvm_version
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.jobs.job import Argument, Extracted, Job, Output
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import BITCODE, ELF, form_of
from pylinkwrap.model.link import Link
from pylinkwrap.model.target import Target
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.system.digests import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.ir.module import Module

_LAST_ANCIENT_LLVM = 7  # NVIDIA's libdevice comes from LLVM 3.8 or 7
_TO_BITCODE = "-c"
_TO_TEXT = "-S"


def can_edit(code: DeviceObject) -> bool:
    """Tell whether we can rename the symbols of this code and turn its definitions into references."""
    form = form_of(code.content)
    return form == BITCODE or (form == ELF and code.target.traits.links_with_lld)


def edited(code: DeviceObject, renamed: dict[str, str], preempted: set[str], link: Link) -> DeviceObject:
    """Return the code with its undefined symbols renamed, and with references in the place of preempted definitions."""
    if renamed:
        undefined = {symbol.name for symbol in code.symbols() if not symbol.defined}
        renamed = {old: new for old, new in renamed.items() if old in undefined}
    if not renamed and not preempted:
        return code

    if preempted and not can_edit(code):
        if code.library and form_of(code.content) == ELF:
            return _with_content(code, elf_edit.with_weak(ElfFile(code.content.view()), preempted))
        raise LaunchError(
            f"{code.label}: its definition of {describe(min(preempted))} would be used for {code.target},"
            " and another object's on the host; keep only one"
        )
    if not code.is_bitcode:
        return _with_content(code, elf_edit.with_references(ElfFile(code.content.view()), renamed, preempted))

    from pylinkwrap.ir.editing import declare, rename

    return with_module_edited(code, lambda module: rename(declare(module, preempted), renamed), link)


def with_exported(code: DeviceObject, names: set[str], link: Link) -> DeviceObject:
    """Return the code with these local or hidden definitions made visible to a runtime."""
    if not names:
        return code
    if not code.is_bitcode:
        return _with_content(code, elf_edit.with_exported(ElfFile(code.content.view()), names))

    from pylinkwrap.ir.editing import export

    return with_module_edited(code, lambda module: export(module, names), link)


def as_one_module(code: DeviceObject) -> DeviceObject:
    """Turn bitcode for ThinLTO into bitcode for full LTO. ld.lld crashes if another module then imports from it."""
    whole = for_full_lto(code.content.view()) if code.is_bitcode else None
    return _with_content(code, whole) if whole else code


def modernised(code: DeviceObject, link: Link) -> DeviceObject:
    """Give old bitcode today's triple and data layout. LTO would otherwise impose the old layout on all modules."""
    if form_of(code.content) != BITCODE or llvm_version(code.content.view()) > _LAST_ANCIENT_LLVM:
        return code
    source = Extracted(f"old-{digest(code.content)[:16]}.bc", code.content, code.label)
    return _with_content(code, _convert(code.target, source, _TO_BITCODE, source.name + ".new.bc", link))


def assembled(code: DeviceObject, link: Link) -> DeviceObject:
    """Turn LLVM IR text into bitcode."""
    source = Extracted(f"text-{digest(code.content)[:16]}.ll", code.content, code.label)
    return _with_content(code, _convert(code.target, source, _TO_BITCODE, source.name + ".bc", link))


def printed_text(bitcode: ByteRange, label: str, target: Target, link: Link) -> bytes:
    """Have clang print bitcode as IR text."""
    source = Extracted(f"read-{digest(bitcode)[:16]}.bc", bitcode, label)
    return _convert(target, source, _TO_TEXT, source.name + ".ll", link)


def read_module(code: DeviceObject, link: Link) -> Module:
    """Have clang print the bitcode, and parse that text. Raise UnsupportedIR if we do not understand it."""
    from pylinkwrap.ir.module import Module

    try:
        return Module(printed_text(code.content, code.label, code.target, link))
    except UnsupportedIR as error:
        raise UnsupportedIR(f"{code.label}: {error.message}") from error


def with_module_edited(code: DeviceObject, edit: Callable[[Module], Module], link: Link) -> DeviceObject:
    """Return the bitcode after an edit of its module. Raise UnsupportedIR if the edit is refused."""
    module = read_module(code, link)
    try:
        changed = edit(module)
    except UnsupportedIR as error:
        raise UnsupportedIR(f"{code.label}: cannot edit its code for {code.target}: {error.message}") from error
    if changed is module:
        return code

    name = f"edited-{digest(code.content)[:16]}"
    source = Extracted(f"{name}.ll", ByteRange.of_bytes(changed.text), code.label)
    return _with_content(code, _convert(code.target, source, _TO_BITCODE, f"{name}.bc", link))


def _with_content(code: DeviceObject, content: bytes) -> DeviceObject:
    """Return a copy of the device object that has these bytes."""
    return code._replace(content=ByteRange.of_bytes(content))


def _convert(target: Target, source: Extracted, action: str, output: str, link: Link) -> bytes:
    """Run clang on a form of the code, without optimising it.

    The result is read into memory, since a conversion of the same code for another target overwrites the file.
    """
    arguments: list[Argument] = ["--no-default-config", f"--target={target.triple}", "-nogpulib", "-w"]
    if target.processor and target.traits.processor_option:
        arguments.append(target.traits.processor_option + target.processor)
    arguments += [action, "-emit-llvm", "-Xclang", "-disable-llvm-passes", source, "-o", Output()]

    job = Job(link.toolchain.program("clang"), arguments, output, f"converting the bitcode of {source.label}")
    return bytes(link.runner.perform(job).content.view())
