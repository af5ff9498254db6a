"""Finding the handle of each kernel in an object, and making the copy of that object for the trial link.

A kernel's handle is the host symbol whose address a launch passes to the runtime. Registration refers to every handle,
so in the copy it refers to nothing. A handle then survives the linker's garbage collection only if other code uses it.
"""

from __future__ import annotations

from pylinkwrap.formats import elf
from pylinkwrap.formats.binary import pattern
from pylinkwrap.formats.elf_edit import clear_relocations, with_weak
from pylinkwrap.formats.elf_sections import ElfSection
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.formats.object_file import WRAPPER_MARKER
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.producers.table import PRODUCERS
from pylinkwrap.symbols.mangling import without_file_prefix, without_file_suffix

_REGISTERING_FUNCTIONS = "|".join(row.registering for row in PRODUCERS.values() if row.registering)
_REGISTRATION_SYMBOLS = tuple(row.handles for row in PRODUCERS.values() if row.handles)


def find_handles(file: elf.ElfFile, host_object: HostObject, kernels: set[str]) -> dict[str, list[elf.ElfSymbol]]:
    """Map each kernel to its handles in this object. A kernel is left out if one of them cannot be found.

    An entry points at its handle. Where an object registers by itself, the handle has the kernel's name. An object
    that `ld -r` has merged may have several static handles of one name.
    """
    symbols = file.symbol_table()
    handles: dict[str, list[elf.ElfSymbol]] = {}
    if host_object.registration_symbols:
        by_name: dict[str, list[elf.ElfSymbol]] = {}
        for symbol in symbols:
            by_name.setdefault(symbol.name, []).append(symbol)
        for kernel in kernels:
            handles[kernel] = [symbol for name in _host_names(kernel) for symbol in by_name.get(name, [])]

    for section in _entry_sections(file):
        entries = file.entries_in(section)
        if not entries or len(entries) * entries[0].layout.size != section.size:
            return {}  # we cannot tell which entry is where
        pointers = {offset: (symbols[index], addend) for offset, _, index, addend in file.relocations(section)}
        for number, entry in enumerate(entries):
            offset = number * entry.layout.size + entry.layout.address_offset
            symbol, addend = pointers.get(offset, (symbols[0], 0))
            handles.setdefault(entry.name, []).append(symbol._replace(value=symbol.value + addend))

    found = {}
    for kernel in kernels:
        own = handles.get(kernel)
        if own and all(handle.section > 0 for handle in own):
            found[kernel] = own
    return found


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
    return [section for section in file.sections_mentioning(elf.ENTRIES_MARKER) if is_entry_section(section.name)]


def without_registration(file: elf.ElfFile) -> bytes:
    """Return the object with the relocations of its entries and of its registering functions cleared."""
    spans = []
    undefined = set()
    for symbol in file.symbol_table():
        if symbol.section > 0 and pattern(_REGISTERING_FUNCTIONS).match(symbol.name):
            spans.append((file.section_at(symbol.section), range(symbol.value, symbol.value + symbol.size)))
        elif not symbol.section and symbol.name.startswith(_REGISTRATION_SYMBOLS):
            undefined.add(symbol.name)
    for section in _entry_sections(file) + file.sections_mentioning(WRAPPER_MARKER):
        spans.append((section, range(section.size)))

    content = bytearray(with_weak(file, undefined))  # some linkers insist on a hidden symbol even if nothing uses it
    clear_relocations(memoryview(content), file, spans)
    return bytes(content)


def has_shared_sections(file: elf.ElfFile) -> bool:
    """Tell whether several functions or variables share a section, so that the linker cannot drop one alone."""
    shared = {section.number for section in file.sections if section.name in (".text", ".data.rel.ro", ".rodata")}
    homes = [symbol.section for symbol in file.symbol_table() if symbol.section in shared and symbol.size]
    return len(homes) > len(set(homes))
