"""Checks that the images have the kernels that host code registers by its own calls, without entries.

A program works as long as it never launches a missing kernel, and we cannot see whether it will. So a link only warns
of these faults.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain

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
from pylinkwrap.verification.files.inspected import InspectedFile, kernels_of, runtimes_of
from pylinkwrap.verification.files.registered import (
    Registered,
    exported_handles,
    has_unread_objects,
    images_of_each_call,
    null_launches,
    registered_kernels,
    runtimes_with_fat_binaries,
)

_MOST_REPORTED = 10
_MISSING = (
    "is missing from its device images. Its device code was not compiled: a template may be used only under #ifndef"
    " __HIP_DEVICE_COMPILE__ or __CUDA_ARCH__, or with other arguments there"
)
_SAME_GPUS = "Compile that file for every GPU of the program"
_STALE_LINK = "is missing from its device link, which may be older than its object. Run nvcc -dlink again"
_LARGEST_CHECKED = 64 << 20  # bytes of fat binaries that others made; reading more would slow the link


class _KernelFault(Record):
    """A registered kernel that would not launch, and the end of a sentence that says why."""

    kernel: str
    problem: str


def check_registered_in_file(inspected: InspectedFile) -> list[Finding]:
    """Check a file's registered kernels for `verify`, and warn of those that could not be checked."""
    findings = []
    file = inspected.host_code()
    for runtime in sorted(runtimes_of(inspected.images) & RUNTIMES.keys()):
        if not runtime_for(runtime).kernel_registrar:
            continue
        images = [image for image in inspected.images if runtime in image.runtimes]
        registered = registered_kernels(runtime, file)
        if inspected.is_deferred:  # the link of a program checks the kernels that have no image yet
            registered = registered.without(set(registered.names) - kernels_of(images))

        unchecked = 0
        if file:
            faults, unchecked = _find_faults(registered, _images_of(fat_binaries_of(runtime, file)) or [images], file)
            findings += _as_findings(faults, lambda _: inspected.label)
            findings += _check_launches(runtime, file, inspected.label)

        reason = _why_calls_are_unread(registered, images, inspected, file)
        if unchecked:
            reason = f"{unchecked} of them may be in code that pylinkwrap cannot read"
        if reason:
            title = RUNTIMES[runtime].title
            problem = f"{inspected.label}: the {title} kernels that its host code registers were not checked"
            findings.append(Finding(WARN, f"{problem}: {reason}"))
    return findings


def _images_of(fat_binaries: Iterable[FatBinary]) -> list[list[Image]]:
    """Return the images of each fat binary. A list is empty if we cannot read what its fat binary holds."""
    return [read_images(fat_binary.images) for fat_binary in fat_binaries]


def _why_calls_are_unread(
    registered: Registered, images: list[Image], inspected: InspectedFile, file: ElfFile | None
) -> str | None:
    """Return why some registration calls could not be read, or None if all that matter were read."""
    # A linker wrapper registers all entries in a loop, whose one call has no kernel name that we could read.
    loops = len(inspected.tables) + any(entry.runtime == registered.runtime for entry in inspected.entries)
    if registered.obstacle:
        has_kernels = any(image.contents.kernels or image.contents.is_opaque for image in images)
        fat_binaries = [group for group in inspected.fat_binaries if registered.runtime in runtimes_of(group)]
        if has_kernels and (not loops or len(fat_binaries) > 1):
            return registered.obstacle
    elif registered.unread > loops or (file and has_unread_objects(registered.runtime, file)):
        return "not all of their names could be found in the host code"
    return None


