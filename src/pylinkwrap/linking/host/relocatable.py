"""Making a `-r` output self-contained, so that any linker can link it again. Format version 1.

Its images are in `.llvm.offloading.relocatable` and already registered by its own constructor. Its entries
move to a section of their own, NAME_DIGEST, so that no other registration claims them.
"""

from __future__ import annotations

import os

from pylinkwrap.linking.checks.copies import replaceable_definition
from pylinkwrap.linking.checks.duplicates import private_handles
from pylinkwrap.host.arguments.line import RELOCATABLE
from pylinkwrap.context import Context
from pylinkwrap.errors import ToolFailed, Undefined
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.binary import Extent, encode, read_file
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.formats.object_file import OFFLOAD_SECTION
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.registration import Registration
from pylinkwrap.model.selection import Selection
from pylinkwrap.linking.register.data import RENAMING, plan_symbol
from pylinkwrap.runtimes.table import entry_section
from pylinkwrap.system.digests import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Linked = TypeVar("Linked")

_FLAGS_IN_HEADER = 8


def unless_left_open(
    link_images: Callable[[], Linked],
    plans: list[Plan],
    selection: Selection,
    linker: RealLinker,
    context: Context,
) -> Linked | None:
    """In a plain linker's place, a part may refer to other parts, and its weak definitions may yield to theirs.

    Such a part keeps its device code embedded for the final link, and the result is None.
    """
    if linker.invocation.is_wrapper or linker.line.output_kind != RELOCATABLE:
        return link_images()
    output = linker.line.output or linker.line.default_output
    if name := "" if context.options.ask_for_device_work else replaceable_definition(plans, selection.taken):
        reason = f"another object may define {describe(name)} too, so its device code"
    else:
        try:
            return link_images()
        except Undefined:
            reason = "its device code has undefined symbols, and"
    context.diagnostics.warn(f"{output}: {reason} stays embedded for the final link")
    return None


def seal_relocatable(registration: Registration, linked: str, inputs: Inputs, context: Context) -> None:
    """Make a `-r` output self-contained. `linked` is the file that the linker wrote."""
    if inputs.line.output_kind != RELOCATABLE or not registration.kinds:
        return
    if os.path.exists(inputs.output) and not os.path.isfile(inputs.output):
        return  # editing would replace /dev/null by a file
    output, layout = os.path.join(".", inputs.output), registration.intake.layout
    suffix = "_" + digest(Extent.of_file(linked) if os.path.isfile(linked) else Extent.of_bytes(b""))[:16]
    sections = sorted({entry_section(kind, layout) for kind in registration.kinds})
    argv = [context.toolchain.tool("objcopy"), f"--remove-section={OFFLOAD_SECTION}"]
    argv += [f"--localize-symbol={plan_symbol(kind)}" for kind in (*registration.kinds, RENAMING)]
    if handles := private_handles(registration.entries):
        listed = context.runner.write("private-handles.txt", [Extent.of_bytes(encode("\n".join(handles) + "\n"))])
        argv.append(f"--localize-symbols={listed}")
    for name in sections:
        argv.append(f"--rename-section={name}={name}{suffix}")
        argv += [f"--redefine-sym=__{end}_{name}=__{end}_{name}{suffix}" for end in ("start", "stop")]

    def edit(path: str) -> None:
        finished = context.runner.run_for_output([*argv, path], capture=True)
        if finished.status:
            message = f"{inputs.output}: llvm-objcopy {finished.ending}\n{finished.stderr}"
            raise ToolFailed(message.rstrip(), finished.exit_status)
        context.runner.examine_output(lambda: _retain(path, {name + suffix for name in sections}), None)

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
