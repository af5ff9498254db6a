"""Chooses the host libraries that a CPU image may be linked with.

Libraries that offload themselves are left out. They hold the host copy of a function, and a kernel must not call that
unnoticed. `offloading_libraries.py` makes the exceptions.
"""

from __future__ import annotations

import os

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.cpu.offloading_libraries import libraries_behind, offloads
from pylinkwrap.formats import identify
from pylinkwrap.formats.elf import DT_SONAME, ElfFile
from pylinkwrap.formats.needed_names import NeededName, needed_names
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments import line
from pylinkwrap.host.arguments.line import InputRequest, LinkCommand
from pylinkwrap.host.arguments.style import dialect_of
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import is_of_the_c_library, loader_name
from pylinkwrap.host.inputs.search import InputFile, Search, SearchingLinker, SearchRules
from pylinkwrap.jobs.cache import DoNotStore
from pylinkwrap.jobs.job import Argument, Located
from pylinkwrap.record import Record

_SANITIZERS = frozenset({"asan", "hwasan", "lsan", "msan", "tsan", "ubsan", "fuzzer"})
# The compiler emits calls to these by itself, also during LTO.
_OF_THE_COMPILER = frozenset(
    {"c", "m", "mvec", "gcc", "builtins", "omp", "omptarget", "pthread", "dl", "rt", "util", "ld"}
)


class StartFiles(Record):
    """The compiler's crtbegin and crtend objects.

    They run the image's destructors when it is unloaded, rather than at exit when its code is gone.
    """

    begin: tuple[str, ...] = ()
    end: tuple[str, ...] = ()


def _family(file: InputFile) -> str:
    """Return the short name of a library: `gcc` for libgcc_s.so.1, `asan` for libclang_rt.asan_static-x86_64.a."""
    name = os.path.basename(file.path).removeprefix("lib").removeprefix("clang_rt.")
    return name.replace("-", ".").replace("_", ".").partition(".")[0]


def is_of_the_compiler(library: InputFile) -> bool:
    """Tell whether a library is one of those that the compiler calls by itself, such as libc or libomp."""
    return _family(library) in _OF_THE_COMPILER


def _is_sanitizer(file: InputFile, link: DeviceLink) -> bool:
    """Tell whether a library is a sanitizer's runtime. Its name is not enough, since a user's library may have any."""
    if _family(file) not in _SANITIZERS:
        return False
    is_clangs = os.path.basename(file.path).startswith("libclang_rt.")
    return is_clangs or bool(link.inputs.symbols.defined({"__sanitizer_set_report_path"}, [file]))


def host_files(link: DeviceLink) -> list[InputFile]:
    """Return the inputs of the host link, or none if they are for another machine than the image."""
    inputs = link.inputs
    machines = {host_object.machine for host_object in inputs.objects if host_object.machine}
    if not machines:
        machines = {inputs.command.machine}
    return inputs.files if inputs.command.container == ELF and machines <= {link.target.machine, ""} else []


def system_files(link: DeviceLink) -> list[InputFile]:
    """Return the start files and libraries that clang would link a shared OpenMP library for this target with."""
    parent = link.parent
    sysroot = link.command.sysroot if host_files(link) else ""
    clang = parent.toolchain.tool("clang")
    question = [f"--target={link.target.triple}", "-shared", "-lomp", "-lm"]
    if sysroot.strip("/"):
        question.append(f"--sysroot={sysroot}")
    settings = [parent.environment.get(name, "") for name in ("LIBRARY_PATH", "CCC_OVERRIDE_OPTIONS")]

    def ask_clang() -> tuple[list[str], list[str], list[str]]:
        """Return the start files, the library names and the search folders of clang's own link command."""
        answer = dialect_of(line.CC).read(clang, question, parent.children)
        files = [
            request.name for request in answer.requests if request.how == line.FILE and os.path.isabs(request.name)
        ]
        libraries = [request.name for request in answer.requests if request.how == line.LIBRARY]
        if not answer.linker or not libraries:  # clang did not answer
            raise DoNotStore((files, libraries, answer.search_dirs))
        return files, libraries, answer.search_dirs

    objects, libraries, folders = parent.cache.memo(
        "system libraries",
        [question, settings],
        [clang],
        ask_clang,
        is_valid=lambda answer: all(map(os.path.exists, answer[0])),
    )
    command = LinkCommand([], [], parent.toolchain.runtime_dirs + folders, machine=link.target.machine, sysroot=sysroot)
    search = Search(command, SearchingLinker(SearchRules()))
    for name in objects:
        search.follow(InputRequest(name, line.FILE))
    for name in libraries:
        search.follow(InputRequest(name, line.LIBRARY))
    return search.files


