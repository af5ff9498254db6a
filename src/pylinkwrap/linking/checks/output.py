"""The output of a link against what we registered. Our prediction of the host link counts for nothing here."""

from __future__ import annotations

import os

from pylinkwrap.devices.table import parse_target
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, read_file
from pylinkwrap.formats.entries import SHARED_SECTION, Entry, is_entry_section, is_sealed_section
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.host.inputs.loader import Loader, loader_name, needed_by
from pylinkwrap.host.inputs.search import SCRIPT
from pylinkwrap.model.findings import ERROR, IGNORE, WARN, Finding, report
from pylinkwrap.model.link import Link
from pylinkwrap.model.registration import Registration
from pylinkwrap.runtimes.openmp import unfit_version
from pylinkwrap.runtimes.table import OPENMP, EntryRuntimes
from pylinkwrap.symbols.mangling import describe, is_target_region
from pylinkwrap.toolchain.toolchain import OLDEST_LLVM
from pylinkwrap.verification.checks.bindings import check_bindings
from pylinkwrap.verification.checks.loading import Compiled, Subject, check_file
from pylinkwrap.verification.checks.units import check_unit
from pylinkwrap.verification.files.finished import FinishedFile, read_finished
from pylinkwrap.verification.files.pairing import pair_entries
from pylinkwrap.verification.files.units import read_units

_MOST_NAMED = 5


def check_launch(registration: Registration | None, libraries: list[str], link: Link) -> None:
    """`libraries` are those of the line that have entries.

    The plain linker accepts a link that offloads nothing itself, so there a fault that shows at launch is a warning.
    """
    subject, policy = _subject(registration, libraries, link.inputs), link.options.missing_kernels
    try:
        findings = _check_entries(subject.file, registration, link.inputs) if subject.file else []
    except InputError:
        findings = []  # the user may ask for an output that we cannot read
    for check in registration.selection.extra_inputs.checks if registration else ():
        findings += [Finding(ERROR, message, is_silent=True) for message in check(link.inputs.output)]
    usual = ERROR if registration and registration.objects else WARN
    report(
        [
            found._replace(severity=policy or (ERROR if found.is_silent else usual))
            if found.severity == ERROR
            else found
            for found in findings + check_file(subject)
        ],
        link.diagnostics,
    )


def _subject(registration: Registration | None, libraries: list[str], inputs: Inputs) -> Subject:
    file, command = open_elf(inputs.output), inputs.command
    needed = set(map(os.path.basename, needed_by(file)))
    images = list(registration.images) if registration else []
    foreign = registration.selection.self_registered if registration else ()
    is_meant_to_be_static = command.is_static_program or command.asks_for_static
    return Subject(
        inputs.output,
        unless_damaged(lambda: _finished(inputs.output), None),
        file,
        images,
        {kind for image in images for kind in image.runtimes} | {entry.runtime for entry in foreign},
        Loader(
            [*(found.path for found in inputs.files if found.file_type == identify.SHARED), *inputs.sharing_libraries]
        ),
        [path for path in libraries if loader_name(path) in needed],
        _compilers(registration, needed) if registration and images else [],
        archives=tuple(found.path for found in inputs.files if found.file_type == identify.ARCHIVE),
        may_share_code=bool(inputs.sharing_libraries),
        may_have_other_images=any(host_object.has_own_linker for host_object in inputs.objects),
        lacking_a_loader=IGNORE if not images else ERROR if is_meant_to_be_static else WARN,
    )


def _finished(path: str) -> FinishedFile | None:
    view = read_file(path)
    return read_finished(view) if identify.identify(bytes(view[: identify.HEAD_SIZE])) == identify.SHARED else None


