"""The objects that `nvcc -dlink` has made, and whether they still fit the objects that they serve."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import EXECUTABLE
from pylinkwrap.formats import elf, fatbin, identify
from pylinkwrap.formats.binary import Extent
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import reader_of, symbols_of, unless_damaged
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.producers.nvcc.objects import AWAITED, LINKED_SECTION, code_of, offers_of, wrapper_for
from pylinkwrap.record import Record
from pylinkwrap.system.digests import make_key
from pylinkwrap.system.identity import lasting_identity
from pylinkwrap.system.places import is_installed

_INSTRUCTION = 16
_FIRST_REWRITTEN = 100  # from this architecture on, nvlink makes the machine code anew
_LARGEST_COMPARED = 64 << 20
_ROW_SIZES = {elf.SHT_RELA: 24, 9: 16}


class EarlierLink(Record):
    host: HostObject
    defines: frozenset[str]
    served: tuple[HostObject, ...]  # those of its objects that are on the line


def earlier_links(inputs: Inputs) -> list[EarlierLink]:
    own = [host for host in inputs.objects if "nvcc" in host.producers]
    links = []
    for host in (host for host in own if not host.awaits):
        reader = reader_of(host.place.extent.view())
        symbols = symbols_of(reader) if reader and reader.may_name(AWAITED.encode()) else []
        defines = frozenset(each.name for each in symbols if each.defined and each.name.startswith(AWAITED))
        if defines:
            links.append(EarlierLink(host, defines, tuple(each for each in own if defines.intersection(each.awaits))))
    return links


def served_by_a_library(objects: list[HostObject], inputs: Inputs) -> list[HostObject]:
    """A shared library that has only the device link. One that has the object too serves only its own copy."""
    libraries = [file for file in inputs.files if file.kind == identify.SHARED and not is_installed(file.path, [])]
    names = inputs.symbols.defined({name for host in objects for name in host.awaits}, libraries)
    copied = inputs.symbols.defined(set(map(wrapper_for, names)), libraries)
    return [host for host in objects if any(name in names and wrapper_for(name) not in copied for name in host.awaits)]


def is_outdated(link: EarlierLink, inputs: Inputs, cache: Cache) -> bool:
    """A member of an archive has no age, so there the code has to tell."""
    if lacks_objects(link, inputs):
        return True
    if is_installed(link.host.place.path, []):
        return False
    if any(_age(host) < _age(link.host) for host in link.served if not host.place.archive):
        return True
    is_surely_newer = not link.host.place.archive and all(_age(link.host) <= _age(host) for host in link.served)
    return not is_surely_newer and has_other_code(link, cache)


def lacks_objects(link: EarlierLink, inputs: Inputs) -> bool:
    """An edit may change an object's id. A library may leave such a symbol to the program."""
    wrappers = set(map(wrapper_for, link.defines)) - {wrapper_for(name) for host in link.served for name in host.awaits}
    return inputs.line.output_kind == EXECUTABLE and bool(wrappers - inputs.symbols.defined(wrappers))


def _age(host: HostObject) -> int:
    return -os.stat(host.place.path).st_mtime_ns


def has_other_code(link: EarlierLink, cache: Cache) -> bool:
    """Whether a function or an initial value in its image is surely none that the objects have now."""
    places = [host.place for host in (link.host, *link.served)]
    if sum(place.size for place in places) > _LARGEST_COMPARED:
        return False
    identities = {path: lasting_identity(path) for path in {place.path for place in places}}
    key = make_key(
        "outdated device link", [(f"{place.path} {place.offset}", identities[place.path]) for place in places]
    )
    if (differs := cache.recall(key)) is None:
        differs = unless_damaged(lambda: _compare(link), False)
        cache.remember(key, differs)
    return bool(differs)


def _compare(link: EarlierLink) -> bool:
    offers = [offer for host in link.served for offer in offers_of(host)]
    with_lto = {offer.arch for offer in offers if offer.kind == fatbin.LTO_IR}
    compiled = {offer.arch for offer in offers if offer.kind == fatbin.CUBIN}
    archs = [offer.arch for offer in offers_of(link.host, LINKED_SECTION) if offer.arch in compiled]
    if with_lto or not archs:
        return False
    has_code = int(archs[0].removeprefix("sm_").rstrip("af")) < _FIRST_REWRITTEN
    linked = _definitions(code_of(link.host, LINKED_SECTION, archs[0])[0].content, has_code=has_code)
    now: dict[str, list[_Definition]] = {}
    for code in (code for host in link.served for code in code_of(host, arch=archs[0])):
        for name, definition in _definitions(code.content, has_code=has_code).items():
            now.setdefault(name, []).append(definition)
    return any(not any(each.became(linked[name]) for each in now[name]) for name in now.keys() & linked.keys())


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
