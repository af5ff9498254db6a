"""Making a `-r` output self-contained, so that any linker can link it again. Format version 1.

Its images are in `.llvm.offloading.relocatable` and already registered by its own constructor. Its entries
move to a section of their own, NAME_DIGEST, so that no other registration claims them.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import ToolFailed, Undefined
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.binary import Extent, read_file
from pylinkwrap.formats.mangling import describe
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.kernels.copies import replaceable_definition
from pylinkwrap.kernels.share import Share
from pylinkwrap.linkers.real import RealLinker
from pylinkwrap.model.plan import Plan
from pylinkwrap.registration.build import Registration
from pylinkwrap.registration.data import RENAMING, plan_symbol
from pylinkwrap.runtimes.table import entry_section
from pylinkwrap.system.digests import digest

_FLAGS_IN_HEADER = 8


def is_left_open(plans: list[Plan], share: Share, inputs: Inputs, linker: RealLinker, context: Context) -> bool:
    """In a plain linker's place, a part's weak definitions must be able to yield to those of other parts."""
    if linker.invocation.is_wrapper or inputs.line.output_kind != RELOCATABLE or context.options.ask_for_device_work:
        return False
    if name := replaceable_definition(plans, share.selection.taken):
        context.diagnostics.warn(
            f"{inputs.output}: another object may define {describe(name)} too, so its device code stays embedded"
            " for the final link"
        )
    return bool(name)


def leave_for_the_final_link(failure: Undefined, inputs: Inputs, linker: RealLinker, context: Context) -> None:
    """In a plain linker's place we must accept what it accepts: a part may refer to other parts."""
    if linker.invocation.is_wrapper or inputs.line.output_kind != RELOCATABLE:
        raise failure
    context.diagnostics.warn(
        f"{inputs.output}: its device code has undefined symbols, and stays embedded for the final link"
    )


def seal_relocatable(registration: Registration, inputs: Inputs, context: Context) -> None:
    if inputs.line.output_kind != RELOCATABLE or not registration.kinds:
        return
    if os.path.exists(inputs.output) and not os.path.isfile(inputs.output):
        return  # editing would replace /dev/null by a file
    output, layout = os.path.join(".", inputs.output), registration.share.selection.layout
    suffix = "_" + digest(Extent.of_file(output) if os.path.isfile(output) else Extent.of_bytes(b""))[:16]
    sections = sorted({entry_section(kind, layout) for kind in registration.kinds})
    argv = [context.toolchain.tool("objcopy"), f"--remove-section={OFFLOAD_SECTION}"]
    argv += [f"--localize-symbol={plan_symbol(kind)}" for kind in (*registration.kinds, RENAMING)]
    for name in sections:
        argv.append(f"--rename-section={name}={name}{suffix}")
        argv += [f"--redefine-sym=__{end}_{name}=__{end}_{name}{suffix}" for end in ("start", "stop")]

    def edit(path: str) -> None:
        finished = context.runner.run_for_output([*argv, path], capture=True)
        if finished and finished.status:
            message = f"{inputs.output}: llvm-objcopy {finished.ending}\n{finished.stderr}"
            raise ToolFailed(message.rstrip(), finished.exit_status)
        if finished:
            _retain(path, {name + suffix for name in sections})

    context.runner.edit_output(output, edit)


def _retain(path: str, names: set[str]) -> None:
    """The next link may collect garbage without us. objcopy cannot set this flag."""
    file = elf.ElfFile(read_file(path))
    table, sections = file.table_offset, [section for section in file.sections if section.name in names]
    del file  # Windows would not let us write to a mapped file
    with open(path, "r+b") as stream:
        for section in sections:
            stream.seek(table + section.number * elf_sections.SECTION.size + _FLAGS_IN_HEADER)
            stream.write((section.flags | elf.SHF_GNU_RETAIN).to_bytes(8, "little"))
