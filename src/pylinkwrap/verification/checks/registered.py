"""Checks that the images have the kernels that host code registers by its own calls, without entries.

A program works as long as it never launches a missing kernel, and we cannot see whether it will. So a link only warns
of these faults.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice

from pylinkwrap.devices.table import is_served
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import contents_of, open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import loader_name, needed_by
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.model.code import symbol_table
from pylinkwrap.model.findings import ERROR, WARN, Finding, report
from pylinkwrap.model.image import Image
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.producers.table import registration_symbols_among
from pylinkwrap.record import Record
from pylinkwrap.runtimes import cuda
from pylinkwrap.runtimes.base import FatBinary, read_images
from pylinkwrap.runtimes.stored_images import fat_binaries_of, unlinked_fat_binaries_of
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.symbols.mangling import describe, has_internal_linkage
from pylinkwrap.verification.files.registered import (
    Registered,
    exported_handles,
    fat_binary_of_each,
    has_unread_objects,
    kinds_with_fat_binaries,
    null_launches,
    registered_kernels,
)
from pylinkwrap.verification.files.units import Unit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_REPORTED = 10
_MISSING = (
    "is missing from its device images. Its device code was not compiled: a template may be used only under #ifndef"
    " __HIP_DEVICE_COMPILE__ or __CUDA_ARCH__, or with other arguments there"
)
_LARGEST_CHECKED = 64 << 20  # bytes of fat binaries that others made; reading more would slow the link


class _KernelFault(Record):
    """A registered kernel that would not launch, and the end of a sentence that says why."""

    kernel: str
    problem: str


def check_fully(unit: Unit) -> list[Finding]:
    """Check a unit's registered kernels for `verify`, and warn of those that could not be checked."""
    findings = []
    file = unit.host_code()
    for kind in sorted({kind for image in unit.images for kind in image.runtimes} & RUNTIMES.keys()):
        if not runtime_for(kind).kernel_registrar:
            continue
        images = [image for image in unit.images if kind in image.runtimes]
        registered = registered_kernels(kind, file)
        if unit.is_deferred:  # the link of a program checks the kernels that have no image yet
            finished = {name for image in images for name in image.contents.kernels}
            registered = registered._replace(calls=[call for call in registered.calls if call[1] in finished])

        unchecked = 0
        if file:
            faults, unchecked = _faults(registered, _read(fat_binaries_of(kind, file)) or [images], file)
            findings += _as_findings(faults, lambda _: unit.label)
            findings += _check_launches(kind, file, unit.label)

        if unchecked:
            obstacle = f"{unchecked} of them may be in code that we cannot read"
        else:
            obstacle = _obstacle(registered, images, unit, file)
        if obstacle:
            problem = f"{unit.label}: the {RUNTIMES[kind].title} kernels that its host code registers were not checked"
            findings.append(Finding(WARN, f"{problem}: {obstacle}"))
    return findings


def _read(fat_binaries: Iterable[FatBinary]) -> list[list[Image]]:
    """Return the images of each fat binary. A list is empty if we cannot read what its fat binary holds."""
    return [read_images(fat_binary.images) for fat_binary in fat_binaries]


def _obstacle(registered: Registered, images: list[Image], unit: Unit, file: ElfFile | None) -> str:
    """Return why some registration calls could not be read, or an empty string if all that matter were read."""
    # A linker wrapper registers all entries in a loop, whose one call has no kernel name that we could read.
    loops = len(unit.tables) + any(entry.runtime == registered.kind for entry in unit.entries)
    has_kernels = any(image.contents.kernels or image.contents.is_opaque for image in images)
    if registered.obstacle:
        fat_binaries = sum(any(registered.kind in image.runtimes for image in group) for group in unit.groups)
        return registered.obstacle if has_kernels and (not loops or fat_binaries > 1) else ""
    if registered.unread > loops or (file and has_unread_objects(registered.kind, file)):
        return "we could not find all their names in the host code"
    return ""


