"""Looks for evidence that an object from `nvcc -dlink` is out of date, without running nvlink.

This can never prove that the object is current: it sees no edit under -dlto, in a constant that ptxas has moved out of
the code, or in code for sm_100 and later. So it is used only when the device link cannot be run again.
"""

from __future__ import annotations

from pylinkwrap.errors import InputError
from pylinkwrap.formats import elf, fatbin, identify
from pylinkwrap.formats.binary import Extent
from pylinkwrap.producers.nvcc.earlier_links import EarlierLink
from pylinkwrap.producers.nvcc.objects import LINKED_SECTION, code_of, offers_of
from pylinkwrap.record import Record

_INSTRUCTION = 16
_FIRST_REWRITTEN = 100  # from this architecture on, nvlink makes the machine code anew
_ROW_SIZES = {elf.SHT_RELA: 24, 9: 16}


def has_other_code(link: EarlierLink) -> bool:
    """Tell whether a function or an initial value in the link's image is surely none that its objects have now."""
    try:
        return _compare(link)
    except InputError:
        return False


def _compare(link: EarlierLink) -> bool:
    offers = [offer for host in link.served for offer in offers_of(host, fatbin.RELOCATABLE_SECTION)]
    compiled = {offer.arch for offer in offers if offer.kind == fatbin.CUBIN}
    archs = [arch for arch in link.archs() if arch in compiled]
    if not archs or any(offer.kind == fatbin.LTO_IR for offer in offers):
        return False

    has_code = int(archs[0].removeprefix("sm_").rstrip("af")) < _FIRST_REWRITTEN
    current: dict[str, list[_Definition]] = {}
    for host in link.served:
        for code in code_of(host, arch=archs[0]):
            for name, definition in _definitions(code.content, has_code=has_code).items():
                current.setdefault(name, []).append(definition)

    image = code_of(link.host, LINKED_SECTION, archs[0])[0].content
    for name, linked in _definitions(image, has_code=has_code).items():
        if name in current and not any(definition.became(linked) for definition in current[name]):
            return True
    return False


class _Definition(Record):
    content: bytes
    relocated: list[range]

    def became(self, linked: _Definition) -> bool:
        expected = bytearray(self.content)
        for place in self.relocated if len(self.content) == len(linked.content) else ():
            expected[place.start : place.stop] = linked.content[place.start : place.stop]
        return expected == linked.content


def _definitions(cubin: Extent, *, has_code: bool) -> dict[str, _Definition]:
    if not identify.is_elf(cubin.view()):
        return {}
    file, offsets, found = elf.ElfFile(cubin.view()), dict[int, list[int]](), {}
    for table in (section for section in file.sections if section.type in _ROW_SIZES):
        rows, size = file.content(table), _ROW_SIZES[table.type]
        own = offsets.setdefault(table.info, [])
        own += [int.from_bytes(rows[at : at + 8], "little") for at in range(0, len(rows), size)]
    for symbol in file.symbol_table(elf.SHT_SYMTAB):
        home = file.section_at(symbol.section) if 0 < symbol.section < len(file.sections) else None
        is_code = symbol.type == elf.STT_FUNC
        if (
            home
            and symbol.size
            and (has_code if is_code else home.name.startswith((".nv.global.init", ".nv.constant3")))
        ):
            starts = (offset - symbol.value for offset in offsets.get(home.number, ()))
            places = [range(at, at + (_INSTRUCTION if is_code else 8)) for at in starts if 0 <= at < symbol.size]
            found[symbol.name] = _Definition(
                bytes(file.content(home)[symbol.value : symbol.value + symbol.size]), places
            )
    return found
