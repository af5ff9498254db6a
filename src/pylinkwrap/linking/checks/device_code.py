"""Runs the checks that need the device code of each object, and so can be made only before the host link."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.linking.checks.copies import check_copies
from pylinkwrap.linking.checks.duplicates import Clash, refusal_of
from pylinkwrap.model.binding import Bindings, bind_entries
from pylinkwrap.model.findings import ERROR, WARN, Finding, report
from pylinkwrap.model.link import Link
from pylinkwrap.model.plan import Plan
from pylinkwrap.model.selection import Selection
from pylinkwrap.runtimes.openmp import REQUIRES
from pylinkwrap.runtimes.table import RUNTIMES, EntryRuntimes, runtime_for
from pylinkwrap.symbols.mangling import describe
from pylinkwrap.verification.checks.bindings import check_bindings


def check_before_the_host_link(
    selection: Selection, plans: list[Plan], clashes: list[Clash], bindings: Bindings, link: Link
) -> None:
    """Report the kernels and variables that would be missing, duplicated or unregistered at launch."""
    policy = link.options.missing_kernels
    findings = list(map(refusal_of, clashes)) + check_copies(selection, plans, link.inputs)
    findings += _check_entry_flags(selection)
    if any(entry.flags & REQUIRES for entry in _entries_of(selection)):
        from pylinkwrap.linking.checks.shared_memory import check_shared_memory  # few programs have the directive

        findings += check_shared_memory(selection, plans, link)
    report([finding._replace(severity=policy or finding.severity) for finding in findings], link.diagnostics)

    # If we link no image, check against those of the self-registering objects, so that the message lists their kernels.
    self_registered_images = []
    for registration in selection.self_registrations:
        self_registered_images += registration.images
    bound = bindings.images or bind_entries(bindings.entries, self_registered_images)

    # clang links a program whose image lacks a kernel, and that works as long as it does not launch it.
    lenient = selection.self_registering_runtimes if link.options.as_hip_link else frozenset[str]()
    report(check_bindings(bindings.entries, bound, policy, lenient), link.diagnostics)

    # The compiler's own link accepts these too, and the program works until it copies that variable.
    compiled = [entry for entry in bindings.entries if entry.is_paired and entry.size]
    if compiled:
        from pylinkwrap.verification.checks.entry_sizes import check_entry_sizes

        findings = check_entry_sizes(compiled, [bound_image.image for bound_image in bound])
        report([finding._replace(severity=policy or WARN) for finding in findings], link.diagnostics)


def _entries_of(selection: Selection) -> list[Entry]:
    """Return all entries of the linked objects, including those that name no device symbol."""
    entries: list[Entry] = []
    for host_object in selection.extracted:
        entries += host_object.entries
    return entries


def _check_entry_flags(selection: Selection) -> list[Finding]:
    """Report the entries that their runtime cannot register, such as LLVM 19's managed variables."""
    runtimes = EntryRuntimes()
    findings = []
    for host_object in selection.extracted:
        for entry in host_object.entries:
            runtime = runtimes.runtime_if_bound(entry) if entry.flags else None
            if runtime in RUNTIMES and (reason := runtime_for(runtime).why_not_registered(entry)):
                findings.append(Finding(ERROR, f"{host_object.label}: {describe(entry.name)} {reason}"))
    return findings
