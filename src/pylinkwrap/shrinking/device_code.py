"""Taking kernels out of device code. The results are remembered, since clang has to print bitcode for them."""

from __future__ import annotations

from pylinkwrap.device_link.editing import as_text, with_text_changed
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import Extent, decode, pattern
from pylinkwrap.formats.elf_edit import clear_relocations
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.ir import editing as ir_text
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import ELF, PTX, form_of
from pylinkwrap.model.link import Link

_DESCRIBING = (".eh_frame", ".nv.constant0")


def can_drop_from(code: DeviceCode) -> bool:
    """An AMDGPU object lists its kernels in one note. Another module's code is the same for all that take it in."""
    traits = code.target.traits
    is_linkers_job = form_of(code.content) in (ELF, PTX) and not (traits.is_gpu and traits.links_with_lld)
    return not code.library and not code.plain and (code.is_bitcode or is_linkers_job)


def kernels_in_use(code: DeviceCode, kernels: set[str], link: Link) -> set[str]:
    """Those of them that it launches, pins, or takes the address of."""
    if form_of(code.content) == PTX:
        text = pattern(rb"//[^\n]*|\.entry\s+[\w$]+").sub(b"", code.content.view())
        return kernels.intersection(map(decode, pattern(rb"[\w$]+").findall(text)))
    if not code.is_bitcode:
        return kernels & code.ask(
            lambda _: _relocated_names(elf.ElfFile(code.content.view()), is_gpu=code.target.traits.is_gpu), set[str]()
        )

    def read() -> list[str]:
        return sorted(kernels & ir_text.names_in_use(as_text(code, link)))

    return set(link.runner.memo("kernels in use", _inputs(code, kernels), [link.toolchain.program("clang")], read))


def _relocated_names(file: elf.ElfFile, *, is_gpu: bool) -> set[str]:
    loaded = (each for each in file.sections if each.flags & elf.SHF_ALLOC and not each.name.startswith(_DESCRIBING))
    symbols, names = file.symbol_table(), set[str]()
    for section in (section for section in loaded if not is_entry_section(section.name)):
        used = [index for _, _, index, _ in file.relocations(section)]
        targets = (symbols[index] for index in used if index < len(symbols))
        # A cubin's kernel has a section to itself, and names itself for the addresses that its calls return to.
        names.update(each.name for each in targets if section.name != f".text.{each.name}" or not is_gpu)
    return names


def without_kernels(code: DeviceCode, kernels: set[str], link: Link) -> DeviceCode:
    """Of code that has no use for them. Machine code is left to its linker."""
    if not code.is_bitcode:
        return code if code.target.traits.is_gpu else _without_their_entries(code, kernels)

    def edit() -> Extent:
        return with_text_changed(code, lambda text: ir_text.without_kernels(text, kernels), link).content

    slot = link.runner.slot("without kernels", _inputs(code, kernels), [link.toolchain.program("clang")])
    path = link.runner.workspace.path(f"without-{slot.key[:16]}.bc")
    return code._replace(content=slot.file_or(edit, path))


def _without_their_entries(code: DeviceCode, kernels: set[str]) -> DeviceCode:
    """A CPU's object has entries too, which nothing reads, and which would keep the kernels."""
    file, content = elf.ElfFile(code.content.view()), memoryview(bytearray(code.content.view()))
    symbols, tables = file.symbol_table(), (each for each in file.sections if is_entry_section(each.name))
    uses = ((table, offset, index) for table in tables for offset, _, index, _ in file.relocations(table))
    spans = [
        (table, range(at, at + 1))
        for table, at, index in uses
        if index < len(symbols) and symbols[index].name in kernels
    ]
    clear_relocations(content, file, spans)
    return code._replace(content=Extent.of_bytes(bytes(content)))


def _inputs(code: DeviceCode, kernels: set[str]) -> tuple[str, Extent, list[str]]:
    return str(code.target), code.content, sorted(kernels)