def _compilers(registration: Registration, needed: set[str]) -> list[Compiled]:
    """Return one OpenMP object of each compiler version, if the output's libomptarget may not suit every version."""
    extremes = OLDEST_LLVM, registration.selection.llvm
    may_be_unfit = any(unfit_version(name, llvm, on_cpu=True) for name in needed for llvm in extremes)
    if not may_be_unfit or not any(entry.is_kernel and entry.runtime == OPENMP for entry in registration.entries):
        return []

    by_version: dict[int, Compiled] = {}
    for host_object in registration.selection.extracted:
        targets = [parse_target(code.triple, code.arch) for code in host_object.code if code.runtime == OPENMP]
        launches = any(entry.is_kernel and is_target_region(entry.name) for entry in host_object.entries)
        on_cpu = launches and not all(target.traits.is_gpu for target in targets)
        earlier = by_version.get(host_object.llvm)
        if targets and (earlier is None or (on_cpu and not earlier.on_cpu)):
            by_version[host_object.llvm] = Compiled(host_object.llvm, host_object.label, on_cpu)
    return sorted(by_version.values())


def _check_entries(file: FinishedFile, registration: Registration | None, inputs: Inputs) -> list[Finding]:
    present = _entries_of(file)
    if registration is None:
        return _unserved(inputs.output, present)
    selection = registration.selection
    expected = {
        (entry.runtime, entry.name) for entry in (*registration.entries, *selection.self_registered, *selection.unused)
    }
    findings = _unserved(inputs.output, present - expected)
    need_none = {name for host_object in selection.extracted for name in host_object.registered_kernels}
    kernels = (entry for entry in registration.entries if entry.is_kernel and entry.name not in need_none)
    lost = [entry for entry in kernels if (entry.runtime, entry.name) not in present]
    if lost and (present or not _may_hide_entries(file, inputs)):
        findings += _lost(inputs.output, lost, has_others=bool(present))
    return findings


def _may_hide_entries(file: FinishedFile, inputs: Inputs) -> bool:
    """Their names may be behind relocations that we cannot read, or a script may have put them into another section."""
    scripts = (read_file(script.path) for script in inputs.files if script.file_type == SCRIPT)
    has_unread_table = any(is_entry_section(section.name) and any(section.content) for section in file.sections)
    return has_unread_table or any(contains(text, b"__start_" + SHARED_SECTION.encode()) for text in scripts)


def _lost(output: str, lost: list[Entry], *, has_others: bool) -> list[Finding]:
    """Their host code may have been dropped with them, so it is an error only if a launch is sure to fail."""
    is_fatal = not has_others and any(map(check_unit, read_units(output)))
    message = (
        f"the linker dropped the entries of {len(lost)} kernels from {output}, such as {describe(lost[0].name)} of"
        f" {lost[0].label}, so they cannot be launched. A linker script may discard their section"
    )
    return [Finding(ERROR if is_fatal else WARN, message)]


def _entries_of(file: FinishedFile) -> set[tuple[str, str]]:
    """Without those of `-r` objects, which were checked when they were linked."""
    kind_if_bound = EntryRuntimes().runtime_if_bound
    unsealed = (entry for entry in file.entries if not is_sealed_section(entry.section))
    return {(kind, entry.name) for entry in unsealed if (kind := kind_if_bound(entry))}


def _unserved(output: str, strangers: set[tuple[str, str]]) -> list[Finding]:
    """Entries that we did not see on the way in. An input may have registered them itself."""
    if not strangers:
        return []
    (unit,) = read_units(output)
    unit = unit._replace(entries=[entry for entry in unit.entries if (entry.runtime, entry.name) in strangers])
    rest = pair_entries(unit).rest
    if unit.needs_no_image or not check_bindings(rest.entries, rest.bound, ERROR):
        return []
    names = "".join(f"\n  {describe(name)}" for _, name in sorted(strangers)[:_MOST_NAMED])
    problem = f"{output} has offload entries from an input that pylinkwrap could not read, such as a source file or a"
    return [Finding(ERROR, f"{problem} damaged archive; their kernels are not registered:{names}")]
