"""Lets a CPU kernel call the plain host functions of a shared library that has kernels itself.

A kernel must not call a function there that also has a device copy, since it would get the host's.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.formats import elf, elf_sections, identify
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SEALED_OFFLOAD_SECTION
from pylinkwrap.formats.offload import read_offload_binaries
from pylinkwrap.formats.stored import device_names
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import Loader, loader_name
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.symbols.mangling import demangle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.formats.object_file import Symbol
_OFFLOADING_SECTIONS = (b".llvm.offloading", b"llvm_offload_entries", b"omp_offloading_entries")


def offloads(library: elf.ElfFile) -> bool:
    """Tell whether a shared library has images or entries."""
    return any(map(library.mentions, _OFFLOADING_SECTIONS))


def with_host_functions(undefined: tuple[str, ...], files: list[InputFile], link: DeviceLink) -> list[InputFile]:
    """Return the offloading libraries that can safely supply these symbols, which are as the linker printed them."""
    usable = []
    names = _mangled(undefined, link)
    for file in files:
        library = open_elf(file.path) if file.file_type == identify.SHARED else None
        if library and _is_imported(file, link) and library.defined_among(names):
            usable.append(file)  # whatever it has a device copy of is in the image already
        elif library and offloads(library) and _has_only_host_copies(library, names, link.target.machine):
            usable.append(file)
    return usable


def _is_imported(library: InputFile, link: DeviceLink) -> bool:
    """Tell whether the image has this library's device code."""
    imported_ids = {code.library for code in link.plan.required if code.library}
    if not imported_ids:
        return False
    from pylinkwrap.formats.stored.shared_units import SharedUnit, units_in  # it needs msgpack

    units = unless_damaged(lambda: units_in(library.path), list[SharedUnit]())
    return bool(units) and units[0].id in imported_ids  # the first unit is the library's own code


def libraries_behind(link: DeviceLink) -> list[InputFile]:
    """Return the libraries that imported libraries need, and that the command line does not name.

    Kernels may use them.
    """
    if not any(device_object.library for device_object in link.plan.required):
        return []
    loader = Loader(list(link.inputs.sharing_libraries), (*link.command.link_paths, *link.inputs.search_dirs))
    paths: dict[str, str | None] = {}
    for path in link.inputs.sharing_libraries:
        paths[loader_name(path)] = path
        if library := open_elf(path):
            paths |= loader.all_libraries_of(library, path)

    named = {loader_name(file.path) for file in link.inputs.files if file.file_type == identify.SHARED}
    behind = [path for name, path in paths.items() if path and name not in named]
    return [InputFile(path, identify.SHARED, (0, position), searched=True) for position, path in enumerate(behind)]


def _mangled(printed: tuple[str, ...], link: DeviceLink) -> set[str]:
    """Return the symbols that the linker has printed demangled, together with the printed names.

    We search the references of the device code and of the host's inputs, which are far fewer than a library's symbols.
    """
    names = set(printed)
    unknown = {name for name in printed if not name.isidentifier()}
    for symbol in _symbols_to_search(link):
        if not unknown:
            break
        if not symbol.defined and (readable := demangle(symbol.name)) in printed:
            names.add(symbol.name)
            unknown.discard(readable)
    return names


def _has_only_host_copies(library: elf.ElfFile, names: set[str], machine: str) -> bool:
    """Tell whether a library defines some of these symbols, and has a device copy of none of those."""

    def judge() -> bool:
        wanted = library.defined_among(names)
        return bool(wanted) and wanted.isdisjoint(_device_copies(library, machine))

    return unless_damaged(judge, False)


def _symbols_to_search(link: DeviceLink) -> Iterator[Symbol]:
    """Yield the symbols of the device code, and then the host inputs' references to mangled C++ and Rust names."""
    for code in link.plan.symbols.objects:
        yield from code.symbols()
    for _, _, symbols in link.inputs.symbols.references(("_Z", "_R")):
        yield from symbols


def _device_copies(library: elf.ElfFile, machine: str) -> set[str]:
    """Return the symbols that a library's CPU image defines, including those that LTO or stripping has removed."""
    names: set[str] = set()
    for section in library.sections_named(device_names.SECTION):
        names.update(device_names.read_names(section))

    for section in library.sections_named(OFFLOAD_SECTION) + library.sections_named(SEALED_OFFLOAD_SECTION):
        for image in read_offload_binaries(section):
            reader = identify.open_object(image.content)
            if isinstance(reader, elf.ElfFile) and reader.machine == machine:
                symbols = reader.symbol_table(elf_sections.SHT_SYMTAB) + reader.symbol_table(elf_sections.SHT_DYNSYM)
                names.update(symbol.name for symbol in symbols if symbol.section)
    return names
