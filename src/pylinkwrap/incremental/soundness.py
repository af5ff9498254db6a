"""Checks that an image from partitions has what a full link would have made. If not, the link becomes a full one."""

from __future__ import annotations

from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.amdgpu_metadata import why_notes_clash
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.incremental.division import Division
from pylinkwrap.incremental.parts import CannotDivide
from pylinkwrap.ir.graph import IS_VISIBLE, KERNEL, VARIABLE
from pylinkwrap.symbols.mangling import describe

_CONSTRUCTOR_SECTIONS = (b".init_array", b".fini_array")
# LLVM removes this one where nothing uses it, in a full link too. If another part does, the parts do not link.
_IF_USED = "__llvm_rpc_client"


def check_image(image: ByteRange, objects: list[ByteRange], division: Division) -> None:
    """Raise CannotDivide if an AMDGPU image differs from a full link's. `objects` are those of the partitions."""
    file = elf.ElfFile(image.view())
    _refuse(_copied_or_lost(file, division) or why_notes_clash(file) or _misordered(file, objects, division))


def check_variables(image: ByteRange, division: Division) -> None:
    """Raise CannotDivide if the image lacks a kernel or a variable, or has one twice."""
    _refuse(_copied_or_lost(elf.ElfFile(image.view()), division))


def _refuse(fault: str | None) -> None:
    """Raise CannotDivide if there is a fault."""
    if fault:
        raise CannotDivide(f"the image of its partitions is wrong: {fault}")


def _copied_or_lost(image: elf.ElfFile, division: Division) -> str | None:
    """Describe a kernel or a variable that the image has twice or not at all, or return None if there is none."""
    addresses: dict[str, set[tuple[int, int]]] = {}
    for symbol in image.symbol_table(elf_sections.SHT_SYMTAB):
        if symbol.section:
            addresses.setdefault(symbol.name, set()).add((symbol.section, symbol.value))

    for partition in division.partitions:
        for name in partition.defined:
            definition = division.program.winning(name)
            if definition.kind not in (KERNEL, VARIABLE):
                continue
            name_in_image = division.restored.get(name, name)
            copies = len(addresses.get(name_in_image, ()))
            if copies > 1 and copies > 1 + _private_duplicates(name, division):
                return f"it has {describe(name)} more than once"
            if copies == 0 and definition.flags & IS_VISIBLE and name != _IF_USED:
                return f"it lacks {describe(name)}"
    return None


def _private_duplicates(name: str, division: Division) -> int:
    """Count the private variables that have the name of a global one.

    Each is in one partition, and rightly in the image.
    """
    program = division.program
    graphs = enumerate(program.graphs)
    return sum(name in graph.definitions and not program.is_global(file, name) for file, graph in graphs)


def _misordered(image: elf.ElfFile, objects: list[ByteRange], division: Division) -> str | None:
    """Describe the fault if the constructors may not run in link order, or return None if they do.

    LTO orders constructors by their files, so all must be in one partition that has its files in link order.
    """
    if not any(map(image.mentions, _CONSTRUCTOR_SECTIONS)):
        return None
    readers = (elf.ElfFile(content.view()) for content in objects)
    holders = [
        partition
        for partition, reader in zip(division.partitions, readers, strict=True)
        if any(map(reader.mentions, _CONSTRUCTOR_SECTIONS))
    ]
    is_in_order = len(holders) == 1 and holders[0].files == sorted(holders[0].files)
    return None if is_in_order else "its constructors are not in link order"
