"""Which kernels the host can launch. The real linker tells, in a trial that collects its garbage.

Registration refers to every kernel's handle. So the trial gets copies of the objects in which it refers to nothing.
"""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import pattern
from pylinkwrap.formats.elf_edit import with_weak, without_relocations_in
from pylinkwrap.formats.elf_sections import Section
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.formats.mangling import without_file_prefix
from pylinkwrap.formats.object_file import WRAPPER_SIGN
from pylinkwrap.host_linker.trials import surviving_symbols, with_their_sources
from pylinkwrap.inputs.index import reader_of
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.passes.read import Attempt, with_members_edited
from pylinkwrap.passes.select.objects import folders_the_line_lacks
from pylinkwrap.producers.table import PRODUCERS
from pylinkwrap.record import Record

_REGISTERING = "|".join(row.registering for row in PRODUCERS.values() if row.registering)
_OF_REGISTRATION = tuple(row.handles for row in PRODUCERS.values() if row.handles)
_SUFFIX = r"(?:\.static\.|\.intern\.)[0-9a-f]+$"  # clang's, after the device's name of a static kernel


class Liveness(Record):
    dead: set[str]  # by their names on the device
    coarse: list[str]  # the labels of the objects whose sections hold several things, so that a kernel may stay in vain


def find_dead_kernels(
    kernels: list[tuple[HostObject, set[str]]], attempt: Attempt, context: Context
) -> Liveness | None:
    """None if the trial does not tell. A kernel is dead if no handle of it survives, in any of its objects."""
    handles: dict[str, set[tuple[str, str]]] = {}  # each with its source file, if it is local
    files = [(host, names, _editable(host)) for host, names in kernels]
    for host, names, file in files:
        own, sources = _handles_in(file, host, names) if file else {}, dict[str, set[str]]()
        for handle, source in with_their_sources(file.symbol_table()) if file else ():
            sources.setdefault(handle, set()).add(source)
        for name in names:
            handle = own.get(name, "")
            handles.setdefault(name, set()).update((handle, source) for source in sources.get(handle, {""}))
    edits = {host.place: _without_registration for host, _, file in files if file}
    line = with_members_edited(attempt, dict(edits), context).linker.invocation
    collecting, folders = attempt.linker.kind.collecting_options, folders_the_line_lacks(attempt.inputs, context)
    if (survivors := surviving_symbols(line, list(collecting), folders, context)) is None:
        return None
    # Static kernels may share a name. A survivor from a source that we do not know may be any of them.
    of_any_source = {"", *(handle for handle, _ in survivors.difference(*handles.values()))}
    dead = {name for name, own in handles.items() if own.isdisjoint(survivors) and of_any_source.isdisjoint(dict(own))}
    return Liveness(dead, [host.label for host, names, file in files if file and names - dead and _is_coarse(file)])


def _editable(host: HostObject) -> elf.ElfFile | None:
    reader, is_thin_member = reader_of(host.place.extent.view()), bool(host.place.archive) and not host.place.offset
    is_for_lto = reader is None or reader.mentions(b".gnu.lto_") or reader.mentions(b".llvm.lto")
    return reader if isinstance(reader, elf.ElfFile) and not is_thin_member and not is_for_lto else None


def _handles_in(file: elf.ElfFile, host: HostObject, kernels: set[str]) -> dict[str, str]:
    """An entry points at its handle. Where an object registers by itself, the handle has the kernel's name."""
    symbols = file.symbol_table()
    named = {(each.section, each.value): each.name for each in symbols if each.type in (elf.STT_OBJECT, elf.STT_FUNC)}
    known = {symbol.name for symbol in symbols} if host.awaits else set()
    handles = {name: handle for name in kernels if (handle := _host_name(name, known))}
    for section in _entry_sections(file):
        pointers = {offset: (symbols[index], addend) for offset, _, index, addend in file.relocations(section)}
        for at, entry in enumerate(entries := file.entries_in(section)):
            symbol, addend = pointers.get(at * entry.layout.size + entry.layout.address_offset, (symbols[0], 0))
            if len(entries) * entry.layout.size == section.size:  # else we cannot tell which is which
                is_section = symbol.type == elf.STT_SECTION
                handles[entry.name] = named.get((symbol.section, addend), "") if is_section else symbol.name
    return {name: handle for name, handle in handles.items() if not handle.startswith(".L")}


def _host_name(kernel: str, known: set[str]) -> str:
    names = [kernel, pattern(_SUFFIX).sub("", kernel)]
    if (plain := without_file_prefix(kernel)) != kernel:
        names += [plain, "_ZL" + plain.removeprefix("_Z")]
    return next((name for name in names if name in known), "")


def _entry_sections(file: elf.ElfFile) -> list[Section]:
    return [section for section in file.sections_mentioning(elf.ENTRIES_SIGN) if is_entry_section(section.name)]


def _without_registration(content: memoryview) -> None:
    """An object that `ld -r` has merged may also hold finished kernels, whose handles are no candidates."""
    file = elf.ElfFile(memoryview(bytes(content)))
    functions = (each for each in file.symbol_table() if each.section > 0 and pattern(_REGISTERING).match(each.name))
    spans = [(file.section_at(each.section), range(each.value, each.value + each.size)) for each in functions]
    tables = _entry_sections(file) + file.sections_mentioning(WRAPPER_SIGN)
    awaited = {each.name for each in file.symbol_table() if not each.section and each.name.startswith(_OF_REGISTRATION)}
    content[:] = with_weak(file, awaited)  # some linkers insist on a hidden symbol even if nothing uses it
    without_relocations_in(content, file, spans + [(section, range(section.size)) for section in tables])


def _is_coarse(file: elf.ElfFile) -> bool:
    shared = {section.number for section in file.sections if section.name in (".text", ".data.rel.ro", ".rodata")}
    homes = [each.section for each in file.symbol_table() if each.section in shared and each.size]
    return len(homes) > len(set(homes))
