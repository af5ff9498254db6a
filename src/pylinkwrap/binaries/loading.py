"""Will the loader give a finished ELF file, and its CPU images, what they need?"""

from __future__ import annotations

import os

from pylinkwrap.binaries.checks import entries_without_images
from pylinkwrap.binaries.units import read_units
from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.inputs.index import Index, open_elf, unless_damaged
from pylinkwrap.inputs.loader import Loader, needed_by
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.kernels import wording
from pylinkwrap.kernels.findings import ERROR, WARN, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.runtimes.finished import is_program, is_static_program
from pylinkwrap.runtimes.table import RUNTIMES, preferred_kind, runtime_for


def check_start(path: str, file: ElfFile, severity: str) -> list[Finding]:
    needed = needed_by(file)
    if not needed or not is_static_program(file):
        return []
    problem = f"{path} needs the shared library {needed[0]} and names no loader, so it cannot start"
    return [Finding(severity, f"{problem}. Link it without -static, and with -dynamic-linker")]


def check_loading(path: str, file: ElfFile, images: list[Image], loader: Loader) -> list[Finding]:
    unsure = [image for image in images if not image.is_known_to_be_complete and loads_into_the_process(image)]
    return [finding for image in unsure for finding in _undefined_symbols(image, path, file, loader)]


def check_libraries(paths: list[str]) -> list[Finding]:
    """libtool, for one, drops the options that put a wrapper into the link of a library."""
    findings = []
    for path in paths:
        library = open_elf(path)
        if library is None or not unless_damaged(library.has_entries, False) or _registers_images(library):
            continue
        try:
            units = list(read_units(path))
        except InputError as error:
            findings.append(Finding(WARN, f"{error.message}, so its kernels were not checked"))
            continue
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


def check_rivals(path: str, file: ElfFile, kinds: set[str], archives: list[str]) -> list[Finding]:
    """A runtime that was copied in from one of the link's `archives` has its name in its messages."""
    findings = []
    for kind in sorted(kinds & RUNTIMES.keys()):
        rivals = runtime_for(kind).rival_libraries
        found = [name for name in needed_by(file) if name.partition(".")[0] in rivals]
        static = (name for name in map(os.path.basename, archives) if name.removesuffix(".a") in rivals)
        found += [name for name in static if contains(file.view, encode(name.removesuffix(".a")))]
        advice = "so parallel regions would go wrong. Link with -lomp in place of -lgomp or gcc's -fopenmp"
        for name in found:
            problem = f"{path} has two {RUNTIMES[kind].title} runtimes, {name} and LLVM's"
            findings.append(Finding(ERROR, f"{problem}. Each counts its own threads, {advice}"))
    return findings


def check_runtime_version(kind: str, llvm: int, label: str, needed: set[str]) -> list[Finding]:
    """`label` names code for that runtime from that LLVM."""
    findings = []
    for library in sorted(needed) if kind in RUNTIMES else ():
        if version := runtime_for(kind).too_old_for(llvm, library):
            problem = f"{label} is from LLVM {llvm}, and {library} is from LLVM {version}"
            way_out = f"Link with the runtime of LLVM {llvm}, or compile with clang {version}"
            findings.append(Finding(ERROR, f"{problem}, which launches kernels differently. {way_out}"))
    return findings
