"""Will a finished file load, with its libraries and CPU images? `FILE_CHECKS` is the list for the link and `verify`."""

from __future__ import annotations

import os
from itertools import product

from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.needed_names import needed_names
from pylinkwrap.host.inputs.index import SymbolFinder, open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import Loader, needed_by
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.model.findings import ERROR, WARN, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.producers.table import INTEL, producers_in_output
from pylinkwrap.record import Record
from pylinkwrap.runtimes import openmp
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, SYCL, preferred_runtime
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.verification.checks import wording
from pylinkwrap.verification.checks.units import entries_without_images
from pylinkwrap.verification.files.finished import FinishedFile, is_static_program
from pylinkwrap.verification.files.units import read_units

_MOST_REPORTED = 5


class Compiled(Record):
    """Who made some of a file's OpenMP code."""

    llvm: int
    label: str
    on_cpu: bool  # it has kernels for the CPU device, which that compiler's code launches


class Subject(Record):
    """A finished file, and what is known about it. The link knows more than `verify` can read."""

    path: str
    file: FinishedFile | None  # None if we cannot read it
    elf: ElfFile | None  # None for Windows
    images: list[Image]
    runtimes: set[str]  # the runtimes that it registers images with
    loader: Loader
    libraries: list[str]  # those that it needs, and that may have entries
    compilers: list[Compiled]
    archives: tuple[str, ...] = ()  # that it was linked with
    may_share_code: bool = True
    may_have_other_images: bool = True  # that a compiler's own tools have linked
    lacking_a_loader: str = ERROR  # the severity of that; a program may be meant to be started by the loader


def check_file(subject: Subject) -> list[Finding]:
    """A file that one check cannot read does not keep the others from theirs."""
    findings = []
    for check in FILE_CHECKS:
        try:
            findings += check(subject)
        except InputError as error:
            findings.append(Finding(WARN, f"{subject.path} was not fully checked: {error.message}"))
    return findings


def _check_start(subject: Subject) -> list[Finding]:
    needed = needed_by(subject.elf)
    if not needed or subject.elf is None or not is_static_program(subject.elf):
        return []
    problem = f"{subject.path} needs the shared library {needed[0]} and names no loader, so it cannot start"
    return [Finding(subject.lacking_a_loader, f"{problem}. Link it without -static, and with -dynamic-linker")]


def _check_images(subject: Subject) -> list[Finding]:
    path, file = subject.path, subject.elf
    unsure = [image for image in subject.images if not image.is_known_to_be_complete and loads_into_the_process(image)]
    checks = (_undefined_symbols, _renamed_libraries)
    return [each for image in unsure if file for check in checks for each in check(image, path, file, subject.loader)]


def _check_shared_code(subject: Subject) -> list[Finding]:
    if not subject.may_share_code:
        return []
    from pylinkwrap.shared_libraries.checks import check_sharing  # it needs msgpack

    return check_sharing(subject.path, subject.loader)


def _check_images_of_other_tools(subject: Subject) -> list[Finding]:
    """Only of a program, since a library may leave a function to that."""
    file = subject.elf
    if file is None or not subject.may_have_other_images or not file.sections_named(".interp"):
        return []
    found = {path: open_elf(path) for path in subject.loader.all_libraries_of(file, subject.path).values() if path}
    libraries = {path: library for path, library in found.items() if library}
    sections = [name for module in (file, *libraries.values()) for name in module.section_names(b"")]
    if INTEL not in producers_in_output(sections):
        return []
    from pylinkwrap.producers.intel import unresolved_imports

    problems = list(dict.fromkeys(unresolved_imports(file, libraries)))
    return [Finding(ERROR, f"{subject.path}: {text}", is_silent=True) for text in problems[:_MOST_REPORTED]]


def _check_libraries(subject: Subject) -> list[Finding]:
    """libtool, for one, drops the options that put a wrapper into the link of a library."""
    findings = []
    for path in subject.libraries:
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
    return library.may_name(RUNTIMES[preferred_runtime(set())].register_function.encode())


def _renamed_libraries(image: Image, path: str, file: ElfFile, loader: Loader) -> list[Finding]:
    """An image with room for new names gets them at load. A renamed library is known by how its name begins."""
    code, of_the_host = ElfFile(image.content.view()), loader.all_libraries_of(file, path)
    lacking = (name for name in needed_by(code) if name not in of_the_host and not needed_names(code))
    return [
        Finding(
            ERROR,
            f"the image for {image.target} in {path} needs {name}, and {path} has {other} in its place, so both would"
            f" be loaded. Link {path} again with this pylinkwrap, before its libraries are renamed",
        )
        for name in lacking
        for other in of_the_host
        if other.startswith(name.partition(".")[0] + "-")
    ]


