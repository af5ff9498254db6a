"""Taking kernels out of device code. The results are remembered, since clang has to print bitcode for them."""

from __future__ import annotations

from pylinkwrap.device_link.editing import as_text, with_text_changed
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import Extent, decode, pattern
from pylinkwrap.formats.elf_edit import clear_relocations
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.ir import editing as ir_text
from pylinkwrap.jobs.cache import SCANS
from pylinkwrap.model.code import DeviceCode
from pylinkwrap.model.image import ELF, PTX, form_of
from pylinkwrap.model.link import Link
from pylinkwrap.system.digests import make_key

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
    key = _key("kernels in use", code, kernels, link)
    if not link.runner.uses_cache or (used := link.cache.recall(key, SCANS)) is None:
        text = as_text(code, link)
        used = sorted(kernels & ir_text.names_in_use(text))
        if link.runner.uses_cache:
            link.cache.remember(key, used, SCANS)
    return set(used)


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
    key, runner = _key("without kernels", code, kernels, link), link.runner
    path = runner.workspace.path(f"without-{key[:16]}.bc")
    if runner.uses_cache and link.cache.fetch(key, path) is not None:
        return code._replace(content=Extent.of_file(path))
    changed = with_text_changed(code, lambda text: ir_text.without_kernels(text, kernels), link)
    if runner.uses_cache and changed.content is not code.content:
        link.cache.store(key, changed.content, "")
    return changed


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


def _key(purpose: str, code: DeviceCode, kernels: set[str], link: Link) -> str:
    digest = link.runner.keys.digest(code.content)
    return make_key(purpose, [(str(code.target), digest), *(("kernel", name) for name in sorted(kernels))])
