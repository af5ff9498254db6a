"""Checks that a linked file will load, with its libraries and its CPU images.

The link and `verify` run `FILE_CHECKS`.
"""

from __future__ import annotations

import os
from itertools import product

from pylinkwrap.devices.table import loads_into_the_process
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.entries import is_entry_section
from pylinkwrap.formats.needed_names import needed_names
from pylinkwrap.host.inputs.index import SymbolFinder, open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import Loader, needed_by
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.model.findings import ERROR, NOT_CHECKED, WARN, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.producers.table import INTEL, producers_in_output
from pylinkwrap.record import Record
from pylinkwrap.runtimes import openmp
from pylinkwrap.runtimes.table import OPENMP, RUNTIMES, SYCL, preferred_runtime
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.verification.checks import wording
from pylinkwrap.verification.files.linked import LinkedFile, is_static_program

_MOST_REPORTED = 5


class Compiled(Record):
    """The compiler that made some of a file's OpenMP code."""

    llvm: int  # its major version
    label: str  # an object that it compiled
    on_cpu: bool  # it has kernels for the CPU device, which that compiler's code launches


class Subject(Record):
    """A linked file to check, and what is known about it. A link knows more than `verify` can read from the file."""

    path: str
    file: LinkedFile | None  # None if we cannot read it
    elf: ElfFile | None  # None for Windows
    images: list[Image]
    runtimes: set[str]  # the runtimes that it registers images with
    loader: Loader
    libraries: list[str]  # the shared libraries that it needs and that may have entries
    compilers: list[Compiled]
    archives: tuple[str, ...] = ()  # the archives that it was linked with
    may_share_code: bool = True
    may_have_other_images: bool = True  # images that a compiler's own tools have linked
    lacking_a_loader: str = ERROR  # the severity if a program names no loader, which may be on purpose


def check_file(subject: Subject) -> list[Finding]:
    """Run every check on the file. If a check cannot read the file, add a warning and go on to the next check."""
    findings = []
    for check in FILE_CHECKS:
        try:
            findings += check(subject)
        except InputError as error:
            findings.append(Finding(NOT_CHECKED, f"{subject.path} was not fully checked: {error.message}"))
    return findings


def _check_start(subject: Subject) -> list[Finding]:
    """Report a program that needs shared libraries and names no dynamic loader."""
    needed = needed_by(subject.elf)
    if not needed or subject.elf is None or not is_static_program(subject.elf):
        return []
    problem = f"{subject.path} needs the shared library {needed[0]} and names no loader, so it cannot start"
    return [Finding(subject.lacking_a_loader, f"{problem}. Link it without -static, and with -dynamic-linker")]


def _check_images(subject: Subject) -> list[Finding]:
    """Check that the dynamic loader can load each CPU image, unless the link already knows that it can."""
    if not subject.elf:
        return []

    findings = []
    for image in subject.images:
        if not image.is_known_to_be_complete and loads_into_the_process(image):
            findings += _undefined_symbols(image, subject.path, subject.elf, subject.loader)
            findings += _renamed_libraries(image, subject.path, subject.elf, subject.loader)
    return findings


def _check_shared_code(subject: Subject) -> list[Finding]:
    """Check that the device code which the file imported from its libraries is still the code they export."""
    if not subject.may_share_code:
        return []
    from pylinkwrap.shared_libraries.checks import check_sharing  # it needs msgpack

    return check_sharing(subject.path, subject.loader)


def _check_images_of_other_tools(subject: Subject) -> list[Finding]:
    """Report the device functions that Intel's images import and that no module exports.

    Only a program is checked, because a library may expect the program to define a function.
    """
    file = subject.elf
    if file is None or not subject.may_have_other_images or not file.sections_named(".interp"):
        return []
    libraries = {}
    sections = list(file.section_names(b""))
    for path in subject.loader.all_libraries_of(file, subject.path).values():
        if path and (library := open_elf(path)):
            libraries[path] = library
            sections += library.section_names(b"")
    if INTEL not in producers_in_output(sections):
        return []
    from pylinkwrap.producers.intel.modules import unresolved_imports

    problems = list(dict.fromkeys(unresolved_imports(file, libraries)))
    return [Finding(ERROR, f"{subject.path}: {text}", is_silent=True) for text in problems[:_MOST_REPORTED]]


def _check_libraries(subject: Subject) -> list[Finding]:
    """Report the needed libraries that were linked without a linker wrapper.

    This happens with libtool, for example, which drops the options that put a wrapper into a library's link.
    """
    findings = []
    for path in subject.libraries:
        library = open_elf(path)
        if library is None or not unless_damaged(library.has_entries, False) or _registers_images(library):
            continue

        # An ordinary link does not get here, and so need not import the readers of images.
        from pylinkwrap.verification.checks.entries import entries_without_images
        from pylinkwrap.verification.files.inspected import read_for_inspection

        try:
            inspected_files = list(read_for_inspection(path))
        except InputError as error:
            findings.append(Finding(WARN, f"{error.message}, so its kernels were not checked"))
            continue
        for inspected in inspected_files:
            if problem := entries_without_images(inspected):
                has_only_variables = all(entry.size for entry in inspected.entries)
                findings.append(Finding(WARN if has_only_variables else ERROR, problem))
    return findings