def _undefined_symbols(image: Image, path: str, file: ElfFile, loader: Loader) -> list[Finding]:
    code = ElfFile(image.content.view())
    of_the_image, of_the_host = loader.all_libraries_of(code, path), loader.all_libraries_of(file, path)
    libraries = [of_the_host.get(name) or library for name, library in (of_the_host | of_the_image).items()]
    if not all(libraries):
        return []  # one that is not on this machine may define anything
    imports = set(code.strong_imports().values())
    undefined = imports - SymbolFinder([InputFile(found, identify.SHARED) for found in (path, *libraries)]).defined(
        imports
    )
    severity = ERROR if file.is_program else WARN  # the program that loads a library may have them
    return [Finding(severity, wording.undefined(image, tuple(sorted(undefined))))] if undefined else []


def _check_rivals(subject: Subject) -> list[Finding]:
    """Report a second OpenMP runtime beside LLVM's. A static one shows by its name in its messages."""
    file = subject.elf
    if file is None or OPENMP not in subject.runtimes or openmp.INTELS_LIBRARY in needed_by(file):
        return []

    rivals = []
    for name in needed_by(file):
        if name.partition(".")[0] in openmp.RIVAL_LIBRARIES and _is_called(name, file, subject):
            rivals.append(name)
    for name in map(os.path.basename, subject.archives):
        if name.removesuffix(".a") in openmp.RIVAL_LIBRARIES and contains(file.view, encode(name.removesuffix(".a"))):
            rivals.append(name)

    effect = "Each counts its own threads, so parallel regions would go wrong"
    fix = "Link with -lomp in place of -lgomp or gcc's -fopenmp"
    problems = [f"{subject.path} has two OpenMP runtimes, {name} and LLVM's" for name in rivals]
    return [Finding(ERROR, f"{problem}. {effect}. {fix}", is_silent=True) for problem in problems]


def _is_called(name: str, file: ElfFile, subject: Subject) -> bool:
    """Each call goes to the first library that has the function. One that we cannot find may have any."""
    imports = set(file.strong_imports().values())
    for needed, path in subject.loader.libraries_of(file, subject.path).items():
        own = SymbolFinder([InputFile(path, identify.SHARED)]).defined(imports) if path else set()
        if needed == name:
            return bool(own) or not path
        imports -= own
    return False


def _check_runtime_versions(subject: Subject) -> list[Finding]:
    findings, needed = [], sorted(map(os.path.basename, needed_by(subject.elf)))
    for (llvm, label, on_cpu), library in product(subject.compilers, needed):
        if version := openmp.unfit_version(library, llvm, on_cpu=on_cpu):
            problem = f"{label} is from LLVM {llvm}, and {library} is from LLVM {version}"
            way_out = f"Link with the runtime of LLVM {llvm}, or compile with clang {version}"
            findings.append(Finding(ERROR, f"{problem}, which launches kernels differently. {way_out}"))
    return findings


def _check_sycl_runtime(subject: Subject) -> list[Finding]:
    """Report SYCL images from LLVM's clang in a file that needs Intel's runtime."""
    if not any(SYCL in image.runtimes and image.target.machine.startswith("spirv") for image in subject.images):
        return []
    from pylinkwrap.runtimes.sycl import is_intels_library

    for library in filter(is_intels_library, map(os.path.basename, needed_by(subject.elf))):
        cause = f"{library} is Intel's, which cannot read the images of LLVM's clang"
        fix = "Compile with icpx, or link with LLVM's libsycl"
        return [Finding(ERROR, f"{subject.path} would crash at its start, since {cause}. {fix}")]
    return []


def _check_addresses(subject: Subject) -> list[Finding]:
    label, findings = subject.path, []
    pairs = subject.file.entries_with_one_address() if subject.file else []
    for first, second in pairs[:_MOST_REPORTED]:
        if first.name == second.name:
            problem = f"{label} has two copies of {describe(first.name)} on the device, and one on the host"
            cure = "A link with -r finished one of them; link the objects that it was made from instead"
        else:
            problem = f"in {label}, the entries of {describe(first.name)} and {describe(second.name)} have one address"
            cure = "No runtime can tell them apart. Link without what merged them, such as --icf=all or /opt:icf"
        findings.append(Finding(ERROR, f"{problem}. {cure}", is_silent=True))
    return findings


FILE_CHECKS = (
    _check_start,
    _check_images,
    _check_addresses,
    _check_rivals,
    _check_libraries,
    _check_images_of_other_tools,
    _check_shared_code,
    _check_runtime_versions,
    _check_sycl_runtime,
)
