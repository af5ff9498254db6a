"""Checks the functions that an image of clang's kernels borrows from nvcc's objects.

Such a function is copied into our image, while nvcc's own image keeps the original.
"""

from __future__ import annotations

from pylinkwrap.errors import LaunchError
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.fatbin import is_more_specific
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.target import Target
from pylinkwrap.symbols.mangling import describe


def refuse_split_variables(code: list[DeviceObject], copied: list[DeviceObject]) -> None:
    """Raise LaunchError if our code reaches a mutable variable of the `copied` cubins, which would then exist twice."""
    pending = []
    for device_object in code:
        if device_object not in copied:
            pending += [symbol.name for symbol in device_object.symbols() if not symbol.defined]

    uses: dict[str, set[str]] = {}
    mutable: dict[str, DeviceObject] = {}
    for device_object in copied:
        uses.update(_references(device_object))
        mutable.update(dict.fromkeys(device_object.mutable_variables(), device_object))

    seen = set(pending)
    while pending:
        name = pending.pop()
        if name in mutable:
            raise LaunchError(
                f"{mutable[name].label}: a kernel from clang reaches its variable {describe(name)}, and would get a"
                " copy that nvcc's kernels and the host do not see. Compile both files with the same compiler"
            )
        used = uses.get(name, set())
        pending += used - seen
        seen |= used


def refuse_specific_code(copied: list[DeviceObject], target: Target) -> None:
    """Fail if an image would get code for an `a` or `f` architecture that its own name does not show."""
    for code in copied:
        if is_more_specific(code.target.processor, target.processor):
            raise LaunchError(
                f"{code.label}: a kernel from clang for {target.processor} calls its code, which is only for"
                f" {code.target.processor}. Compile both files for the same architecture"
            )


def _references(cubin: DeviceObject) -> dict[str, set[str]]:
    """Map each function of a cubin to the symbols that it refers to. Each function has a section of its own."""
    file = elf.ElfFile(cubin.content.view())
    symbols = file.symbol_table(elf_sections.SHT_SYMTAB)
    references: dict[str, set[str]] = {}
    for section in file.sections:
        names = references.setdefault(section.name.removeprefix(".text."), set())
        names.update(symbols[index].name for _, _, index, _ in file.relocations(section) if index < len(symbols))
    return references
