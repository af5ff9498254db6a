"""Removes kernels from device code. The results for bitcode are cached, because clang has to print it as text first."""

from __future__ import annotations

import re

from pylinkwrap.device_link.editing import read_module, with_module_edited
from pylinkwrap.errors import UnsupportedIR
from pylinkwrap.formats import elf, elf_sections
from pylinkwrap.formats.binary import ByteRange, decode
from pylinkwrap.formats.elf_edit import clear_relocations
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.ir.editing import names_in_use, remove_kernels
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import ELF, PTX, form_of
from pylinkwrap.model.link import Link

# These sections describe a kernel without using it.
_DESCRIBING_SECTIONS = (".eh_frame", ".nv.constant0")
_PTX_COMMENT_OR_KERNEL_HEAD = re.compile(rb"//[^\n]*|\.entry\s+[\w$]+")
_PTX_WORD = re.compile(rb"[\w$]+")


def can_drop_from(code: DeviceObject) -> bool:
    """Tell whether we, or the device linker, can remove kernels from this code."""
    if code.library or code.is_plain:  # a library's code has to be the same for all modules that import it
        return False
    if code.is_bitcode:
        return True
    traits = code.target.traits
    is_for_amdgpu = traits.is_gpu and traits.links_with_lld  # such an object lists all its kernels in one note
    return form_of(code.content) in (ELF, PTX) and not is_for_amdgpu


def names_used_by_device_code(code: DeviceObject, names: set[str], link: Link) -> set[str]:
    """Return those of the names that the code uses. To launch a kernel, or to list it in `llvm.used`, is to use it."""
    if form_of(code.content) == PTX:
        text = _PTX_COMMENT_OR_KERNEL_HEAD.sub(b"", code.content.view())
        return names.intersection(map(decode, _PTX_WORD.findall(text)))
    if not code.is_bitcode:
        return names & code.query(lambda _: _relocated_names(code), set[str]())

    def read() -> list[str]:
        try:
            return sorted(names & names_in_use(read_module(code, link)))
        except UnsupportedIR:
            return sorted(names)  # code that we cannot read may use any of them

    inputs = str(code.target), code.content, sorted(names)
    return set(link.runner.memo("kernels in use", inputs, [link.toolchain.program("clang")], read))


def _relocated_names(code: DeviceObject) -> set[str]:
    """Return the symbols that the code and the data of an ELF object refer to."""
    file = elf.ElfFile(code.content.view())
    symbols = file.symbol_table()

    names = set()
    for section in file.sections:
        is_loaded = section.flags & elf_sections.SHF_ALLOC
        if not is_loaded or section.name.startswith(_DESCRIBING_SECTIONS) or is_entry_section(section.name):
            continue
        indexes = [index for _, _, index, _ in file.relocations(section)]
        used = {symbols[index].name for index in indexes if index < len(symbols)}
        if code.target.traits.is_gpu and section.name.startswith(".text."):
            # A cubin's kernel has a section to itself, and names itself for the addresses that its calls return to.
            used.discard(section.name.removeprefix(".text."))
        names |= used
    return names


def without_kernels(code: DeviceObject, kernels: set[str], link: Link) -> DeviceObject:
    """Return the code without these kernels, which it must not use. Machine code is left to its linker."""
    if not code.is_bitcode:
        return code if code.target.traits.is_gpu else _without_their_entries(code, kernels)

    def edit() -> ByteRange:
        return with_module_edited(code, lambda module: remove_kernels(module, kernels), link).content

    inputs = str(code.target), code.content, sorted(kernels)
    slot = link.runner.slot("without kernels", inputs, [link.toolchain.program("clang")])
    path = link.runner.workspace.path(f"without-{slot.key[:16]}.bc")
    return code._replace(content=slot.file_or(edit, path))


def _without_their_entries(code: DeviceObject, kernels: set[str]) -> DeviceObject:
    """Unlink the kernels from the entries of a CPU's object. Nothing reads those, but they would keep the kernels."""
    file = elf.ElfFile(code.content.view())
    symbols = file.symbol_table()
    spans = []
    for section in file.sections:
        if not is_entry_section(section.name):
            continue
        for offset, _, index, _ in file.relocations(section):
            if index < len(symbols) and symbols[index].name in kernels:
                spans.append((section, range(offset, offset + 1)))

    content = memoryview(bytearray(code.content.view()))
    clear_relocations(content, file, spans)
    return code._replace(content=ByteRange.of_bytes(bytes(content)))
