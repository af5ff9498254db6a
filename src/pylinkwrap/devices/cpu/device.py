"""Defines the CPU device, whose image is a shared library that libomptarget loads into the host process."""

from __future__ import annotations

from pylinkwrap.device_link.linker_flags import LinkerFlags, linker_flags, linker_words
from pylinkwrap.device_link.lld import LldLink, code_arguments, link_with_lld
from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.devices.base import Device
from pylinkwrap.devices.cpu.imports import fill_in_later, find_imports, stand_in_arguments
from pylinkwrap.devices.cpu.libraries import (
    host_files,
    library_arguments,
    renamable_libraries,
    run_path,
    start_files,
    system_files,
    usable_libraries,
    without_unused,
)
from pylinkwrap.devices.cpu.offloading_libraries import libraries_behind, with_host_functions
from pylinkwrap.errors import InputError, Undefined
from pylinkwrap.formats import elf
from pylinkwrap.formats.identify import is_elf
from pylinkwrap.formats.needed_names import ROOM
from pylinkwrap.host.inputs.search import InputFile, files_read
from pylinkwrap.jobs.job import Argument, Located
from pylinkwrap.model.image import ELF, Image, ImageContents, exports_of, form_of
from pylinkwrap.model.target import Target, Traits
from pylinkwrap.symbols.mangling import demangle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe

# A process has one sanitizer runtime. The image must find the program's when it is loaded.
_SANITIZER_SYMBOLS = ("__asan_", "__hwasan_", "__lsan_", "__msan_", "__tsan_", "__ubsan_", "__sanitizer_", "__sancov_")


class Cpu(Device):
    """The host's processor as an offload device, whose image is a shared library."""

    title = "CPU device"
    programs = ("ld.lld", "clang")
    traits = Traits(links_with_lld=True, can_export_symbols=True, chooses_by_processor=False)

    def link(self, link: DeviceLink) -> Recipe:
        """Return the recipe for the image. It tries up to four links, each with more libraries than the last.

        The first has only what the kernels plainly use, which is quick and stays cached longest. The next is tried only
        if symbols remain undefined.
        """
        files = host_files(link)
        if not start_files(files).begin:
            files = files + system_files(link)
        narrow, libraries = _narrowed(link, usable_libraries(files, link))
        try:
            return (yield from _attempt(narrow, files, libraries, []))
        except Undefined:
            files = files + libraries_behind(link)
            libraries = usable_libraries(files + system_files(link), link)
        try:
            return (yield from _attempt(link, files, libraries, ["--error-limit=0"]))
        except Undefined as failure:
            offloading = with_host_functions(failure.symbols, files, link)
            if not offloading and not _are_left_to_the_loader(failure, link):
                raise
        if offloading:
            libraries += offloading
            try:
                return (yield from _attempt(link, files, libraries, ["--error-limit=0"]))
            except Undefined as failure:
                if not _are_left_to_the_loader(failure, link):
                    raise
        return (yield from _attempt(link, files, libraries, ["-z", "undefs"]))

    def libraries(self, link: DeviceLink) -> list[InputFile]:
        return _linker_flags(link).libraries if link.plan.linker_arguments else []

    def read(self, image: memoryview, target: Target) -> ImageContents:
        file = elf.ElfFile(image)
        faults = () if file.machine == target.machine else (f"the image is code for {file.machine}",)
        return exports_of(file)._replace(faults=faults)


def with_imports(link: DeviceLink) -> DeviceLink:
    """Return the link with the symbols that its image takes from the program, and the members that it copies."""
    imports, copied_members = find_imports(link, DEVICE.libraries(link))
    return link._replace(imports=tuple(imports), copied_members=tuple(copied_members))


def tied_to_the_program(image: Image, link: DeviceLink) -> Image:
    """Return the image with the places for its imports, and with the libraries that packaging may rename."""
    if link.imports or link.copied_members:
        content, pointers = fill_in_later(image.content, link)
        image = image._replace(content=content, pointers=tuple(pointers), imports=link.imports)
    if is_elf(image.content.view()):
        image = image._replace(libraries=tuple(renamable_libraries(elf.ElfFile(image.content.view()), link)))
    return image


def _narrowed(link: DeviceLink, libraries: list[InputFile]) -> tuple[DeviceLink, list[InputFile]]:
    """Return the link without the lazy objects, and the libraries without those, that the kernels do not reach."""
    if link.plan.linker_arguments:  # they may ask for anything
        return link, libraries
    code = link.plan.symbols.objects
    narrow = link
    try:
        # Bitcode is slow to read, so this is done only for machine code.
        if link.plan.lazy and all(form_of(device_object.content) == ELF for device_object in code):
            narrow = link._replace(plan=link.plan.with_code(link.plan.symbols.linked))
        return narrow, without_unused(libraries, narrow)
    except InputError:
        return link, libraries  # damage matters only in what is needed, and ld.lld will tell


def _are_left_to_the_loader(failure: Undefined, link: DeviceLink) -> bool:
    """Tell whether all the undefined symbols are ones that the loader will find in the program."""
    thread_local: set[str] = set()
    for imported in link.imports:
        if imported.is_thread_local:
            thread_local.update((imported.name, demangle(imported.name)))
    return all(name.startswith(_SANITIZER_SYMBOLS) or name in thread_local for name in failure.symbols)


def _linker_flags(link: DeviceLink) -> LinkerFlags:
    """Parse the user's options for this device linker, searching the host link's folders and the toolchain's."""
    search_dirs = link.inputs.search_dirs + link.parent.toolchain.runtime_dirs
    return linker_flags(link, linker_words(link), search_dirs, static=False)


def _attempt(link: DeviceLink, files: list[InputFile], libraries: list[InputFile], extra: list[Argument]) -> Recipe:
    """Return the recipe for one link of the image, with these libraries and extra options."""
    start = start_files(files)
    arguments: list[Argument] = ["-shared", "-Bsymbolic", "--no-undefined", "--eh-frame-hdr", f"-soname={ROOM}"]
    arguments += [*map(Located, start.begin), *code_arguments(link), *stand_in_arguments(link)]
    arguments += ["--as-needed", *library_arguments(libraries), *extra, *map(Located, start.end)]
    arguments += [f"-rpath={folder}" for folder in run_path(libraries, link)]
    linker = _linker_flags(link)
    reads = (*start.begin, *files_read(libraries), *start.end)
    return link_with_lld(link, LldLink(arguments, linker, ["-shared", "-nostdlib", "-flto"], reads, may_fail=True))


DEVICE = Cpu()