def _faults(registered: Registered, groups: list[list[Image]], file: ElfFile) -> tuple[list[_KernelFault], int]:
    """Return the registered kernels that would not launch, and how many kernels could not be checked."""
    if len(groups) > 1 and registered.calls and (images_by_call := fat_binary_of_each(registered, file)):
        return _faults_of_each(registered.names, images_by_call), 0

    names = set(registered.names)
    faults = []
    held = set()
    for group in groups:
        here = {name for image in group for name in image.contents.kernels} & names
        faults += [fault for name in sorted(here) for fault in _faults_in(name, group)]
        held |= here
    unlinked = _read(unlinked_fat_binaries_of(registered.kind, file)) if names - held else []
    in_use = cuda.kernels_in_use(file) if unlinked else []
    targets = {image.target for group in groups for image in group}
    if unlinked and registration_symbols_among(file.strong_imports().values()):
        targets = set()  # another module has the images for these objects
    missing = []
    for name in sorted(names - held):
        homes = [image for group in unlinked for image in group if name in image.contents.kernels]
        if not homes:
            missing.append(name)
        elif targets and not any(is_served(target, homes) for target in targets):
            faults.append(
                _KernelFault(name, f"its object has code only for {', '.join(image.target.arch for image in homes)}")
            )
        elif targets and any(fnmatchcase(name, pattern) for pattern in in_use):  # nvlink drops only unused kernels
            faults.append(_KernelFault(name, "is missing from its device link, which may be older than its object"))
    if any(all(image.contents.is_opaque for image in group) for group in groups + unlinked):
        return faults, len(missing)
    return [_KernelFault(name, _MISSING) for name in missing] + faults, 0


def _faults_of_each(names: list[str], groups: list[list[Image]]) -> list[_KernelFault]:
    """Check each registered kernel against the images that its own call registers it with.

    All objects share one handle for a template kernel, and only its first registration counts. A static kernel has a
    handle in each object.
    """
    faults = []
    first: dict[str, list[Image]] = {}
    for name, group in zip(names, groups, strict=True):
        if name not in first or has_internal_linkage(name):
            first[name] = group
            faults += _faults_in(name, group)
        elif lost := sorted({image.target.arch for image in group} - {image.target.arch for image in first[name]}):
            problem = f"an earlier object registers it without code for {', '.join(lost)}, and only that one counts"
            faults.append(_KernelFault(name, f"{problem}. Compile both for the same GPUs"))
    return list(dict.fromkeys(faults))


def _faults_in(name: str, group: list[Image]) -> list[_KernelFault]:
    """Return the fault if some or all images of one fat binary lack the kernel."""
    lacking = [image for image in group if not image.contents.is_opaque and name not in image.contents.kernels]
    if lacking and len(lacking) < len(group):
        targets = ", ".join(dict.fromkeys(str(image.target) for image in lacking))
        return [_KernelFault(name, f"is missing from the image for {targets}, so it cannot be launched there")]
    return [_KernelFault(name, _MISSING)] if lacking else []


def _as_findings(faults: list[_KernelFault], registrant: Callable[[str], str]) -> list[Finding]:
    """Return errors for the first faults. `registrant` maps a kernel to the name of the file that registers it."""
    findings = [
        Finding(ERROR, f"{registrant(name)}: kernel {describe(name)} is registered, but {problem}")
        for name, problem in faults[:_MOST_REPORTED]
    ]
    rest = len(faults) - _MOST_REPORTED
    return [*findings, Finding(ERROR, f"{rest} more registered kernels would not launch")] if rest > 0 else findings


def _check_launches(kind: str, file: ElfFile, label: str) -> list[Finding]:
    """Report the places that launch a null kernel.

    If the kernel's stub was inlined this is only a warning, because the program itself may be passing a null pointer.
    """
    return [
        Finding(ERROR, f"{label}: kernel {kernel} {_MISSING}")
        if kernel
        else Finding(WARN, f"{label}: a kernel that {caller or 'it'} launches is a null pointer, or {_MISSING}")
        for kernel, caller in null_launches(kind, file)[:_MOST_REPORTED]
    ]


def check_handles(paths: list[str], cache: Cache) -> list[Finding]:
    """Report modules that export one kernel's handle and have code for different GPUs.

    The loader gives a kernel one handle in the whole process, and the runtime then uses only one module's images.
    """
    exporters: dict[str, list[str]] = {}
    for path in paths if len(paths) > 1 else ():
        for name in _remembered_handles(path, cache):
            exporters.setdefault(name, []).append(path)
    shared = {name: modules for name, modules in exporters.items() if len(modules) > 1}
    gpus = {path: _remembered_gpus(path, cache) for path in {path for modules in shared.values() for path in modules}}
    clashes: dict[tuple[str, str], list[str]] = {}
    for name, modules in sorted(shared.items()):
        first, *others = [path for path in modules if name in gpus[path]] or [""]
        for other in others:
            if gpus[other][name] != gpus[first][name]:
                clashes.setdefault((first, other), []).append(name)
    findings = []
    for (first, other), (name, *more) in clashes.items():
        kernels = f"the kernel {describe(name)}" + (f" and {len(more)} more" if more else "")
        lists = " and ".join(", ".join(gpus[path][name]) for path in (first, other))
        problem = f"{first} and {other} both export {kernels}, for different GPUs: {lists}"
        fix = "Build both for the same GPUs, or link them with -Bsymbolic"
        findings.append(Finding(ERROR, f"{problem}. One's code would serve the launches of both. {fix}"))
    return findings[:_MOST_REPORTED]


