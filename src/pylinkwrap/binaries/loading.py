"""Will the loader give a finished ELF file, and its CPU images, what they need?"""

from __future__ import annotations

from pylinkwrap.binaries.checks import entries_without_images
from pylinkwrap.binaries.finished import is_program, is_static_program
from pylinkwrap.binaries.units import read_units
from pylinkwrap.devices.image import Image
from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.index import Index, open_elf, unless_damaged
from pylinkwrap.inputs.loader import Loader, needed_by
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.kernels import wording
from pylinkwrap.kernels.findings import ERROR, WARN, Finding
from pylinkwrap.runtimes.table import RUNTIMES, preferred_kind, runtime_for


def check_loading(path: str, file: ElfFile, images: list[Image], loader: Loader) -> list[Finding]:
    needed = needed_by(file)
    if needed and is_static_program(file):
        problem = f"{path} is linked statically and needs the shared library {needed[0]}, so it cannot start"
        return [Finding(ERROR, f"{problem}. Link it without -static")]
    unsure = [image for image in images if not image.is_known_to_be_complete and loads_into_the_process(image)]
    findings = [finding for image in unsure for finding in _undefined_symbols(image, path, file, loader)]
    return findings + _rival_runtimes(path, needed, {kind for image in images for kind in image.kinds})


def check_libraries(paths: list[str]) -> list[Finding]:
    """libtool, for one, drops the options that put a wrapper into the link of a library."""
    findings = []
    for path in paths:
        library = open_elf(path)
        if library is None or not unless_damaged(library.has_entries, False) or _registers_images(library):
            continue
        try:
            units = list(read_units(path))
        except InputError:
            continue  # the linker has accepted it
        for unit in units:
            if problem := entries_without_images(unit):
                findings.append(Finding(WARN if all(entry.size for entry in unit.entries) else ERROR, problem))
    return findings


def _registers_images(library: ElfFile) -> bool:
    """Only a wrapper adds this call. Seeing it spares reading the images."""
    return library.may_name(RUNTIMES[preferred_kind(set())].register_function.encode())


def _undefined_symbols(image: Image, path: str, file: ElfFile, loader: Loader) -> list[Finding]:
    code = ElfFile(image.content.view())
    of_the_image, of_the_host = loader.all_libraries_of(code, path), loader.all_libraries_of(file, path)
    libraries = [of_the_host.get(name) or library for name, library in (of_the_host | of_the_image).items()]
    if not all(libraries):
        return []  # one that is not on this machine may define anything
    imports = set(code.strong_imports().values())
    undefined = imports - Index([InputFile(found, identify.SHARED) for found in (path, *libraries)]).defined(imports)
    severity = ERROR if is_program(file) else WARN  # the program that loads a library may have them
    return [Finding(severity, wording.undefined(image, tuple(sorted(undefined))))] if undefined else []


def _rival_runtimes(path: str, needed: list[str], kinds: set[str]) -> list[Finding]:
    return [
        Finding(
            WARN,
            f"{path} has two {RUNTIMES[kind].title} runtimes, {name} and LLVM's. Each counts its own threads, so"
            " parallel regions can give wrong results. Link with clang, or with -lomp in place of gcc's -fopenmp",
        )
        for kind in sorted(kinds & RUNTIMES.keys())
        for name in needed
        if name.startswith(runtime_for(kind).rival_libraries)
    ]
