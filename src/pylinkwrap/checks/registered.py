"""Will the kernels that host code registers by itself launch?

A program works as long as it does not launch a kernel that is missing, and whether it will cannot be seen here. So
a link only warns of these faults.
"""

from __future__ import annotations

import os
from collections import Counter
from functools import partial

from pylinkwrap.binaries.finished import is_program
from pylinkwrap.binaries.registered import (
    exported_handles,
    fat_binaries,
    has_one_fat_binary_per_object,
    kinds_with_fat_binaries,
    never_compiled,
    registered_kernels,
)
from pylinkwrap.checks.findings import ERROR, WARN, Finding, report
from pylinkwrap.context import Context
from pylinkwrap.formats.binary import contains, encode
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.formats.mangling import describe
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import contents_of, open_elf, unless_damaged
from pylinkwrap.inputs.loader import loader_name, needed_by
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.model.image import Image
from pylinkwrap.model.registration import Registration
from pylinkwrap.runtimes.table import RUNTIMES, read_image, runtime_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_REPORTED = 10
_CURE = (
    "Its device code was not compiled: a template may be used only under #ifndef __HIP_DEVICE_COMPILE__ or"
    " __CUDA_ARCH__, or with other arguments there"
)
_LARGEST_CHECKED = 64 << 20  # of fat binaries that others made; reading more would show in the link's time


def _check_kernels(
    kind: str, names: list[str], groups: list[list[Image]], file: ElfFile, registrant: Callable[[str], str]
) -> tuple[list[Finding], int]:
    """Also returns how many could not be checked. `registrant` gives the label of what registers a kernel."""
    holders: Counter[str] = Counter()
    lacking: dict[str, list[Image]] = {}
    wanted = Counter(names)
    for group in groups:
        own = {name for image in group for name in image.contents.kernels}.intersection(wanted)
        holders.update(own)
        for image in (image for image in group if not image.contents.is_opaque):
            for name in own - image.contents.kernels.keys():
                lacking.setdefault(name, []).append(image)
    missing = [name for name in wanted if not holders[name]]
    if short := [name for name in wanted if 0 < holders[name] < wanted[name]]:
        missing += short if has_one_fat_binary_per_object(kind, file, len(groups)) else []
    before = runtime_for(kind).code_before_its_link(file) if missing or lacking else []
    linked = [[read_image(stored, kind) for stored in group] for group in before]
    compiled = {name for group in linked for image in group for name in image.contents.kernels}
    missing = [name for name in missing if name not in compiled]  # those were dropped because nothing launches them
    is_unsure = any(not group or all(image.contents.is_opaque for image in group) for group in groups + linked)
    problems = [] if is_unsure else [(name, f"is missing from its device images. {_CURE}") for name in missing]
    for name, images in lacking.items():
        targets = ", ".join(dict.fromkeys(str(image.target) for image in images))
        problems.append((name, f"is missing from the image for {targets}, so it cannot be launched there"))
    findings = [
        Finding(ERROR, f"{registrant(name)}: kernel {describe(name)} is registered, but {problem}")
        for name, problem in problems[:_MOST_REPORTED]
    ]
    if rest := problems[_MOST_REPORTED:]:
        findings.append(Finding(ERROR, f"{len(rest)} more registered kernels are missing"))
    return findings, len(missing) if is_unsure else 0


def _check_launches(kind: str, file: ElfFile, label: str) -> list[Finding]:
    kernels = never_compiled(kind, file)[:_MOST_REPORTED]
    return [Finding(ERROR, f"{label}: {kernel} is missing from its device images. {_CURE}") for kernel in kernels]


def check_fully(label: str, images: list[Image], file: ElfFile | None, kinds_of_entries: set[str]) -> list[Finding]:
    """For `verify`, which also says what it did not check. Entries are registered by one call in a loop."""
    findings = []
    for kind in sorted({kind for image in images for kind in image.kinds} & RUNTIMES.keys()):
        own = [image for image in images if kind in image.kinds]
        if not runtime_for(kind).kernel_registrar:
            continue
        findings += _check_launches(kind, file, label) if file else []
        _, names, unread, obstacle = registered_kernels(kind, file)
        if file and names:
            found, unsure = _check_kernels(kind, names, fat_binaries(kind, file) or [own], file, lambda _: label)
            findings += found
            obstacle = f"{unsure} of them may be in code that we cannot read" if unsure else ""
        has_kernels = any(image.contents.kernels or image.contents.is_opaque for image in own)
        if not obstacle and (not names or (unread and file and file.is_relocatable)):
            obstacle = "we could not find their names in the host code"
        if obstacle and has_kernels and (names or kind not in kinds_of_entries):
            problem = f"{label}: the {RUNTIMES[kind].title} kernels that its host code registers were not checked"
            findings.append(Finding(WARN, f"{problem}: {obstacle}"))
    return findings


