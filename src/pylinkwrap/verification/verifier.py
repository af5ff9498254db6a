"""Runs all checks of `verify` on one argument: a program or library with its libraries, an archive, or a wheel."""

from __future__ import annotations

import os
from collections.abc import Callable

from pylinkwrap.errors import LinkError, NoSections
from pylinkwrap.formats.elf import ENTRIES_MARKER, ElfFile
from pylinkwrap.formats.object_file import OFFLOAD_SECTION, SHARED_CODE_SECTION, WRAPPER_MARKER
from pylinkwrap.host.inputs.collect import has_fat_binary
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.host.inputs.versions import llvm_of
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.model.findings import ERROR, NOT_CHECKED, WARN, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import HIP, OPENMP
from pylinkwrap.symbols.mangling import describe, is_target_region
from pylinkwrap.system.wording import first_few
from pylinkwrap.verification.checks.entries import check_entries, entries_without_images
from pylinkwrap.verification.checks.handles import check_cuda_runtimes, check_handles
from pylinkwrap.verification.checks.host_code import RegisteredKernels, check_host_code, removed_kernel
from pylinkwrap.verification.checks.imported import ImportedEntries
from pylinkwrap.verification.checks.libraries import check_libraries
from pylinkwrap.verification.checks.loading import Compiled, Subject, check_file
from pylinkwrap.verification.coverage import ModuleCode
from pylinkwrap.verification.files.fat_binaries import runtimes_of
from pylinkwrap.verification.files.inspected import InspectedFile, read_for_inspection
from pylinkwrap.verification.files.linked import LinkedFile
from pylinkwrap.verification.files.other_places import fat_binaries_in_data, kpack_note
from pylinkwrap.verification.files.parts import ShowProgress
from pylinkwrap.verification.files.wheels import OpenedInput
from pylinkwrap.verification.results import Results, Topic

_MARKERS = (
    ENTRIES_MARKER,
    WRAPPER_MARKER,
    b"fatbin",
    b"__CLANG_OFFLOAD_BUNDLE",
    b".gnu.offload_",
    OFFLOAD_SECTION.encode(),
    SHARED_CODE_SECTION.encode(),
)


