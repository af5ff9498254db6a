"""The CPU device: a shared library that libomptarget loads into the host process."""

from __future__ import annotations

from pylinkwrap.devices import cpu_libraries
from pylinkwrap.devices.backends import Backend, Contents
from pylinkwrap.devices.code import needed_code
from pylinkwrap.devices.flags import compiler_flags, linker_flags
from pylinkwrap.devices.job import Argument, DeviceLink, Located, Outcome
from pylinkwrap.devices.lld import code_arguments, on_offer, run_lld
from pylinkwrap.devices.target import Target
from pylinkwrap.devices.undefined import undefined_names
from pylinkwrap.errors import DeviceLinkFailed, LinkError
from pylinkwrap.formats import elf
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.inputs.search import InputFile, files_read

# A process has one sanitizer runtime. The image must find the program's when it is loaded.
_SANITIZER_SYMBOLS = ("__asan_", "__hwasan_", "__lsan_", "__msan_", "__tsan_", "__ubsan_", "__sanitizer_", "__sancov_")


def link_image(link: DeviceLink) -> Outcome:
    """Try with little, which is quick and stays cached longest; offer more only for undefined symbols."""
    files = cpu_libraries.host_files(link)
    if not cpu_libraries.start_files(files)[0]:
        files = files + cpu_libraries.system_files(link)
    narrow, libraries = _narrowed(link, cpu_libraries.usable_libraries(files, link))
    try:
        return _attempt(narrow, files, libraries, [])
    except DeviceLinkFailed as failure:
        if not undefined_names(failure.output):
            raise
    libraries = cpu_libraries.usable_libraries(files + cpu_libraries.system_files(link), link)
    members = on_offer(cpu_libraries.host_only_members(link))
    try:
        return _attempt(link, files, libraries, [*members, "--error-limit=0"])
    except DeviceLinkFailed as failure:
        names = undefined_names(failure.output)
        if not names or not all(name.startswith(_SANITIZER_SYMBOLS) for name in names):
            raise
    return _attempt(link, files, libraries, [*members, "-z", "undefs"])


def _narrowed(link: DeviceLink, libraries: list[InputFile]) -> tuple[DeviceLink, list[InputFile]]:
    """Without the lazy code and the libraries that the kernels do not reach."""
    code = link.plan.taken + link.plan.lazy
    narrow = link
    try:
        is_cheap_to_read = link.plan.lazy and all(is_elf(each.content.view()) for each in code)
        if is_cheap_to_read and not link.invocation.options.device_linker:
            narrow = link._replace(plan=link.plan._replace(lazy=[each for each in needed_code(code) if each.lazy]))
        return narrow, cpu_libraries.without_unused(libraries, narrow)
    except LinkError:
        return link, libraries  # damage matters only in what is needed, and ld.lld will tell


def _attempt(link: DeviceLink, files: list[InputFile], libraries: list[InputFile], extra: list[Argument]) -> Outcome:
    begin, end = cpu_libraries.start_files(files)
    arguments: list[Argument] = ["-shared", "-Bsymbolic", "--no-undefined", "--eh-frame-hdr"]
    arguments += [*map(Located, begin), *code_arguments(link)]
    arguments += ["--as-needed", *cpu_libraries.library_arguments(libraries), *extra, *map(Located, end)]
    linker = linker_flags(link, link.inputs.search_dirs + link.toolchain.runtime_dirs, static=False)
    reads = (*begin, *files_read(libraries), *end)
    return run_lld(link, compiler_flags(link), linker, arguments, ["-shared", "-nostdlib", "-flto"], reads)


def read_image(image: memoryview, target: Target) -> Contents:
    file = elf.ElfFile(image)
    exported = [each for each in file.symbol_table() if each.section and each.binding != elf.STB_LOCAL]
    kernels = {each.name: "" for each in exported if each.type != elf.STT_OBJECT}
    variables = frozenset(each.name for each in exported if each.type != elf.STT_FUNC)
    faults = () if file.machine == target.machine else (f"the image is code for {file.machine}",)
    return Contents(kernels, variables, faults=faults, marks_kernels=False)


BACKEND = Backend((OPENMP,), link_image, read_image, lambda content: "")
