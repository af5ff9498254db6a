"""The CPU device: a shared library that libomptarget loads into the host process.

It may use the host's libraries, but never those that offload themselves: what they export is the host
copy of a function, and a kernel must not call that unnoticed.
"""

from __future__ import annotations

import os

from pylinkwrap.cache.keys import file_identity, make_key
from pylinkwrap.cmdline import line
from pylinkwrap.cmdline.line import HostLine, Request
from pylinkwrap.device.backends import Backend, Contents
from pylinkwrap.device.code import needed_code
from pylinkwrap.device.flags import compiler_flags, files_read, linker_flags
from pylinkwrap.device.job import Argument, DeviceLink, Extracted, Located, Outcome
from pylinkwrap.device.lld import code_arguments, on_offer, run_lld
from pylinkwrap.device.target import Target
from pylinkwrap.device.undefined import undefined_names
from pylinkwrap.errors import DeviceLinkFailed, FormatError, LinkError
from pylinkwrap.formats import elf, identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.inputs.search import InputFile, LinkerHabits, Search

# A process has one sanitizer runtime. The image must find the program's when it is loaded.
_SANITIZER_SYMBOLS = ("__asan_", "__hwasan_", "__lsan_", "__msan_", "__tsan_", "__ubsan_", "__sanitizer_", "__sancov_")
_SANITIZER_LIBRARIES = ("asan", "hwasan", "lsan", "msan", "tsan", "ubsan", "fuzzer")


def link_image(link: DeviceLink) -> Outcome:
    """Try the host's own libraries first; most links need no more."""
    host = _host_files(link)
    is_complete = any(_is_start_file(file) for file in host)
    try:
        return _attempt(_without_unreached_code(link), host if is_complete else host + _system_files(link), [])
    except DeviceLinkFailed as failure:
        if not undefined_names(failure.output):
            raise
    files, extra = host + _system_files(link), _host_only_members(link)
    try:
        return _attempt(link, files, [*extra, "--error-limit=0"])
    except DeviceLinkFailed as failure:
        names = undefined_names(failure.output)
        if not names or not all(name.startswith(_SANITIZER_SYMBOLS) for name in names):
            raise
    return _attempt(link, files, [*extra, "-z", "undefs"])


def _without_unreached_code(link: DeviceLink) -> DeviceLink:
    """Writing out every unused member costs more than reading its symbols, and ties the cache key to it."""
    code = link.plan.taken + link.plan.lazy
    if (
        not link.plan.lazy
        or link.invocation.options.device_linker
        or not all(is_elf(each.content.view()) for each in code)
    ):
        return link
    try:
        return link._replace(plan=link.plan._replace(lazy=[each for each in needed_code(code) if each.lazy]))
    except LinkError:
        return link  # damage matters only in a member that is needed


def _attempt(link: DeviceLink, files: list[InputFile], extra: list[Argument]) -> Outcome:
    fat_archives = {each.place.archive for each in link.inputs.objects if each.code or each.damage}
    libraries = list({file.identity: file for file in files if _is_usable(file, fat_archives)}.values())
    begin, end = _start_files(files)
    arguments: list[Argument] = ["-shared", "-Bsymbolic", "--no-undefined", "--eh-frame-hdr"]
    arguments += [*map(Located, begin), *code_arguments(link), "--as-needed"]
    by_name = [file for file in libraries if file.searched and file.kind == identify.SHARED]
    for file in libraries:
        # Without a soname, a library is recorded as it was named; a path would tie the image to this folder.
        name = os.path.basename(file.path)
        tied = file.path if file.kind == identify.SHARED and not _has_soname(file.path) else ""
        arguments.append("-l:" + name if file in by_name and tied else Located(_as_operand(file.path), tied))
    folders = dict.fromkeys(
        os.path.dirname(file.path) for file in by_name if "-l:" + os.path.basename(file.path) in arguments
    )
    arguments += [*(Located("-L" + folder) for folder in folders), *extra, *map(Located, end)]
    linker = linker_flags(link, link.inputs.search_dirs + link.toolchain.runtime_dirs, static=False)
    compiler = compiler_flags(link)
    clang_options = ["-shared", "-nostdlib", "-flto"]
    return run_lld(link, compiler, linker, arguments, clang_options, (*begin, *files_read(libraries), *end))


def _as_operand(path: str) -> str:
    return os.path.join(".", path) if path.startswith(("-", "@")) else path


