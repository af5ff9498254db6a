"""The host libraries that a CPU image may use.

Never those that offload themselves: they hold the host copy of a function, and a kernel must not call
that unnoticed.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline import line
from pylinkwrap.cmdline.line import HostLine, Request
from pylinkwrap.devices.job import Argument, DeviceLink, Extracted, Located
from pylinkwrap.errors import FormatError
from pylinkwrap.formats import archive, identify
from pylinkwrap.formats.binary import decode, encode, read_file
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.inputs.search import InputFile, LinkerHabits, Search
from pylinkwrap.system.digests import file_identity, make_key

_SANITIZERS = frozenset({"asan", "hwasan", "lsan", "msan", "tsan", "ubsan", "fuzzer"})
# The compiler emits calls to these by itself, also during LTO.
_OF_THE_COMPILER = frozenset(
    {"c", "m", "mvec", "gcc", "builtins", "omp", "omptarget", "pthread", "dl", "rt", "util", "ld"}
)


def _family(file: InputFile) -> str:
    """`gcc` for libgcc_s.so.1, `asan` for libclang_rt.asan_static-x86_64.a."""
    name = os.path.basename(file.path).removeprefix("lib").removeprefix("clang_rt.")
    return name.replace("-", ".").replace("_", ".").partition(".")[0]


def host_files(link: DeviceLink) -> list[InputFile]:
    """The host link's files, if they are for the device's kind of machine."""
    machines = {each.machine for each in link.inputs.objects if each.machine} or {link.invocation.line.machine}
    is_like_host = link.invocation.line.container == ELF and machines <= {link.plan.target.machine, ""}
    return link.inputs.files if is_like_host else []


def system_files(link: DeviceLink) -> list[InputFile]:
    """What clang would give a shared OpenMP library for this target."""
    clang, cache, sysroot = link.toolchain.tool("clang"), link.workspace.cache, link.invocation.line.sysroot
    sysroot = sysroot if host_files(link) else ""
    question = [f"--target={link.plan.target.triple}", "-shared", "-lomp", "-lm"]
    if sysroot.strip("/"):
        question.append(f"--sysroot={sysroot}")
    key = make_key("system libraries", [("clang", file_identity(clang)), *(("word", word) for word in question)])
    answer = cache.recall(key)
    if not answer or not all(map(os.path.exists, answer[0])):
        from pylinkwrap.cmdline import cc

        said = cc.read(clang, question)
        objects = [each.name for each in said.requests if each.how == line.FILE and os.path.isabs(each.name)]
        answer = (objects, [each.name for each in said.requests if each.how == line.LIBRARY], said.search_dirs)
        cache.remember(key, answer)
    objects, libraries, folders = answer
    host = HostLine([], [], link.toolchain.runtime_dirs + folders, machine=link.plan.target.machine, sysroot=sysroot)
    search = Search(host, LinkerHabits(is_lld=lambda: False))
    for name in objects:
        search.follow(Request(name, line.FILE))
    for name in libraries:
        search.follow(Request(name, line.LIBRARY))
    return search.files


def start_files(files: list[InputFile]) -> tuple[list[str], list[str]]:
    """They run the image's destructors when it is unloaded, rather than at exit when its code is gone."""
    for file in files:
        folder, name = os.path.split(file.path)
        if file.kind == identify.OBJECT and name.startswith(("crtbegin", "clang_rt.crtbegin")):
            name = name if name.startswith("clang_rt") else "crtbeginS.o"
            begin, end = os.path.join(folder, name), os.path.join(folder, name.replace("begin", "end"))
            if os.path.exists(begin) and os.path.exists(end):
                return [begin], [end]
    return [], []


def usable_libraries(files: list[InputFile], link: DeviceLink) -> list[InputFile]:
    fat_archives = {each.place.archive for each in link.inputs.objects}
    usable: dict[tuple[int, int], InputFile] = {}
    for file in files:
        if file.kind == identify.ARCHIVE:
            is_usable = file.path not in fat_archives and _family(file) not in _SANITIZERS
        else:
            is_usable = file.kind == identify.SHARED and not _offloads(file.path)
        if is_usable:
            usable.setdefault(file.identity, file)
    return list(usable.values())


def _offloads(path: str) -> bool:
    """Also true for what we cannot read, which we then do not pass on."""
    try:
        library = ElfFile(read_file(path))
    except FormatError:
        return True
    return any(map(library.mentions, (b".llvm.offloading", b"llvm_offload_entries", b"omp_offloading_entries")))


def without_unused(libraries: list[InputFile], link: DeviceLink) -> list[InputFile]:
    """Leave out the program's libraries if no kernel calls one, so that editing them keeps the image cached."""
    own = [file for file in libraries if _family(file) not in _OF_THE_COMPILER]
    if not own or link.invocation.options.device_linker:
        return libraries
    symbols = [symbol for code in link.plan.taken + link.plan.lazy for symbol in code.symbols()]
    wanted = {encode(each.name) for each in symbols if not each.defined}
    wanted -= {encode(each.name) for each in symbols if each.defined}
    if any(_may_define(file, wanted) for file in own):
        return libraries
    return [file for file in libraries if _family(file) in _OF_THE_COMPILER]


def _may_define(file: InputFile, names: set[bytes]) -> bool:
    view = read_file(file.path)
    if file.kind == identify.SHARED:
        library = ElfFile(view)
        return any(library.may_name(name) and library.defines(decode(name)) for name in names)
    indexed = archive.indexed_symbols(view)
    return indexed is None or not names.isdisjoint(indexed)


def library_arguments(libraries: list[InputFile]) -> list[Argument]:
    """A library without a soname is recorded as it is named, so name it as the host link did."""
    arguments: list[Argument] = []
    for file in libraries:
        folder, name = os.path.split(file.path)
        path = os.path.join(".", file.path) if file.path.startswith(("-", "@")) else file.path
        if file.kind != identify.SHARED or ElfFile(read_file(file.path)).has_soname():
            arguments.append(Located(path))
        elif file.searched:
            arguments += [Located("-L" + folder), "-l:" + name]
        else:
            arguments.append(path)
    return arguments


def host_only_members(link: DeviceLink) -> list[Extracted]:
    """The plain members of archives that also have fat ones."""
    fat = {each.place for each in link.inputs.objects}
    archives = {place.archive for place in fat}
    mixed = [file for file in host_files(link) if file.path in archives]
    places = [place for place, _ in readable_objects(mixed) if place not in fat]
    return [Extracted(f"{link.name}-host{at}.o", place.extent, place.label) for at, place in enumerate(places)]