def _find_faults(registered: Registered, groups: list[list[Image]], file: ElfFile) -> tuple[list[_KernelFault], int]:
    """Return the registered kernels that would not launch, and how many kernels could not be checked.

    `groups` has the images of each fat binary.
    """
    if len(groups) > 1 and registered.calls and (images_by_call := images_of_each_call(registered, file)):
        return _faults_of_each(registered.names, images_by_call), 0

    names = set(registered.names)
    faults = []
    in_no_image = set(names)
    targets = set()
    for group in groups:
        for name in sorted(names & kernels_of(group)):
            faults += _faults_in(name, group)
            in_no_image.discard(name)
        targets |= {image.target for image in group}

    # nvcc's relocatable objects keep their unlinked code in the file, which tells why an image lacks a kernel.
    unlinked_groups = _images_of(unlinked_fat_binaries_of(registered.runtime, file)) if in_no_image else []
    unlinked_images = list(chain.from_iterable(unlinked_groups))
    used_patterns = cuda.referenced_kernel_patterns(file) if unlinked_groups else []
    if unlinked_groups and registration_symbols_among(file.strong_imports().values()):
        targets = set()  # another module has the images for these objects
    missing = []
    for name in sorted(in_no_image):
        definers = [image for image in unlinked_images if name in image.contents.kernels]
        if not definers:
            missing.append(name)
        elif targets and not any(is_served(target, definers) for target in targets):
            archs = ", ".join(image.target.arch for image in definers)
            faults.append(_KernelFault(name, f"its object has code only for {archs}. {_SAME_GPUS}"))
        elif targets and any(fnmatchcase(name, pattern) for pattern in used_patterns):  # nvlink drops only unused ones
            faults.append(_KernelFault(name, _STALE_LINK))

    if any(map(_is_unreadable, groups + unlinked_groups)):
        return faults, len(missing)
    return [_KernelFault(name, _MISSING) for name in missing] + faults, 0


def _is_unreadable(fat_binary: list[Image]) -> bool:
    """Tell whether we can list the kernels of none of a fat binary's images."""
    return all(image.contents.is_opaque for image in fat_binary)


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
        return [
            _KernelFault(name, f"is missing from the image for {targets}, so it cannot be launched there. {_SAME_GPUS}")
        ]
    return [_KernelFault(name, _MISSING)] if lacking else []


def _as_findings(faults: list[_KernelFault], registrant: Callable[[str], str]) -> list[Finding]:
    """Return errors for the first faults. `registrant` maps a kernel to the name of the file that registers it."""
    findings = [
        Finding(ERROR, f"{registrant(name)}: kernel {describe(name)} is registered, but {problem}")
        for name, problem in faults[:_MOST_REPORTED]
    ]
    rest = len(faults) - _MOST_REPORTED
    return [*findings, Finding(ERROR, f"{rest} more registered kernels would not launch")] if rest > 0 else findings


def _check_launches(runtime: str, file: ElfFile, label: str) -> list[Finding]:
    """Report the places that launch a null kernel.

    If the kernel's stub was inlined this is only a warning, because the program itself may be passing a null pointer.
    """
    findings = []
    for launch in null_launches(runtime, file)[:_MOST_REPORTED]:
        if launch.is_the_kernel:
            findings.append(Finding(ERROR, f"{label}: kernel {launch.function} {_MISSING}"))
        else:
            caller = launch.function or "it"
            findings.append(Finding(WARN, f"{label}: a kernel that {caller} launches is a null pointer, or {_MISSING}"))
    return findings


def check_handles(paths: list[str], cache: Cache) -> list[Finding]:
    """Report modules that export one kernel's handle and have code for different GPUs.

    The loader gives a kernel one handle in the whole process, and the runtime then uses only one module's images.
    """
    if len(paths) < 2:
        return []
    exporters: dict[str, list[str]] = {}
    for path in paths:
        for name in _replaceable_handles(path, cache):
            exporters.setdefault(name, []).append(path)
    shared_handles = {name: modules for name, modules in exporters.items() if len(modules) > 1}
    gpus = {path: _gpus_of_handles(path, cache) for path in set(chain.from_iterable(shared_handles.values()))}

    clashes: dict[tuple[str, str], list[str]] = {}
    for name, modules in sorted(shared_handles.items()):
        with_code = [path for path in modules if name in gpus[path]]
        for other in with_code[1:]:
            if gpus[other][name] != gpus[with_code[0]][name]:
                clashes.setdefault((with_code[0], other), []).append(name)

    findings = []
    for (first, other), (name, *more) in clashes.items():
        kernels = f"the kernel {describe(name)}" + (f" and {len(more)} more" if more else "")
        lists = " and ".join(", ".join(gpus[path][name]) for path in (first, other))
        problem = f"{first} and {other} both export {kernels}, for different GPUs: {lists}"
        fix = "Build both for the same GPUs, or link them with -Bsymbolic"
        findings.append(Finding(ERROR, f"{problem}. The launches of both would use the code of one. {fix}"))
    return findings[:_MOST_REPORTED]


