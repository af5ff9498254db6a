"""Looks for evidence that an object from `nvcc -dlink` is out of date, without running nvlink.

This can never prove that the object is current: it misses an edit of code with -dlto, of code for sm_100 and later, or
of a constant that ptxas has moved out of the code. So it is used only when the device link cannot be run again.
"""

from __future__ import annotations

from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf, elf_sections, elf_symbols, fatbin, identify
from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, code_of
from pylinkwrap.record import Record

_INSTRUCTION_SIZE = 16
_INITIALISED_DATA = (".nv.global.init", ".nv.constant3")
_FIRST_REWRITTEN = 100  # from this architecture on, nvlink makes the machine code anew


def has_other_code(link: EarlierLink) -> bool:
    """Tell whether a function or an initial value in the link's image surely differs from today's objects."""
    try:
        return _has_changed_definition(link)
    except InputError:
        return False


def _has_changed_definition(link: EarlierLink) -> bool:
    """Tell whether an earlier link's image has a definition that matches none in the objects as they are now.

    Only the first architecture with cubins is compared. Without one, or with LTO IR, the answer is no.
    """
    entries = link.relocatable_entries()
    compiled = {entry.arch for entry in entries if entry.kind == fatbin.CUBIN}
    archs = [arch for arch in link.archs() if arch in compiled]
    if not archs or any(entry.kind == fatbin.LTO_IR for entry in entries):
        return False

    with_functions = int(archs[0].removeprefix("sm_").rstrip("af")) < _FIRST_REWRITTEN
    current: dict[str, list[_Definition]] = {}
    for host_object in link.served:
        for code in code_of(host_object, arch=archs[0]):
            for name, definition in _definitions(code.content, with_functions=with_functions).items():
                current.setdefault(name, []).append(definition)

    image = code_of(link.host_object, LINKED_SECTION, archs[0])[0].content
    for name, linked in _definitions(image, with_functions=with_functions).items():
        if name in current and not any(definition.became(linked) for definition in current[name]):
            return True
    return False


class _Definition(Record):
    """The bytes of a function or of a variable, with the ranges of them that relocations change."""

    content: bytes
    relocated: list[range]

    def became(self, linked: _Definition) -> bool:
        """Tell whether applying the relocations to this definition can have given the linked one."""
        if len(self.content) != len(linked.content):
            return False
        expected = bytearray(self.content)
        for span in self.relocated:
            expected[span.start : span.stop] = linked.content[span.start : span.stop]
        return expected == linked.content


def _definitions(cubin: ByteRange, *, with_functions: bool) -> dict[str, _Definition]:
    """Return the initialised variables of a cubin by name, and its functions too if `with_functions` is set."""
    if not identify.is_elf(cubin.view()):
        return {}

    file = elf.ElfFile(cubin.view())
    relocated_offsets: dict[int, list[int]] = {}
    definitions = {}
    for symbol in file.symbol_table(elf_sections.SHT_SYMTAB):
        if not symbol.size or not 0 < symbol.section < len(file.sections):
            continue
        section = file.section_at(symbol.section)
        is_code = symbol.type == elf_symbols.STT_FUNC
        is_wanted = with_functions if is_code else section.name.startswith(_INITIALISED_DATA)
        if not is_wanted:
            continue

        if section.number not in relocated_offsets:
            relocated_offsets[section.number] = [offset for offset, *_ in file.relocations(section)]
        width = _INSTRUCTION_SIZE if is_code else 8
        starts = [offset - symbol.value for offset in relocated_offsets[section.number]]
        relocated = [range(start, start + width) for start in starts if 0 <= start < symbol.size]
        content = bytes(file.content(section)[symbol.value : symbol.value + symbol.size])
        definitions[symbol.name] = _Definition(content, relocated)
    return definitions
