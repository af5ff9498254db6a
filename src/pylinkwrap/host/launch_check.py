"""Comparing what the output really has with what we registered, by the checks of `pylinkwrap verify`."""

from __future__ import annotations

import os

from pylinkwrap.binaries.checks import check_unit
from pylinkwrap.binaries.finished import FinishedFile, read_finished
from pylinkwrap.binaries.loading import check_libraries, check_loading, check_rivals, check_runtime_version, check_start
from pylinkwrap.binaries.pairing import pair_entries
from pylinkwrap.binaries.units import read_units
from pylinkwrap.context import Context
from pylinkwrap.errors import InputError
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.mangling import describe
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import open_elf
from pylinkwrap.inputs.loader import Loader, loader_name, needed_by
from pylinkwrap.kernels.checks import check_bindings
from pylinkwrap.kernels.findings import ERROR, WARN, Finding, report
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.kernels.share import Share
from pylinkwrap.producers.versions import newest_llvm
from pylinkwrap.runtimes.table import EntryKinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.registration.build import Registration

_MOST_NAMED = 5


def check_launch(registration: Registration | None, libraries: list[str], inputs: Inputs, context: Context) -> None:
    """`libraries` are those of the line that have entries. A link that offloads nothing itself only gets warnings."""
    try:
        findings = _check_entries(registration.share if registration else None, inputs.output)
        findings += _check_loading(registration, libraries, inputs)
    except InputError:
        return  # the user may ask for an output that we cannot read, such as one without a section table
    worst = context.options.missing_kernels or (ERROR if registration and registration.objects else WARN)
    report(
        [found._replace(severity=worst) if found.severity == ERROR else found for found in findings],
        context.diagnostics,
    )


def _check_entries(share: Share | None, output: str) -> list[Finding]:
    view = read_file(output)
    if identify.identify(bytes(view[: identify.HEAD_SIZE])) != identify.SHARED:
        return []
    present = _entries_of(read_finished(view))
    ours = share.entries if share else []
    expected = [*ours, *share.foreign, *share.unused] if share else []
    strangers = present - {(entry.kind, entry.name) for entry in expected}
    need_none = {name for host in share.selection.taken for name in host.launches} if share else set()
    kernels = (entry for entry in ours if entry.is_kernel and entry.name not in need_none)
    lost = [entry for entry in kernels if (entry.kind, entry.name) not in present]
    findings = _unserved(output, strangers) if strangers else []
    return findings + _lost(output, lost, has_others=bool(present)) if lost else findings


def _lost(output: str, lost: list[HostEntry], *, has_others: bool) -> list[Finding]:
    """Their host code may have been dropped with them, so it is an error only if a launch is sure to fail."""
    is_fatal = not has_others and any(map(check_unit, read_units(output)))
    message = (
        f"the linker dropped the entries of {len(lost)} kernels from {output}, such as {describe(lost[0].name)} of"
        f" {lost[0].label}, so they cannot be launched. A linker script may discard their section"
    )
    return [Finding(ERROR if is_fatal else WARN, message)]


def _entries_of(file: FinishedFile) -> set[tuple[str, str]]:
    kind_if_bound = EntryKinds().kind_if_bound
    return {(kind, entry.name) for entry in file.entries() if (kind := kind_if_bound(entry))}


def _unserved(output: str, strangers: set[tuple[str, str]]) -> list[Finding]:
    """Entries that we did not see on the way in. An input may have registered them itself."""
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
    if registration and registration.images:
        loader = Loader([found.path for found in inputs.files if found.kind == identify.SHARED])
        images, archives = (
            list(registration.images),
            [found.path for found in inputs.files if found.kind == identify.ARCHIVE],
        )
        findings += check_loading(inputs.output, file, images, loader) + check_rivals(
            inputs.output, file, images, archives
        )
        findings += _check_versions(registration.share, needed)
        is_meant_to_be_static = inputs.line.is_static_program or "-static" in inputs.line.words
        findings += check_start(inputs.output, file, ERROR if is_meant_to_be_static else WARN)
    return findings


def _check_versions(share: Share, needed: set[str]) -> list[Finding]:
    findings = []
    for kind in {entry.kind for entry in share.entries if entry.is_kernel}:
        llvm, label = newest_llvm(
            [host for host in share.selection.taken if any(code.kind == kind for code in host.code)]
        )
        findings += check_runtime_version(kind, llvm, label, needed)
    return findings