def _replaceable_handles(path: str, cache: Cache) -> list[str]:
    """Return the kernel handles that a module exports and that the loader may replace. The result is cached."""

    def read() -> list[str]:
        file = open_elf(path)
        if file is None:
            return []
        return unless_damaged(lambda: _bound_by_the_loader(exported_handles(file), file), list[str]())

    return cache.memo_of_file("exported handles", path, read)


def _bound_by_the_loader(names: set[str], file: ElfFile) -> list[str]:
    """Return the handles that take part in the loader's binding.

    A library linked with -Bsymbolic uses its own handles, so those are left out. A program's handles always win.
    """
    return sorted(names & file.bound_by_the_loader() if names and not file.is_program else names)


def _gpus_of_handles(path: str, cache: Cache) -> dict[str, list[str]]:
    """Map each handle that a module exports to the GPUs for which it has that kernel. The result is cached."""

    def read(file: ElfFile) -> dict[str, list[str]]:
        handles = set(_replaceable_handles(path, cache))
        gpus: dict[str, set[str]] = {}
        for runtime in runtimes_with_fat_binaries(file):
            for image in chain.from_iterable(_images_of(fat_binaries_of(runtime, file))):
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
    runtimes = runtimes_with_fat_binaries(file)
    for runtime in runtimes:
        findings += unless_damaged(partial(_check_launches, runtime, file, link.inputs.output), list[Finding]())
        findings += unless_damaged(
            partial(_check_registered, runtime, file, registration, link.inputs), list[Finding]()
        )
    needed = set(map(os.path.basename, needed_by(file))) if link.inputs.fat_libraries else set()
    libraries = [path for path in link.inputs.fat_libraries if loader_name(path) in needed]
    modules = [link.inputs.output, *libraries] if runtimes else libraries
    findings += check_handles(modules, link.cache)
    policy = link.options.missing_kernels or WARN
    report([finding._replace(severity=policy) for finding in findings], link.diagnostics)


def _check_registered(runtime: str, file: ElfFile, registration: Registration | None, inputs: Inputs) -> list[Finding]:
    """Check the kernels that the output registers with one runtime, except those that the link has already bound."""
    registered = registered_kernels(runtime, file)
    our_images = []
    if registration:
        our_images = [image for image in registration.images if runtime in image.runtimes]
        registered = registered.without({entry.name for entry in registration.entries})
        if not our_images:
            # A library that leaves its device link to the program has no image, and that link checks these kernels.
            deferred = [code for code in registration.imported.code if code.runtime == runtime]
            registered = registered.without(symbol_table(deferred).defined_by(deferred))

    all_bytes = sum(map(len, file.sections_named(RUNTIMES[runtime].image_section)))
    our_bytes = sum(image.content.size for image in our_images)
    if not registered.calls or all_bytes - our_bytes > _LARGEST_CHECKED:
        return []
    fat_binaries = list(fat_binaries_of(runtime, file))
    groups = [our_images] if our_images and len(fat_binaries) == 1 else _images_of(fat_binaries)
    faults, _ = _find_faults(registered, groups, file)
    return _as_findings(faults, partial(_inputs_that_mention, inputs))


def _inputs_that_mention(inputs: Inputs, kernel: str) -> str:
    """Name the first three objects whose bytes contain the kernel's name, or the output if there are none."""
    labels = []
    for object_id, content in chain.from_iterable(map(contents_of, inputs.files)):
        if contains(content, encode(kernel)):
            labels.append(object_id.label)
        if len(labels) == 3:
            break
    return " or ".join(labels) or inputs.output
