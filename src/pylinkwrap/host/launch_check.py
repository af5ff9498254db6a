"""Comparing what the output really has with what we registered, by the checks of `pylinkwrap verify`."""

from __future__ import annotations

import os

from pylinkwrap.binaries.checks import check_addresses, check_unit
from pylinkwrap.binaries.loading import check_libraries, check_loading, check_rivals, check_runtime_version, check_start
from pylinkwrap.binaries.pairing import pair_entries
from pylinkwrap.binaries.units import read_units
from pylinkwrap.context import Context
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import contains, read_file
from pylinkwrap.formats.entries import SHARED_SECTION, Entry, is_entry_section, is_sealed_section
from pylinkwrap.formats.mangling import describe
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import open_elf, unless_damaged
from pylinkwrap.inputs.loader import Loader, loader_name, needed_by
from pylinkwrap.inputs.search import SCRIPT
from pylinkwrap.inputs.versions import newest_llvm
from pylinkwrap.kernels.checks import check_bindings
from pylinkwrap.kernels.findings import ERROR, WARN, Finding, report
from pylinkwrap.kernels.share import Share
from pylinkwrap.runtimes.finished import FinishedFile, read_finished
from pylinkwrap.runtimes.table import EntryKinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.registration.build import Registration

_MOST_NAMED = 5


def check_launch(registration: Registration | None, libraries: list[str], inputs: Inputs, context: Context) -> None:
    """`libraries` are those of the line that have entries. A link that offloads nothing itself only gets warnings."""
    share, policy = registration.share if registration else None, context.options.missing_kernels
    file = unless_damaged(lambda: _finished_output(inputs), None)
    findings = _unless_unreadable(lambda: _check_entries(file, share, inputs)) if file else []
    findings += _check_loading(registration, libraries, inputs)
    worst = policy or (ERROR if registration and registration.objects else WARN)
    findings = [found._replace(severity=worst) if found.severity == ERROR else found for found in findings]
    # These give wrong results in silence, so they fail any link.
    wrong = check_addresses(inputs.output, file.entries_with_one_address()) if file else []
    findings += [found._replace(severity=policy or ERROR) for found in wrong + _check_rivals(registration, inputs)]
    report(findings, context.diagnostics)


def _finished_output(inputs: Inputs) -> FinishedFile | None:
    view = read_file(inputs.output)
    return read_finished(view) if identify.identify(bytes(view[: identify.HEAD_SIZE])) == identify.SHARED else None


def _unless_unreadable(check: Callable[[], list[Finding]]) -> list[Finding]:
    """The user may ask for an output that we cannot read, such as one without a section table."""
    try:
        return check()
    except InputError:
        return []


def _check_rivals(registration: Registration | None, inputs: Inputs) -> list[Finding]:
    file = open_elf(inputs.output)
    if file is None or registration is None:
        return []
    kinds = {*registration.kinds, *(entry.kind for entry in registration.share.foreign)}
    archives = [found.path for found in inputs.files if found.kind == identify.ARCHIVE]
    return _unless_unreadable(lambda: check_rivals(inputs.output, file, kinds, archives))


def _check_entries(file: FinishedFile, share: Share | None, inputs: Inputs) -> list[Finding]:
    present = _entries_of(file)
    if share is None:
        return _unserved(inputs.output, present)
    expected = {(entry.kind, entry.name) for entry in (*share.entries, *share.foreign, *share.unused)}
    findings = _unserved(inputs.output, present - expected)
    need_none = {name for host in share.selection.taken for name in host.launches}
    kernels = (entry for entry in share.entries if entry.is_kernel and entry.name not in need_none)
    lost = [entry for entry in kernels if (entry.kind, entry.name) not in present]
    if lost and (present or not _may_hide_entries(file, inputs)):
        findings += _lost(inputs.output, lost, has_others=bool(present))
    return findings


def _may_hide_entries(file: FinishedFile, inputs: Inputs) -> bool:
    """Their names may be behind relocations that we cannot read, or a script may have put them into another section."""
    scripts = (read_file(script.path) for script in inputs.files if script.kind == SCRIPT)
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
    kind_if_bound = EntryKinds().kind_if_bound
    unsealed = (entry for entry in file.entries if not is_sealed_section(entry.section))
    return {(kind, entry.name) for entry in unsealed if (kind := kind_if_bound(entry))}


def _unserved(output: str, strangers: set[tuple[str, str]]) -> list[Finding]:
    """Entries that we did not see on the way in. An input may have registered them itself."""
    if not strangers:
        return []
    (unit,) = read_units(output)
    unit = unit._replace(entries=[entry for entry in unit.entries if (entry.kind, entry.name) in strangers])
    rest = pair_entries(unit).rest
    if unit.needs_no_image or not check_bindings(rest.entries, rest.bound, ERROR):
        return []
    names = "".join(f"\n  {describe(name)}" for _, name in sorted(strangers)[:_MOST_NAMED])
    problem = f"{output} has offload entries from an input that pylinkwrap could not read, such as a source file or a"
    return [Finding(ERROR, f"{problem} damaged archive; their kernels are not registered:{names}")]


def _check_loading(registration: Registration | None, libraries: list[str], inputs: Inputs) -> list[Finding]:
    file = open_elf(inputs.output)
    if file is None:
        return []
    needed = set(map(os.path.basename, needed_by(file)))
    findings = check_libraries([path for path in libraries if loader_name(path) in needed])
    loader = Loader([found.path for found in inputs.files if found.kind == identify.SHARED])
    if inputs.sharing:
        from pylinkwrap.sharing.checks import check_sharing  # it needs msgpack

        findings += check_sharing(inputs.output, loader)
    if registration and registration.images:
        images = list(registration.images)
        findings += _unless_unreadable(lambda: check_loading(inputs.output, file, images, loader))
        findings += _check_versions(registration.share, needed)
        is_meant_to_be_static = inputs.line.is_static_program or "-static" in inputs.line.words
        findings += _unless_unreadable(
            lambda: check_start(inputs.output, file, ERROR if is_meant_to_be_static else WARN)
        )
    return findings


def _check_versions(share: Share, needed: set[str]) -> list[Finding]:
    findings = []
    for kind in {entry.kind for entry in share.entries if entry.is_kernel}:
        llvm, label = newest_llvm(
            [host for host in share.selection.taken if any(code.kind == kind for code in host.code)]
        )
        findings += check_runtime_version(kind, llvm, label, needed)
    return findings
