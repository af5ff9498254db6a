"""What a CPU image takes from the static libraries on the host's line.

A copy of such a library in the image would have variables of its own. So the image is linked against stand-ins, and
the host link fills in the program's addresses. Unlike the loader's search, that also finds hidden symbols.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.cpu.libraries import host_files, is_of_the_program, usable_libraries
from pylinkwrap.errors import InputError, LaunchError
from pylinkwrap.formats import elf, identify, trampolines
from pylinkwrap.formats.binary import Extent
from pylinkwrap.formats.data_object import Pointer
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.mangling import describe
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.inputs.index import Index, contents_of, symbols_of
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.jobs.job import Argument, Extracted
from pylinkwrap.model.code import needed_code
from pylinkwrap.model.image import Import

_LARGEST_COPY = 1 << 16  # of a constant; only code that declares it as hidden reads the copy


def find_imports(link: DeviceLink, own_libraries: list[InputFile]) -> list[Import]:
    """`own_libraries` are those that the user gave to the device link, and so asked to have copied."""
    files = host_files(link)
    fat = {host.place for host in link.inputs.objects}
    archives = [file for file in files if is_of_the_program(file, link)]
    archives = [file for file in archives if any(place not in fat for place, _ in contents_of(file))]
    if not archives or link.keeps_bitcode:
        return []
    wanted, defined = _symbols_of_the_device(link)
    imports = _imports_for(wanted, archives, link, own_libraries)
    from pylinkwrap.devices.cpu.members import members_to_copy

    copied = members_to_copy([each.name for each in imports], archives, defined, link) if imports else {}
    if not copied:
        return imports
    symbols = [symbol for own in copied.values() for symbol in own]
    for symbol in (symbol for symbol in symbols if not symbol.defined and symbol.name not in defined):
        wanted[symbol.name] = wanted.get(symbol.name, True) and symbol.weak
    for symbol in (symbol for symbol in symbols if symbol.defined):
        wanted.pop(symbol.name, None)
    copies = [Import("", False, is_weak=True, member=place) for place in copied]
    return _imports_for(wanted, archives, link, own_libraries) + copies


def _imports_for(
    wanted: dict[str, bool], archives: list[InputFile], link: DeviceLink, own_libraries: list[InputFile]
) -> list[Import]:
    files, index = host_files(link), link.inputs.symbols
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
            for each in _defined_in(reader, own) if own else ():
                host_name = "__real_" + each.name if each.name in link.inputs.line.wrapped else each.name
                imports.append(each._replace(is_weak=wanted[each.name], library=file.path, host_name=host_name))
            found -= own
            if not found:
                break
    return sorted(imports)


def _defined_in(member: ObjectFile, names: set[str]) -> list[Import]:
    if not isinstance(member, ElfFile):
        return [Import(symbol.name, symbol.function) for symbol in symbols_of(member) if symbol.name in names]
    symbols = (symbol for symbol in member.symbol_table() if symbol.name in names and symbol.binding != elf.STB_LOCAL)
    return [_as_import(symbol, member) for symbol in symbols]


def _as_import(symbol: elf.ElfSymbol, member: ElfFile) -> Import:
    if symbol.section <= 0 or symbol.type == elf.STT_TLS:
        return Import(symbol.name, False, is_thread_local=symbol.type == elf.STT_TLS)
    section = member.section_at(symbol.section)
    if section.flags & elf.SHF_EXECINSTR:  # an assembly file need not give its functions a type
        return Import(symbol.name, symbol.type != elf.STT_OBJECT)
    if section.flags & elf.SHF_WRITE or symbol.size > _LARGEST_COPY or any(member.relocations(section)):
        return Import(symbol.name, False)
    return Import(symbol.name, False, constant=bytes(member.content(section)[symbol.value :][: symbol.size]))


def _symbols_of_the_device(link: DeviceLink) -> tuple[dict[str, bool], set[str]]:
    """The undefined ones, each with whether all references to it are weak; and the defined ones."""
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
    return {symbol.name: symbol.name not in strong for symbol in symbols if symbol.name not in defined}, defined


def stand_in_arguments(link: DeviceLink) -> list[Argument]:
    functions, variables = _by_type(link.imports)
    members = enumerate(each.member for each in link.imports if each.member)
    copies: list[Argument] = [
        Extracted(f"{link.name}-member{at}.o", place.extent, place.label) for at, place in members
    ]
    if not functions and not variables:
        return copies
    constants = {each.name: each.constant for each in link.imports if each.constant}
    parts = write_elf(link.target.machine, trampolines.stand_ins(link.target.machine, functions, variables, constants))
    content = Extent.of_bytes(b"".join(chunk for part in parts for chunk in part.chunks()))
    # Each reference keeps a relocation, which is resolved at once, and so can be replaced by an address.
    exported = [f"--export-dynamic-symbol={name}" for name in functions + variables]
    return [*copies, Extracted(f"{link.name}-imports.o", content, "the program's symbols"), *exported, "-z", "now"]


def fill_in_later(image: Extent, link: DeviceLink) -> tuple[Extent, list[Pointer]]:
    content, pointers, fixed = trampolines.with_open_slots(ElfFile(image.view()), *_by_type(link.imports))
    for imported in (imported for imported in link.imports if imported.name in fixed):
        raise LaunchError(
            f"a kernel for {link.target} uses the variable {describe(imported.name)} of {imported.library} as a hidden"
            " symbol, so it cannot reach the program's. Declare it with default visibility, or give the image its own"
            f" copy with -Xoffload-linker {imported.library}"
        )
    host_names = {imported.name: imported.host_name for imported in link.imports}
    return Extent.of_bytes(content), [pointer._replace(symbol=host_names[pointer.symbol]) for pointer in pointers]


def _by_type(imports: tuple[Import, ...]) -> tuple[list[str], list[str]]:
    variables = [each.name for each in imports if not (each.is_function or each.is_thread_local or each.member)]
    return [each.name for each in imports if each.is_function], variables
