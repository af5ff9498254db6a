"""Lets a CPU image use the static libraries of the host link, without getting a copy of them.

A copy of such a library in the image would have variables of its own. So the image is linked against stand-ins, and
the host link fills in the program's addresses. Unlike the loader's search, that also finds hidden symbols.
"""

from __future__ import annotations

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.cpu.libraries import host_files, is_of_the_compiler, is_of_the_program, usable_libraries
from pylinkwrap.errors import InputError, LaunchError
from pylinkwrap.formats import elf_sections, elf_symbols, identify, trampolines
from pylinkwrap.formats.binary import ByteRange, ObjectId, encode
from pylinkwrap.formats.data_object import Pointer
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.elf_writer import write_elf
from pylinkwrap.formats.object_file import ObjectFile
from pylinkwrap.host.inputs.archives import objects_in
from pylinkwrap.host.inputs.index import SymbolFinder, contents_of, reader_of, symbols_of
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.jobs.job import Argument, Extracted
from pylinkwrap.model.code import DeviceObject
from pylinkwrap.model.image import Import
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.symbols.table import SymbolTable

_LARGEST_COPY = 1 << 16  # of a constant; only code that declares it as hidden reads the copy


def find_imports(link: DeviceLink, own_libraries: list[InputFile]) -> tuple[list[Import], list[ObjectId]]:
    """Return the symbols that the image takes from the program, and the archive members of which it gets a copy.

    `own_libraries` are those that the user gave to the device link, and so asked to have copied.
    """
    if link.keeps_bitcode or not host_files(link):
        return [], []
    archives = _archives_with_host_code(link)
    if not archives and not _has_users_shared_library(link):
        return [], []
    from pylinkwrap.devices.cpu.members import plan_library_use

    table = _readable_symbols(link)
    undefined_names, defined = _symbols_of_the_device(table, link)
    given = SymbolFinder(own_libraries).defined(set(undefined_names))
    use = plan_library_use(table, undefined_names.keys() - given, defined, archives, link)

    # The copied members become part of the image, with their references and their definitions.
    copied_symbols = []
    for symbols in use.copied_members.values():
        copied_symbols += symbols
    for symbol in copied_symbols:
        if not symbol.defined and symbol.name not in defined:
            undefined_names[symbol.name] = undefined_names.get(symbol.name, True) and symbol.weak
    for symbol in copied_symbols:
        if symbol.defined:
            undefined_names.pop(symbol.name, None)

    imports = _imports_for(undefined_names, archives, link, own_libraries) if archives else []
    for name, library in sorted(use.host_variables.items()):
        variable = Import(name, False, library=library, host_name=name, is_inline=True)
        imports.append(variable._replace(is_thread_local=_is_thread_local(name, library)))
    return imports, list(use.copied_members)


def _archives_with_host_code(link: DeviceLink) -> list[InputFile]:
    """Return the program's archives that have at least one member without device code."""
    with_device_code = {host_object.id for host_object in link.inputs.objects}
    archives = []
    for file in host_files(link):
        if not is_of_the_program(file, link):
            continue
        if any(object_id not in with_device_code for object_id, _ in contents_of(file)):
            archives.append(file)
    return archives


def _is_thread_local(variable: str, library: str) -> bool:
    """Tell whether an object of the library has a thread-local symbol with this name."""
    for _, content in objects_in(library):
        file = reader_of(content)
        symbols = file.symbol_table() if isinstance(file, ElfFile) and file.may_name(encode(variable)) else []
        if any(symbol.name == variable and symbol.type == elf_symbols.STT_TLS for symbol in symbols):
            return True
    return False


def _has_users_shared_library(link: DeviceLink) -> bool:
    return any(file.file_type == identify.SHARED and not is_of_the_compiler(file) for file in host_files(link))


def _readable_symbols(link: DeviceLink) -> SymbolTable[DeviceObject]:
    """Return the plan's table, without the lazy code if that is damaged. ld.lld will tell whether any is needed."""
    try:
        link.plan.symbols.undefined()
    except InputError:
        return link.plan.symbols.with_objects(link.plan.required)
    return link.plan.symbols


def _imports_for(
    undefined_names: dict[str, bool], archives: list[InputFile], link: DeviceLink, own_libraries: list[InputFile]
) -> list[Import]:
    """Return an import for each of the undefined names that a member of these archives would supply to the host.

    `undefined_names` maps each name to whether all references to it are weak.
    """
    unresolved = set(undefined_names) - SymbolFinder(own_libraries).defined(set(undefined_names))

    # The index of an archive with offloading members is read only for what no other library has, since it seldom helps.
    files = host_files(link)
    offloading_archives = {host_object.id.archive for host_object in link.inputs.objects}
    libraries = usable_libraries(files, link) + archives
    libraries.sort(key=lambda file: (file.path in offloading_archives, files.index(file)))

    imports = []
    for library in libraries:
        if not unresolved:
            break
        names = link.inputs.symbols.defined(unresolved, [library])
        unresolved -= names
        if not names or library.file_type != identify.ARCHIVE or library not in archives:
            continue

        for imported in _defined_in_archive(library, names, link):
            host_name = "__real_" + imported.name if imported.name in link.command.wrapped else imported.name
            is_weak = undefined_names[imported.name]
            imports.append(imported._replace(is_weak=is_weak, library=library.path, host_name=host_name))
    return sorted(imports)


