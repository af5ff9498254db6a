"""What a CPU image takes from the static libraries on the host's line.

A copy of such a library in the image would have variables of its own. So the image is linked against stand-ins, and
the host link fills in the program's addresses. Unlike the loader's search, that also finds hidden symbols.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.cpu.libraries import host_files, is_of_the_program, usable_libraries
from pylinkwrap.errors import InputError, LaunchError
from pylinkwrap.formats import identify, trampolines
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.data_object import Pointer
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.mangling import describe
from pylinkwrap.inputs.index import Index, symbols_of
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.jobs.job import Argument, Extracted
from pylinkwrap.model.code import needed_code
from pylinkwrap.model.image import Import


def find_imports(link: DeviceLink, own_libraries: list[InputFile]) -> list[Import]:
    """`own_libraries` are those that the user gave to the device link, and so asked to have copied."""
    files = host_files(link)
    archives = [file for file in files if is_of_the_program(file, link)]
    if not archives or link.keeps_bitcode:
        return []
    wanted, index = _undefined_symbols(link), link.inputs.symbols
    fat = {host.place for host in link.inputs.objects}
    mixed = {place.archive for place in fat}
    unresolved = set(wanted) - Index(own_libraries).defined(set(wanted))
    imports = []
    # The index of an archive with fat members is read only for what no other library has, since it seldom helps.
    for file in sorted(
        usable_libraries(files, link) + archives, key=lambda file: (file.path in mixed, files.index(file))
    ):
        found = index.defined(unresolved, [file]) if unresolved else set()
        unresolved -= found
        members = index.objects([file]) if found and file.kind == identify.ARCHIVE and file in archives else ()
        for place, reader in members:
            own = reader.defined_among(found) if place not in fat else set()
            symbols = [symbol for symbol in symbols_of(reader) if symbol.name in own] if own else []
            for name, _, _, is_function, _ in symbols:
                host_name = "__real_" + name if name in link.inputs.line.wrapped else name
                imports.append(Import(name, is_function, wanted[name], file.path, host_name))
            found -= own
            if not found:
                break
    return sorted(imports)


def _undefined_symbols(link: DeviceLink) -> dict[str, bool]:
    """Each with whether all references to it are weak."""
    try:
        code = needed_code(link.plan.taken + link.plan.lazy)
    except InputError:
        code = link.plan.taken  # damage matters only in what is needed, and ld.lld will tell
    real = {"__real_" + name: name for name in link.inputs.line.wrapped}
    symbols = [symbol for piece in code for symbol in piece.symbols()]
    symbols = [symbol._replace(name=real.get(symbol.name, symbol.name)) for symbol in symbols] if real else symbols
    strong = {symbol.name for symbol in symbols if not symbol.weak}
    defined = {symbol.name for symbol in symbols if symbol.defined}
    defined |= {option.split("=")[1] for option in link.plan.host_options if option.startswith("--defsym=")}
    return {symbol.name: symbol.name not in strong for symbol in symbols if symbol.name not in defined}


def stand_in_arguments(link: DeviceLink) -> list[Argument]:
    if not link.imports:
        return []
    parts = write_elf(link.target.machine, trampolines.stand_ins(link.target.machine, *_by_type(link.imports)))
    content = Extent.of_bytes(b"".join(chunk for part in parts for chunk in part.chunks()))
    # Each reference keeps a relocation, which is resolved at once, and so can be replaced by an address.
    exported = [f"--export-dynamic-symbol={imported.name}" for imported in link.imports]
    return [Extracted(f"{link.name}-imports.o", content, "the program's symbols"), *exported, "-z", "now"]


def fill_in_later(image: Extent, link: DeviceLink) -> tuple[Extent, list[Pointer]]:
    content, pointers, fixed = trampolines.with_open_slots(ElfFile(image.view()), *_by_type(link.imports))
    for imported in (imported for imported in link.imports if imported.name in fixed):
        raise LaunchError(
            f"a kernel for {link.target} uses the variable {describe(imported.name)} of {imported.library} as a hidden"
            " symbol, so it cannot reach the program's. Declare it with default visibility, or mark it `declare target`"
        )
    host_names = {imported.name: imported.host_name for imported in link.imports}
    return Extent.of_bytes(content), [pointer._replace(symbol=host_names[pointer.symbol]) for pointer in pointers]


def _by_type(imports: tuple[Import, ...]) -> tuple[list[str], list[str]]:
    return [each.name for each in imports if each.is_function], [each.name for each in imports if not each.is_function]
