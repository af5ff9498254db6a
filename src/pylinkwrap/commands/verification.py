"""Makes the report of `verify`, for the command and for the library."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pylinkwrap.commands.schema import Problem, Verdict, VerifyReport
from pylinkwrap.devices.table import for_vendor_of, is_served, parse_gpu
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.host.inputs.collect import has_fat_binary
from pylinkwrap.host.inputs.index import SymbolFinder, open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.host.inputs.versions import llvm_of
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.linking.checks.leak_families import Families, Leak, load_families
from pylinkwrap.linking.checks.leaks import leak_messages, leaks_in_inputs, leaks_in_output
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.image import Image
from pylinkwrap.model.target import Target
from pylinkwrap.runtimes.table import OPENMP
from pylinkwrap.symbols.mangling import is_target_region
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.verification.checks.entries import check_entries
from pylinkwrap.verification.checks.loading import Compiled, Subject, check_file
from pylinkwrap.verification.checks.registered import check_handles, check_registered_in_file
from pylinkwrap.verification.files.inspected import InspectedFile, read_for_inspection
from pylinkwrap.verification.files.linked import read_linked_file


def verify_files(paths: Sequence[str], archs: Sequence[str] = (), toolchain: str = "") -> VerifyReport:
    """Check whether each file will load and launch its kernels, and whether it has images for the GPUs `archs`."""
    gpus = list(map(parse_gpu, archs))
    families = load_families(toolchain or os.environ.get("PYLINKWRAP_TOOLCHAIN", ""), Toolchains(user_cache()))
    verdicts = [_verify(path, gpus, families) for path in paths]
    return VerifyReport(ok=all(verdict.ok for verdict in verdicts), files=verdicts)


def _verify(path: str, gpus: list[Target], families: Families) -> Verdict:
    """Return the verdict on one file. A file that cannot be read fails."""
    try:
        findings = _run_checks(path, gpus, families)
    except LinkError as error:
        findings = [Finding(ERROR, error.message)]

    problems = []
    for finding in findings:
        problems.append(Problem(severity="error" if finding.severity == ERROR else "warning", message=finding.message))
    return Verdict(path=path, ok=all(finding.severity != ERROR for finding in findings), problems=problems)


def _run_checks(path: str, gpus: list[Target], families: Families) -> list[Finding]:
    """Run all checks on one file, and return what they find."""
    inspected_files = list(read_for_inspection(path))
    findings = []
    for inspected in inspected_files:
        findings += check_entries(inspected)
    for inspected in inspected_files:
        findings += _check_registered(inspected)
    for gpu in gpus:
        findings += _check_gpu(path, inspected_files, gpu)

    binaries = [inspected for inspected in inspected_files if inspected.is_binary]
    if binaries:
        return findings + _check_binary(path, binaries[0], families)
    return findings + _check_objects(path, families)


def _check_registered(inspected: InspectedFile) -> list[Finding]:
    """Check the kernels that the file's host code registers by itself."""
    if not inspected.is_binary and not inspected.origin.size:
        return []  # it is an image, and has no host code
    return check_registered_in_file(inspected)


def _check_gpu(path: str, inspected_files: list[InspectedFile], gpu: Target) -> list[Finding]:
    """Report each fat binary that has code for the GPU's vendor, and none that runs on this GPU."""
    all_images = []
    fat_binaries = []
    for inspected in inspected_files:
        all_images += inspected.images
        fat_binaries += [(inspected.label, images) for images in inspected.fat_binaries if for_vendor_of(gpu, images)]

    findings = []
    for label, images in fat_binaries or [(path, all_images)]:
        if not is_served(gpu, images):
            archs = dict.fromkeys(image.target.arch or image.target.triple for image in images)
            listed = ", ".join(archs) or "none"
            findings.append(Finding(ERROR, f"{label} has no image that runs on {gpu.arch} (it has: {listed})"))
    return findings


def _check_objects(path: str, families: Families) -> list[Finding]:
    """Report the device-only symbols that the host code of an object or an archive refers to."""
    objects = SymbolFinder([InputFile(path, identify.ARCHIVE)])
    return _as_findings(leaks_in_inputs(objects, families), path, objects)


def _has_cpu_regions(image: Image) -> bool:
    """Tell whether an image is for the CPU device and has an OpenMP target region."""
    return not image.target.traits.is_gpu and any(map(is_target_region, image.contents.kernels))


def _check_binary(path: str, inspected: InspectedFile, families: Families) -> list[Finding]:
    """Check a program or a shared library together with the libraries that it loads."""
    file = open_elf(path)  # None for a Windows file
    loader = Loader([])
    needed_libraries: list[str] = []
    loaded_libraries: list[str] = []
    if file:
        needed_libraries += filter(None, loader.libraries_of(file, path).values())
        loaded_libraries += filter(None, loader.all_libraries_of(file, path).values())

    compilers = []
    runtimes: set[str] = set()
    for image in inspected.images:
        runtimes.update(image.runtimes)
        if image.contents.kernels and OPENMP in image.runtimes:
            llvm = llvm_of(image.content.view())
            compilers.append(Compiled(llvm, f"the image for {image.target}", _has_cpu_regions(image)))
    linked_file = read_linked_file(read_file(path))
    findings = check_file(
        Subject(path, linked_file, file, inspected.images, runtimes, loader, needed_libraries, compilers)
    )

    with_fat_binaries = [module for module in (path, *loaded_libraries) if has_fat_binary(open_elf(module))]
    findings += check_handles(with_fat_binaries, user_cache())
    if file:
        index = SymbolFinder([InputFile(library, identify.SHARED) for library in needed_libraries])
        findings += _as_findings(leaks_in_output(file, index, families), path, SymbolFinder([]))
    return findings


def _as_findings(leaks: list[Leak], path: str, objects: SymbolFinder) -> list[Finding]:
    """Return an error for each device-only symbol that host code uses."""
    return [Finding(ERROR, message) for message in leak_messages(leaks, path, objects, set())]