def _registers_images(library: ElfFile) -> bool:
    """Tell whether the library calls the registration function.

    Only a linker wrapper adds that call, so the images need not be read.
    """
    return library.may_name(RUNTIMES[preferred_runtime(set())].register_function.encode())


def _renamed_libraries(image: Image, path: str, file: ElfFile, loader: Loader) -> list[Finding]:
    """Report each library that a CPU image needs under its old name, after a tool renamed it for the host code.

    auditwheel, for example, renames `libz.so.1` to `libz-1a2b.so.1`. An image with room for new names is not reported,
    because it gets the new names when it is loaded.
    """
    code = ElfFile(image.content.view())
    host_libraries = loader.all_libraries_of(file, path)

    findings = []
    for name in needed_by(code):
        if name in host_libraries or needed_names(code):
            continue
        for other in host_libraries:
            if other.startswith(name.partition(".")[0] + "-"):
                problem = f"the image for {image.target} in {path} needs {name}, and {path} has {other} in its place"
                fix = f"Link {path} again with this pylinkwrap, before its libraries are renamed"
                findings.append(Finding(ERROR, f"{problem}, so both would be loaded. {fix}"))
    return findings


def _undefined_symbols(image: Image, path: str, file: ElfFile, loader: Loader) -> list[Finding]:
    """Report the symbols that a CPU image imports, and that neither the file nor any library defines."""
    code = ElfFile(image.content.view())
    image_libraries = loader.all_libraries_of(code, path)
    host_libraries = loader.all_libraries_of(file, path)
    libraries = [host_libraries.get(name) or library for name, library in (host_libraries | image_libraries).items()]
    if not all(libraries):
        return []  # a library that is not on this machine may define anything

    imports = set(code.strong_imports().values())
    modules = [InputFile(module, identify.SHARED) for module in (path, *filter(None, libraries))]
    undefined = imports - SymbolFinder(modules).defined(imports)
    if not undefined:
        return []
    severity = ERROR if file.is_program else WARN  # the program that loads a library may define them
    return [Finding(severity, wording.undefined(image, tuple(sorted(undefined))))]


def _check_second_openmp_runtime(subject: Subject) -> list[Finding]:
    """Report a second OpenMP runtime beside LLVM's. A static runtime is recognised by its name in its own messages."""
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
    """Tell whether the loader will bind any of the file's imports to the library `name`.

    Each import goes to the first library that defines it. If we cannot find the library, we assume that it is called.
    """
    imports = set(file.strong_imports().values())
    for needed, path in subject.loader.libraries_of(file, subject.path).items():
        defined = SymbolFinder([InputFile(path, identify.SHARED)]).defined(imports) if path else set()
        if needed == name:
            return bool(defined) or not path
        imports -= defined
    return False


def _check_runtime_versions(subject: Subject) -> list[Finding]:
    """Report OpenMP code whose compiler launches kernels differently from the runtime that the file needs."""
    findings = []
    needed = sorted(map(os.path.basename, needed_by(subject.elf)))
    for (llvm, label, on_cpu), library in product(subject.compilers, needed):
        if version := openmp.unfit_version(library, llvm, on_cpu=on_cpu):
            problem = f"{label} is from LLVM {llvm}, and {library} is from LLVM {version}"
            fix = f"Link with the runtime of LLVM {llvm}, or compile with clang {version}"
            findings.append(Finding(ERROR, f"{problem}, which launches kernels differently. {fix}"))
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
    """Report pairs of entries that have the same host address, which no runtime can tell apart."""
    label = subject.path
    findings = []
    pairs = subject.file.entries_with_one_address() if subject.file else []
    for first, second in pairs[:_MOST_REPORTED]:
        if first.name == second.name:
            problem = f"{label} has two copies of {describe(first.name)} on the device, and one on the host"
            fix = "One is in the image of a link with -r; link the objects that it was made from instead"
        else:
            problem = f"in {label}, the entries of {describe(first.name)} and {describe(second.name)} have one address"
            fix = "No runtime can tell them apart. Link without what merged them, such as --icf=all or /opt:icf"
        findings.append(Finding(ERROR, f"{problem}. {fix}", is_silent=True))
    return findings


def _check_divided_entries(subject: Subject) -> list[Finding]:
    """Report a file with two sections of entries that have one name. mold gives the runtime only the last of them."""
    sections = [section for section in subject.file.sections if is_entry_section(section.name)] if subject.file else []
    last = {section.name: section for section in sections}
    if all(section is last[section.name] or not section.content for section in sections):
        return []
    problem = f"{subject.path} has its entries in two sections of one name, so some kernels would not be registered"
    cause = "mold does that if only some objects were compiled with -fno-pic"
    return [Finding(ERROR, f"{problem}. {cause}. Compile all with -fPIC, or use another linker")]


FILE_CHECKS = (
    _check_start,
    _check_images,
    _check_addresses,
    _check_divided_entries,
    _check_second_openmp_runtime,
    _check_libraries,
    _check_images_of_other_tools,
    _check_shared_code,
    _check_runtime_versions,
    _check_sycl_runtime,
)