def _remembered_handles(path: str, cache: Cache) -> list[str]:
    """Return the kernel handles that a module exports and that the loader may replace. The result is cached."""

    def read() -> list[str]:
        file = open_elf(path)
        if file is None:
            return []
        return unless_damaged(lambda: _replaceable(exported_handles(file), file), list[str]())

    return cache.memo_of_file("exported handles", path, read)


def _replaceable(names: set[str], file: ElfFile) -> list[str]:
    """Return the handles that take part in the loader's binding.

    A library linked with -Bsymbolic uses its own handles, so those are left out. A program's handles always win.
    """
    return sorted(names & file.bound_by_the_loader() if names and not file.is_program else names)


def _remembered_gpus(path: str, cache: Cache) -> dict[str, list[str]]:
    """Map each handle that a module exports to the GPUs for which it has that kernel. The result is cached."""

    def read(file: ElfFile) -> dict[str, list[str]]:
        handles = set(_remembered_handles(path, cache))
        gpus: dict[str, set[str]] = {}
        groups = (group for kind in kinds_with_fat_binaries(file) for group in _read(fat_binaries_of(kind, file)))
        for image in (image for group in groups for image in group):
            for name in handles.intersection(image.contents.kernels):
                gpus.setdefault(name, set()).add(image.target.arch)
        return {name: sorted(archs) for name, archs in gpus.items()}

    def read_path() -> dict[str, list[str]]:
        file = open_elf(path)
        if file is None:
            return {}
        return unless_damaged(lambda: read(file), dict[str, list[str]]())

    return cache.memo_of_file("the GPUs of exported handles", path, read_path)


def check_registered_kernels(registration: Registration | None, link: Link) -> None:
    """Check the kernels that the link's output registers without entries, and their handles in its libraries."""
    file = open_elf(link.inputs.output)
    if file is None:
        return

    findings: list[Finding] = []
    kinds = kinds_with_fat_binaries(file)
    for kind in kinds:
        findings += unless_damaged(partial(_check_launches, kind, file, link.inputs.output), list[Finding]())
        findings += unless_damaged(partial(_check_registered, kind, file, registration, link.inputs), list[Finding]())
    needed = set(map(os.path.basename, needed_by(file))) if link.inputs.fat_libraries else set()
    libraries = [path for path in link.inputs.fat_libraries if loader_name(path) in needed]
    findings += check_handles([*[link.inputs.output] * bool(kinds), *libraries], link.cache)
    policy = link.options.missing_kernels or WARN
    report([finding._replace(severity=policy) for finding in findings], link.diagnostics)


def _check_registered(kind: str, file: ElfFile, registration: Registration | None, inputs: Inputs) -> list[Finding]:
    """Check the kernels that the output registers with one runtime, except those that the link has already bound."""

    def registrant(name: str) -> str:
        objects = (member for file in inputs.files for member in contents_of(file))
        labels = list(islice((object_id.label for object_id, view in objects if contains(view, encode(name))), 3))
        return " or ".join(labels) or inputs.output

    bound = {entry.name for entry in registration.entries} if registration else set()
    if registration and not any(kind in image.runtimes for image in registration.images):
        # A library that leaves its device link to the program has no image, and that link checks these kernels.
        deferred = [code for code in registration.imported.code if code.runtime == kind]
        bound |= symbol_table(deferred).defined_by(deferred)
    found = registered_kernels(kind, file)
    registered = found._replace(calls=[call for call in found.calls if call[1] not in bound])
    sections = file.sections_named(RUNTIMES[kind].image_section)
    ours = [image for image in registration.images if kind in image.runtimes] if registration else []
    of_others = sum(map(len, sections)) - sum(image.content.size for image in ours)
    if not registered.calls or of_others > _LARGEST_CHECKED:
        return []
    is_only_ours = ours and sum(1 for _ in fat_binaries_of(kind, file)) == 1
    faults, _ = _faults(registered, [ours] if is_only_ours else _read(fat_binaries_of(kind, file)), file)
    return _as_findings(faults, registrant)