def _host_files(link: DeviceLink) -> list[InputFile]:
    machines = {each.machine for each in link.inputs.objects if each.machine} or {link.invocation.line.machine}
    is_like_host = link.invocation.line.container == ELF and machines <= {link.plan.target.machine, ""}
    return link.inputs.files if is_like_host else []


def _is_start_file(file: InputFile) -> bool:
    return file.kind == identify.OBJECT and os.path.basename(file.path).startswith(("crtbegin", "clang_rt.crtbegin"))


def _start_files(files: list[InputFile]) -> tuple[list[str], list[str]]:
    """They run the image's destructors when it is unloaded, rather than at exit when its code is gone."""
    for file in filter(_is_start_file, files):
        folder, name = os.path.split(file.path)
        name = name if name.startswith("clang_rt") else "crtbeginS.o"
        begin, end = os.path.join(folder, name), os.path.join(folder, name.replace("begin", "end"))
        if os.path.exists(begin) and os.path.exists(end):
            return [begin], [end]
    return [], []


def _is_usable(file: InputFile, fat_archives: set[str]) -> bool:
    if file.kind == identify.ARCHIVE:
        name = os.path.basename(file.path).removeprefix("lib").removeprefix("clang_rt.")
        return file.path not in fat_archives and not name.startswith(_SANITIZER_LIBRARIES)
    return file.kind == identify.SHARED and not is_offloading_library(file.path)


def is_offloading_library(path: str) -> bool:
    """Also true for what we cannot read, which we then do not pass on."""
    try:
        library = elf.ElfFile(read_file(path))
    except FormatError:
        return True
    return library.mentions(b".llvm.offloading") or (library.mentions(b"_entries\0") and library.mentions(b"offload"))


def _has_soname(path: str) -> bool:
    try:
        return elf.ElfFile(read_file(path)).has_soname()
    except FormatError:
        return False


def _host_only_members(link: DeviceLink) -> list[Argument]:
    """The plain members of archives that also have fat ones."""
    fat = {each.place for each in link.inputs.objects}
    mixed = [file for file in _host_files(link) if file.path in {place.archive for place in fat}]
    places = [place for place, _ in readable_objects(mixed) if place not in fat]
    members = [Extracted(f"{link.name}-host{at}.o", place.extent, place.label) for at, place in enumerate(places)]
    return on_offer(members)


def _system_files(link: DeviceLink) -> list[InputFile]:
    """What clang would give a shared OpenMP library for this target."""
    clang, cache, sysroot = link.toolchain.tool("clang"), link.workspace.cache, link.invocation.line.sysroot
    question = [f"--target={link.plan.target.triple}", "-shared", "-lomp", "-lm"]
    question += [f"--sysroot={sysroot}"] * bool(sysroot and sysroot != "/" and _host_files(link))
    key = make_key("system libraries", [("clang", file_identity(clang)), *(("word", word) for word in question)])
    answer = cache.recall(key)
    if not answer or not all(map(os.path.exists, answer[0])):
        from pylinkwrap.cmdline import cc

        said = cc.read(clang, question)
        objects = [each.name for each in said.requests if each.how == line.FILE and os.path.isabs(each.name)]
        answer = (objects, [each.name for each in said.requests if each.how == line.LIBRARY], said.search_dirs)
        cache.remember(key, answer)
    host = HostLine([], [], link.toolchain.runtime_dirs + answer[2], machine=link.plan.target.machine, sysroot=sysroot)
    search = Search(host, LinkerHabits(is_lld=lambda: False))
    for request in [Request(name, line.FILE) for name in answer[0]] + [Request(n, line.LIBRARY) for n in answer[1]]:
        search.follow(request)
    return search.files


def read_image(image: memoryview, target: Target) -> Contents:
    file = elf.ElfFile(image)
    exported = [each for each in file.symbol_table() if each.section and each.binding != elf.STB_LOCAL]
    kernels = {each.name: "" for each in exported if each.type != elf.STT_OBJECT}
    faults = (f"the image is code for {file.machine}",) * (file.machine != target.machine)
    return Contents(
        kernels,
        frozenset(each.name for each in exported if each.type != elf.STT_FUNC),
        faults=faults,
        marks_kernels=False,
    )


BACKEND = Backend((OPENMP,), link_image, read_image, lambda content: "")