def _defined_in_archive(archive: InputFile, names: set[str], link: DeviceLink) -> list[Import]:
    """Return the imports for these symbols, each from the first member that defines it and has no device code."""
    with_device_code = {host_object.id for host_object in link.inputs.objects}
    remaining = set(names)
    imports = []
    for object_id, member in link.inputs.symbols.objects([archive]):
        if object_id in with_device_code:
            continue
        if defined := member.defined_among(remaining):
            imports += _defined_in(member, defined)
            remaining -= defined
        if not remaining:
            break
    return imports


def _defined_in(member: ObjectFile, names: set[str]) -> list[Import]:
    """Return the imports for these symbols of one archive member."""
    if not isinstance(member, ElfFile):
        return [Import(symbol.name, symbol.function) for symbol in symbols_of(member) if symbol.name in names]
    symbols = (
        symbol for symbol in member.symbol_table() if symbol.name in names and symbol.binding != elf_symbols.STB_LOCAL
    )
    return [_as_import(symbol, member) for symbol in symbols]


def _as_import(symbol: elf_symbols.ElfSymbol, member: ElfFile) -> Import:
    """Describe a symbol as a function, a variable, or a small constant whose value the image may copy."""
    if symbol.section <= 0 or symbol.type == elf_symbols.STT_TLS:
        return Import(symbol.name, False, is_thread_local=symbol.type == elf_symbols.STT_TLS)
    section = member.section_at(symbol.section)
    if (
        section.flags & elf_sections.SHF_EXECINSTR
    ):  # assembly may leave a function untyped, so only data is not a function
        return Import(symbol.name, symbol.type != elf_symbols.STT_OBJECT)
    if section.flags & elf_sections.SHF_WRITE or symbol.size > _LARGEST_COPY or any(member.relocations(section)):
        return Import(symbol.name, False)
    return Import(symbol.name, False, constant=bytes(member.content(section)[symbol.value :][: symbol.size]))


def _symbols_of_the_device(table: SymbolTable[DeviceObject], link: DeviceLink) -> tuple[dict[str, bool], set[str]]:
    """Return the undefined symbols, each with whether all references to it are weak, and the defined ones."""
    defined = set(table.definitions)
    defined |= {option.split("=")[1] for option in link.plan.host_options if option.startswith("--defsym=")}
    wrapped = {"__real_" + name: name for name in link.command.wrapped}
    undefined: dict[str, bool] = {}
    for used, is_weak in table.undefined().items():
        name = wrapped.get(used, used)
        if name not in defined:
            undefined[name] = undefined.get(name, True) and is_weak
    return undefined, defined


def stand_in_arguments(link: DeviceLink) -> list[Argument]:
    """Return the arguments that give the image's link its stand-ins, and its copies of archive members."""
    arguments: list[Argument] = []
    for number, member in enumerate(link.copied_members):
        arguments.append(Extracted(f"{link.name}-member{number}.o", member.byte_range, member.label))

    # A thread-local variable has no one address. The loader replaces the image's definition by the program's.
    for imported in link.imports:
        if imported.is_inline and imported.is_thread_local:
            arguments.append(f"--export-dynamic-symbol={imported.name}")

    functions, variables = _by_type(link.imports)
    if not functions and not variables:
        return arguments

    constants = {imported.name: imported.constant for imported in link.imports if imported.constant}
    stand_ins = trampolines.stand_ins(link.target.machine, functions, variables, constants)
    chunks: list[bytes | memoryview] = []
    for part in write_elf(link.target.machine, stand_ins):
        chunks += part.chunks()
    content = ByteRange.of_bytes(b"".join(chunks))
    arguments.append(Extracted(f"{link.name}-imports.o", content, "the program's symbols"))

    # Each reference keeps a relocation, which is resolved at once, and so can be replaced by an address.
    arguments += [f"--export-dynamic-symbol={name}" for name in functions + variables]
    return [*arguments, "-z", "now"]


def fill_in_later(image: ByteRange, link: DeviceLink) -> tuple[ByteRange, list[Pointer]]:
    """Return the linked image without its stand-ins' relocations, and the pointers that the host link has to fill in.

    Raise LaunchError for a variable that the image addresses directly.
    """
    functions, variables = _by_type(link.imports)
    thread_local = {variable.name for variable in link.imports if variable.is_inline and variable.is_thread_local}
    content, pointers, fixed = trampolines.with_open_slots(ElfFile(image.view()), functions, variables, thread_local)
    for imported in link.imports:
        if imported.name in fixed:
            raise LaunchError(_why_unreachable(imported, link))
    host_names = {imported.name: imported.host_name for imported in link.imports}
    return ByteRange.of_bytes(content), [pointer._replace(symbol=host_names[pointer.symbol]) for pointer in pointers]


def _why_unreachable(variable: Import, link: DeviceLink) -> str:
    """Return the error for a variable that the image's code addresses directly, so that we cannot redirect it."""
    name = describe(variable.name)
    library = variable.library
    if not variable.is_inline:
        return (
            f"a kernel for {link.target} uses the variable {name} of {library} as a hidden symbol, so it cannot reach"
            " the program's. Declare it with default visibility, or give the image its own copy with"
            f" -Xoffload-linker {library}"
        )
    user = next(code.label for code in _readable_symbols(link).linked if variable.name in code.mutable_variables())
    return (
        f"a kernel for {link.target} calls into {library}, and each would have its own {name}. Compile {user} with"
        " -fvisibility=default, so that the kernel can use the program's"
    )


def _by_type(imports: tuple[Import, ...]) -> tuple[list[str], list[str]]:
    """Return the names of the imported functions, and those of the variables that get a stand-in."""
    functions = [imported.name for imported in imports if imported.is_function]
    variables = [imported.name for imported in imports if not imported.is_function and not imported.is_thread_local]
    return functions, variables
