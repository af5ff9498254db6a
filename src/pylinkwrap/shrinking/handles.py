"""Finds the handle of each kernel in an object, and makes the copy of that object for the trial link.

A kernel's handle is the host symbol whose address a launch passes to the runtime. Registration refers to every handle,
so in the copy it refers to nothing. A handle then survives the linker's garbage collection only if other code uses it.
"""

from __future__ import annotations

import re
from collections import Counter

from pylinkwrap.formats import elf, elf_sections, elf_symbols
from pylinkwrap.formats.elf_edit import clear_relocations, with_weak
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.formats.object_file import WRAPPER_MARKER
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.producers.table import PRODUCERS
from pylinkwrap.symbols.mangling import without_file_prefix, without_file_suffix

REGISTERING_FUNCTIONS = re.compile("|".join(row.registering for row in PRODUCERS.values() if row.registering))
_REGISTRATION_SYMBOLS = tuple(row.handles for row in PRODUCERS.values() if row.handles)
_HANDLE_SECTIONS = (".data.rel.ro.", ".rodata.")  # the handle's name follows


def find_handles(
    file: elf.ElfFile, host_object: HostObject, kernels: set[str]
) -> dict[str, list[elf_symbols.ElfSymbol]]:
    """Map each kernel to its handles in this object. A kernel is left out if one of them cannot be found.

    An entry points at its handle. Where an object registers by itself, the handle has the kernel's name. An object
    that `ld -r` has merged may have several static handles of one name.
    """
    symbols = file.symbol_table()
    handles: dict[str, list[elf_symbols.ElfSymbol]] = {}
    if host_object.registration_symbols:
        handles = _handles_by_name(file, kernels - {entry.name for entry in host_object.entries})

    for section in _entry_sections(file):
        entries = file.entries_in(section)
        if not entries or len(entries) * entries[0].layout.size != section.size:
            return {}  # we cannot tell which entry is where
        pointers = {offset: (symbols[index], addend) for offset, _, index, addend in file.relocations(section)}
        for number, entry in enumerate(entries):
            offset = number * entry.layout.size + entry.layout.address_offset
            symbol, addend = pointers.get(offset, (symbols[0], 0))
            handles.setdefault(entry.name, []).append(symbol._replace(value=symbol.value + addend))

    defined_handles = {}
    for kernel in kernels:
        candidates = handles.get(kernel)
        if candidates and all(handle.section > 0 for handle in candidates):
            defined_handles[kernel] = candidates
    return defined_handles


def _handles_by_name(file: elf.ElfFile, kernels: set[str]) -> dict[str, list[elf_symbols.ElfSymbol]]:
    """Map each kernel to the symbols that have its name on the host.

    `strip` removes a static handle's symbol. With -fdata-sections, the handle's section still has the name.
    """
    symbols = file.symbol_table()
    by_name: dict[str, list[elf_symbols.ElfSymbol]] = {}
    for symbol in symbols:
        by_name.setdefault(symbol.name, []).append(symbol)
    for section in file.sections:
        for prefix in _HANDLE_SECTIONS:
            name = section.name.removeprefix(prefix)
            if name != section.name and not any(symbol.section == section.number for symbol in by_name.get(name, [])):
                stand_in = symbols[0]._replace(
                    name=name, section=section.number, value=0, binding=elf_symbols.STB_LOCAL
                )
                by_name.setdefault(name, []).append(stand_in)

    kernel_counts: Counter[str] = Counter()
    for kernel in kernels:
        kernel_counts.update(_host_names(kernel))
    handles = {}
    for kernel in kernels:
        names = _host_names(kernel)
        candidates = []
        for name in names:
            candidates += by_name.get(name, [])
        # In a merged object, another static kernel of this name may have a handle that we cannot see.
        if len(candidates) >= max(kernel_counts[name] for name in names):
            handles[kernel] = candidates
    return handles


def _host_names(kernel: str) -> set[str]:
    """Return the names that the host may have for a kernel. Compilers decorate a static one's name on the device."""
    names = {kernel, without_file_suffix(kernel)}
    plain = without_file_prefix(kernel)
    if plain != kernel:
        # On the host, a static function has an `L` before the length of its name: `_ZN2ns1kEv` is `_ZN2nsL1kEv` there.
        names.add(plain)
        names.update(f"{plain[:at]}L{plain[at:]}" for at, character in enumerate(plain) if character.isdigit())
    return names


def _entry_sections(file: elf.ElfFile) -> list[ElfSection]:
    """Return the object's sections of offload entries."""
    return [section for section in file.sections_mentioning(elf.ENTRIES_MARKER) if is_entry_section(section.name)]


def without_registration(file: elf.ElfFile) -> bytes:
    """Return the object with the relocations of its entries and of its registering functions cleared."""
    symbols = file.symbol_table()
    spans = []
    undefined = set()
    for symbol in symbols:
        if symbol.section > 0 and REGISTERING_FUNCTIONS.match(symbol.name):
            spans.append((file.section_at(symbol.section), range(symbol.value, symbol.value + symbol.size)))
        elif not symbol.section and symbol.name.startswith(_REGISTRATION_SYMBOLS):
            undefined.add(symbol.name)
    spans += _stripped_registration(file, undefined)
    for section in _entry_sections(file) + file.sections_mentioning(WRAPPER_MARKER):
        spans.append((section, range(section.size)))

    content = bytearray(with_weak(file, undefined))  # some linkers insist on a hidden symbol even if nothing uses it
    clear_relocations(memoryview(content), file, spans)
    return bytes(content)


def _stripped_registration(file: elf.ElfFile, undefined: set[str]) -> list[tuple[ElfSection, range]]:
    """Return the spans of the registering functions that have a section of their own, since `strip` keeps its name.

    Elsewhere, return the references to the `undefined` registration symbols, on which the trial link would fail.
    """
    indexes = {index for index, symbol in enumerate(file.symbol_table()) if symbol.name in undefined}
    spans = []
    for section in file.sections:
        if not section.flags & elf_sections.SHF_EXECINSTR:
            continue
        if REGISTERING_FUNCTIONS.match(section.name.removeprefix(".text.")):
            spans.append((section, range(section.size)))
        elif indexes:
            offsets = [offset for offset, _, index, _ in file.relocations(section) if index in indexes]
            spans += [(section, range(offset, offset + 1)) for offset in offsets]
    return spans


def has_shared_sections(file: elf.ElfFile) -> bool:
    """Tell whether several symbols share `.text`, `.rodata` or `.data.rel.ro`, so that none can be dropped alone."""
    shared = {section.number for section in file.sections if section.name in (".text", ".data.rel.ro", ".rodata")}
    homes = [symbol.section for symbol in file.symbol_table() if symbol.section in shared and symbol.size]
    return len(homes) > len(set(homes))