class Verifier:
    """Checks the files of one argument. The outcome is in `results`, `modules` and `has_device_code`.

    `check_leaks` returns the errors about device-only symbols in a file's host code.
    """

    def __init__(
        self,
        gpus: list[Target],
        check_leaks: Callable[[str, ElfFile | None, list[str]], list[Finding]],
        cache: Cache,
        progress: ShowProgress | None,
    ) -> None:
        self.results = Results(gpus)
        self.modules: list[ModuleCode] = []
        self.named_modules: list[ModuleCode] = []  # those that are not only libraries of the argument
        self.has_device_code = False
        self._check_leaks = check_leaks
        self._cache = cache
        self._progress = progress
        self._imported_entries = ImportedEntries()
        self._kernels: dict[str, RegisteredKernels] = {}  # for each linked file that is checked, by its real path

    def check(self, opened: OpenedInput) -> None:
        """Check each file of the argument. A file that cannot be read fails."""
        for path in opened.files:
            try:
                self._check_named_file(path, opened)
            except NoSections as error:
                self.results.skip(Topic.FILES, 1, path, error.message.removeprefix(f"{path}: "))
            except LinkError as error:
                self.results.add(Topic.FILES, 1, path, [Finding(ERROR, error.message)])

    def _check_named_file(self, path: str, opened: OpenedInput) -> None:
        """Check an object, the members of an archive, a file of device code, or a linked file with its libraries."""
        has_objects = False
        for inspected in read_for_inspection(path, self._progress):
            if opened.folder and not inspected.has_host_code:
                self.has_device_code = True
                reason = "host code loads such files by itself, so we cannot tell which of them a GPU needs"
                self.results.skip(Topic.FAT_BINARIES, 1, path, reason)
                continue
            if module := self._check_module(inspected):
                self.named_modules.append(module)
            self._note_code_in_data(inspected)
            if inspected.is_binary and (not opened.folder or inspected.has_device_code):
                self._check_process(inspected, opened)
            has_objects = has_objects or (inspected.has_host_code and not inspected.is_binary)
        if has_objects:
            self._add_file_findings(path, self._check_leaks(path, None, []))

    def _check_module(self, inspected: InspectedFile, *, is_dependency: bool = False) -> ModuleCode | None:
        """Check the entries and the registered symbols of one file or member. Return its code, if it has any."""
        real_path = os.path.realpath(inspected.origin.path)
        if inspected.is_binary and real_path in self._kernels:
            return next((module for module in self.modules if module.label == inspected.label), None)
        self._check_entries(inspected, is_dependency=is_dependency)
        self._imported_entries.add_library(inspected)

        kpack = kpack_note(inspected.as_elf())
        if kpack:
            self.results.skip(Topic.KERNELS, None, inspected.label, kpack)
        kernels = RegisteredKernels() if kpack else check_host_code(inspected, self.results)
        if inspected.is_binary:
            self._kernels[real_path] = kernels
        if not (kpack or inspected.has_device_code):
            return None

        self.has_device_code = True
        module = ModuleCode(
            inspected.label,
            is_linked=inspected.is_binary or not inspected.has_host_code,
            fat_binaries=[fat_binary.without_code() for fat_binary in inspected.fat_binaries],
            read_unlinked=inspected.read_unlinked,
            registered=kernels.all,
            absent=kernels.absent,
            unread_runtimes={HIP} if kpack else set(),
        )
        self.modules.append(module)
        return module

    def _check_entries(self, inspected: InspectedFile, *, is_dependency: bool) -> None:
        """Check a file's images, and bind its entries to them."""
        label = inspected.label
        findings = check_entries(inspected)
        if is_dependency and entries_without_images(inspected) and all(entry.size for entry in inspected.entries):
            findings = [finding._replace(severity=WARN) for finding in findings]  # no kernel may ever use them

        opaque = [image for image in inspected.images if image.contents.is_opaque]
        entries = {(entry.runtime, entry.name) for entry in inspected.entries}
        trusted = {entry for entry in entries if entry[0] in runtimes_of(opaque)}
        if inspected.is_deferred and not inspected.images:
            trusted = entries
        self.results.add(Topic.IMAGES, len(inspected.images), label, [] if entries else findings)
        self.results.add(Topic.ENTRIES, len(entries - trusted), label, findings if entries else [])

        unreadable = sum(len(fat_binary.unreadable) for fat_binary in inspected.fat_binaries)
        reason = "pylinkwrap cannot read NVIDIA's IR for LTO, nor a kind of code that is newer than itself"
        self.results.skip(Topic.IMAGES, unreadable, label, reason)

        reason = "pylinkwrap cannot list the symbols of their image"
        if not inspected.is_deferred:
            self.results.skip(Topic.ENTRIES, len(trusted), label, reason)
        elif not is_dependency:
            self.results.skip(Topic.ENTRIES, len(trusted), label, "the program that loads it has their image")
        if inspected.has_gcc_code:
            self.results.skip(Topic.ENTRIES, None, label, "GCC links and registers its offload code by itself")

    def _note_code_in_data(self, inspected: InspectedFile) -> None:
        """Record the fat binaries in a file's data sections, which only its own code knows how to use."""
        sections = []
        runtimes = set()
        for section, fat_binary in fat_binaries_in_data(inspected.as_elf()):
            sections.append(section)
            runtimes.add(fat_binary.images[0].runtime)
        if not sections:
            return
        self.has_device_code = True
        reason = f"they lie in {first_few(list(dict.fromkeys(sections)))}, and host code loads them by itself"
        self.results.skip(Topic.FAT_BINARIES, len(sections), inspected.label, reason)
        if not inspected.fat_binaries:
            self.modules.append(ModuleCode(inspected.label, True, [], unread_runtimes=runtimes))

    def _check_process(self, inspected: InspectedFile, opened: OpenedInput) -> None:
        """Check a linked file together with the libraries that the loader would give it."""
        path = inspected.origin.path
        file = inspected.as_elf()
        if file is None:
            if inspected.has_device_code:
                self.results.skip(Topic.LIBRARIES, None, path, "pylinkwrap does not look for DLLs")
            self._add_file_findings(path, check_file(_subject(inspected)))
            return

        libraries = check_libraries(file, path, self.results)
        if opened.folder:  # the libraries of this machine say nothing about the wheel
            followed = [library for library in libraries if os.path.realpath(library).startswith(opened.folder)]
        else:
            followed = libraries
        offloading = [library for library in followed if _may_have_device_code(open_elf(library))]
        for library in offloading:
            self._check_library(library)

        modules = [path, *offloading]
        findings = check_file(_subject(inspected))
        findings += self._imported_entries.check(inspected)
        findings += check_handles([module for module in modules if has_fat_binary(open_elf(module))], self._cache)
        findings += check_cuda_runtimes([path, *followed] if offloading else [], self._cache)
        findings += self._check_leaks(path, file, libraries)
        findings += self._check_across_modules(modules, [path, *followed], is_program=file.is_program)
        self._add_file_findings(path, findings)

    def _check_library(self, path: str) -> None:
        """Check the device code of a library that the argument loads."""
        if os.path.realpath(path) in self._kernels:
            return
        try:
            for inspected in read_for_inspection(path, self._progress):
                self._check_module(inspected, is_dependency=True)
                subject = _subject(inspected)._replace(may_share_code=False, may_have_other_images=False)
                errors = [finding for finding in check_file(subject) if finding.severity == ERROR]
                self.results.add(Topic.FILES, 0, path, errors)
        except LinkError as error:
            self.results.skip(Topic.LIBRARIES, 1, path, error.message.removeprefix(f"{path}: "))

    def _in_no_image(self, kernels: set[str]) -> set[str]:
        """Return those of the kernels that no image of any checked module has."""
        absent = set(kernels)
        for module in self.modules if absent else ():
            for fat_binary in module.fat_binaries:
                for image in fat_binary.images:
                    absent.difference_update(image.contents.kernels)
        return absent

    def _check_across_modules(self, offloading: list[str], loaded: list[str], *, is_program: bool) -> list[Finding]:
        """Check the symbols that one module registers with another's image, and the removed kernels that others use."""
        findings = []
        for path in offloading:
            kernels = self._kernels.get(os.path.realpath(path), RegisteredKernels())
            dropped = self._in_no_image(set(kernels.dropped))  # the program's own device link may have kept one
            for user in loaded if dropped else ():
                file = open_elf(user)
                for kernel in dropped.intersection(file.strong_imports().values() if file else ()):
                    findings.append(Finding(ERROR, removed_kernel(kernel, path, f"{user} uses it")))

            elsewhere = self._in_no_image({symbol.name for symbol in kernels.elsewhere if symbol.is_kernel})
            if elsewhere:
                reason = (
                    f"no loaded module has {first_few(list(map(describe, sorted(elsewhere))), 1)}, which may be unused"
                )
                if not is_program:
                    reason = "the program that loads it has their image"
                self.results.skip(Topic.KERNELS, len(elsewhere), path, reason)
        return findings

    def _add_file_findings(self, path: str, findings: list[Finding]) -> None:
        """Record the findings of the checks that look at a whole file."""
        for finding in findings:
            if finding.severity == NOT_CHECKED:
                self.results.skip(Topic.FILES, 1, path, finding.message)
        self.results.add(Topic.FILES, 0, path, [finding for finding in findings if finding.severity != NOT_CHECKED])


def _may_have_device_code(library: ElfFile | None) -> bool:
    """Tell from its section names whether a library has to do with offloading."""
    return library is not None and any(map(library.mentions, _MARKERS))


def _has_cpu_regions(image: Image) -> bool:
    """Tell whether an image is for the CPU device and has an OpenMP target region."""
    return not image.target.traits.is_gpu and any(map(is_target_region, image.contents.kernels))


def _subject(inspected: InspectedFile) -> Subject:
    """Return a linked file as the checks of `loading.py` take it. Its libraries are checked separately."""
    compilers = []
    for image in inspected.images:
        if image.contents.kernels and OPENMP in image.runtimes:
            llvm = llvm_of(image.content.view())
            compilers.append(Compiled(llvm, f"the image for {image.target}", _has_cpu_regions(image)))
    return Subject(
        inspected.origin.path,
        inspected.sections if isinstance(inspected.sections, LinkedFile) else None,
        inspected.as_elf(),
        inspected.images,
        runtimes_of(inspected.images),
        Loader([]),
        [],
        compilers,
    )