def start_files(files: list[InputFile]) -> StartFiles:
    """Return the start files for a shared library, from the same compiler as those among these files."""
    for file in files:
        folder, name = os.path.split(file.path)
        if file.file_type == identify.OBJECT and name.startswith(("crtbegin", "clang_rt.crtbegin")):
            name = name if name.startswith("clang_rt") else "crtbeginS.o"
            begin = os.path.join(folder, name)
            end = os.path.join(folder, name.replace("begin", "end"))
            if os.path.exists(begin) and os.path.exists(end):
                return StartFiles((begin,), (end,))
    return StartFiles()


def is_of_the_program(file: InputFile, link: DeviceLink) -> bool:
    """Tell whether a file is a static library that has to exist only once in the process."""
    return file.file_type == identify.ARCHIVE and not _is_copied(file, link) and not _is_sanitizer(file, link)


def _is_copied(archive: InputFile, link: DeviceLink) -> bool:
    """Tell whether an archive is one of the compiler's helpers, of which every shared library has its own copy.

    Those for coverage and profiles serve only the file that they are linked into.
    """
    name = os.path.basename(archive.path)
    if name.startswith("libclang_rt."):
        return not _is_sanitizer(archive, link)
    return name in ("libgcc.a", "libgcc_eh.a", "libgcov.a") or name.endswith("_nonshared.a")


def usable_libraries(files: list[InputFile], link: DeviceLink) -> list[InputFile]:
    """Return the shared libraries that do not offload, and the archives that every shared library has a copy of."""
    usable: dict[tuple[int, int], InputFile] = {}
    for file in files:
        if file.file_type == identify.ARCHIVE:
            is_usable = _is_copied(file, link)
        else:
            library = open_elf(file.path) if file.file_type == identify.SHARED else None
            is_usable = library is not None and not offloads(library)
        if is_usable:
            usable.setdefault(file.identity, file)
    return list(usable.values())


def without_unused(libraries: list[InputFile], link: DeviceLink) -> list[InputFile]:
    """Leave out the program's libraries if no kernel calls one, so that editing them keeps the image cached."""
    users_libraries = [file for file in libraries if not is_of_the_compiler(file)]
    if not users_libraries:
        return libraries
    wanted = set(link.plan.symbols.undefined())
    if link.inputs.symbols.defined(wanted, users_libraries):
        return libraries
    return [file for file in libraries if is_of_the_compiler(file)]


def run_path(libraries: list[InputFile], link: DeviceLink) -> list[str]:
    """Return the host link's rpath, if the image may need it. Folders with `$ORIGIN` are left out.

    The image is loaded from memory, where `$ORIGIN` means nothing.
    """
    if not any(file.file_type == identify.SHARED and not is_of_the_compiler(file) for file in libraries):
        return []
    return [folder for folder in link.command.run_path(link.parent.environment) if "$" not in folder]


def library_arguments(libraries: list[InputFile]) -> list[Argument]:
    """Return the arguments that name these libraries.

    A library without a soname is recorded as it is named, so we name it as the host link did.
    """
    arguments: list[Argument] = []
    for file in libraries:
        folder, name = os.path.split(file.path)
        path = os.path.join(".", file.path) if file.path.startswith(("-", "@")) else file.path
        library = open_elf(file.path) if file.file_type == identify.SHARED else None
        if library is None or library.dynamic_values(DT_SONAME):
            arguments.append(Located(path))
        elif file.searched:
            arguments += [Located("-L" + folder), "-l:" + name]
        else:
            arguments.append(path)
    return arguments


def renamable_libraries(image: ElfFile, link: DeviceLink) -> list[tuple[NeededName, str]]:
    """Return the image's libraries that a packaging tool may rename, each with a symbol that only it defines.

    That excludes the parts of the C library, and the libraries that only the device link was given.
    """
    needed = [library for library in needed_names(image) if not is_of_the_c_library(library.name)]
    if not needed or not (files := host_files(link)):
        return []
    shared = {loader_name(file.path): file for file in files if file.file_type == identify.SHARED}
    if any(library.name not in shared for library in needed):
        others = (file for file in system_files(link) + libraries_behind(link) if file.file_type == identify.SHARED)
        shared = {loader_name(file.path): file for file in others} | shared

    imports = set(image.strong_imports().values())
    symbols = link.inputs.symbols
    renamable = []
    for library in needed:
        if library.name not in shared:
            continue
        rest = [file for name, file in shared.items() if name != library.name]
        for symbol in sorted(symbols.defined(imports, [shared[library.name]])):
            if not symbols.defined({symbol}, rest):
                renamable.append((library, symbol))
                break
    return renamable