def check_handles(paths: list[str], cache: Cache) -> list[Finding]:
    """The loader gives a kernel one handle in the whole process, and the runtime then uses only one module's images."""
    exporters: dict[str, list[str]] = {}
    for path in paths if len(paths) > 1 else ():
        for name in _remembered_handles(path, cache):
            exporters.setdefault(name, []).append(path)
    shared = {name: own for name, own in exporters.items() if len(own) > 1}
    gpus = {path: _remembered_gpus(path, cache) for path in {path for own in shared.values() for path in own}}
    clashes: dict[tuple[str, str], list[str]] = {}
    for name, own in sorted(shared.items()):
        first, *others = [path for path in own if name in gpus[path]] or [""]
        for other in (other for other in others if gpus[other][name] != gpus[first][name]):
            clashes.setdefault((first, other), []).append(name)
    findings = []
    for (first, other), (name, *more) in clashes.items():
        kernels = f"the kernel {describe(name)}" + (f" and {len(more)} more" if more else "")
        lists = " and ".join(", ".join(gpus[path][name]) for path in (first, other))
        problem = f"{first} and {other} both export {kernels}, for different GPUs: {lists}"
        cure = "Build both for the same GPUs, or link them with -Bsymbolic"
        findings.append(Finding(ERROR, f"{problem}. One's code would serve the launches of both. {cure}"))
    return findings[:_MOST_REPORTED]


def _remembered_handles(path: str, cache: Cache) -> list[str]:
    fact = cache.fact_about(path, "exported handles")
    if fact.value is None:
        file = open_elf(path)
        fact.learn(unless_damaged(lambda: _replaceable(exported_handles(file), file), list[str]()) if file else [])
    return list(fact.value)


def _replaceable(names: set[str], file: ElfFile) -> list[str]:
    """Under -Bsymbolic a library keeps to its own handles. A program's always win."""
    return sorted(names & file.bound_by_the_loader() if names and not is_program(file) else names)


def _remembered_gpus(path: str, cache: Cache) -> dict[str, list[str]]:
    def read(file: ElfFile) -> dict[str, list[str]]:
        handles, gpus = set(_remembered_handles(path, cache)), dict[str, set[str]]()
        groups = (group for kind in kinds_with_fat_binaries(file) for group in fat_binaries(kind, file))
        for image in (image for group in groups for image in group):
            for name in handles.intersection(image.contents.kernels):
                gpus.setdefault(name, set()).add(image.target.arch)
        return {name: sorted(archs) for name, archs in gpus.items()}

    fact = cache.fact_about(path, "the GPUs of exported handles")
    if fact.value is None:
        file = open_elf(path)
        fact.learn(unless_damaged(lambda: read(file), dict[str, list[str]]()) if file else {})
    return dict(fact.value)


def check_registered_kernels(registration: Registration | None, inputs: Inputs, context: Context) -> None:
    """Those that the output's host code registers with no entry, and their handles in its libraries."""
    file = open_elf(inputs.output)
    if file is None:
        return
    findings, kinds = list[Finding](), kinds_with_fat_binaries(file)
    for kind in kinds:
        findings += unless_damaged(partial(_check_launches, kind, file, inputs.output), list[Finding]())
        findings += unless_damaged(partial(_check_registered, kind, file, registration, inputs), list[Finding]())
    needed = set(map(os.path.basename, needed_by(file))) if inputs.fat_libraries else set()
    libraries = [path for path in inputs.fat_libraries if loader_name(path) in needed]
    findings += check_handles([*[inputs.output] * bool(kinds), *libraries], context.cache)
    policy = context.options.missing_kernels or WARN
    report([finding._replace(severity=policy) for finding in findings], context.diagnostics)


def _check_registered(kind: str, file: ElfFile, registration: Registration | None, inputs: Inputs) -> list[Finding]:
    def registrant(name: str) -> str:
        places = (place for file in inputs.files for place, view in contents_of(file) if contains(view, encode(name)))
        return next((place.label for place in places), inputs.output)

    bound = {entry.name for entry in registration.entries} if registration else set()
    names = [name for name in registered_kernels(kind, file).names if name not in bound]
    ours = [image for image in registration.images if kind in image.kinds] if registration else []
    if not names or (ours and all(image.contents.kernels.keys() >= set(names) for image in ours)):
        return []
    if sum(map(len, file.sections_named(RUNTIMES[kind].image_section))) > _LARGEST_CHECKED:
        return []
    return _check_kernels(kind, names, fat_binaries(kind, file), file, registrant)[0]
