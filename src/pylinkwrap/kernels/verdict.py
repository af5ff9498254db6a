"""The checks of a link's kernels, before its host link."""

from __future__ import annotations

from pylinkwrap.context import Context
from pylinkwrap.formats.mangling import describe
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.kernels.checks import check_bindings
from pylinkwrap.kernels.copies import check_copies
from pylinkwrap.kernels.duplicates import check_duplicates
from pylinkwrap.kernels.findings import ERROR, Finding, report
from pylinkwrap.kernels.share import Share
from pylinkwrap.model.binding import BoundImage, bind_entries
from pylinkwrap.model.plan import Plan
from pylinkwrap.runtimes.table import RUNTIMES, EntryKinds, runtime_for


def check_kernels(share: Share, plans: list[Plan], bound: list[BoundImage], inputs: Inputs, context: Context) -> None:
    if not all(bound_image.image.is_real for bound_image in bound):
        return
    policy = context.options.missing_kernels
    findings = check_duplicates(share.selection, plans, context) + check_copies(share, plans, inputs)
    findings += _check_entry_kinds(share)
    report([finding._replace(severity=policy or finding.severity) for finding in findings], context.diagnostics)
    # Where the only images are an object's own, the message should say what those have instead.
    bound = bound or bind_entries(share.entries, list(share.foreign_images))
    report(check_bindings(share.entries, bound, policy), context.diagnostics)


def _check_entry_kinds(share: Share) -> list[Finding]:
    kinds, findings = EntryKinds(), []
    for host in share.selection.taken:
        for entry in (entry for entry in host.entries if entry.flags):
            kind = kinds.kind_if_bound(entry)
            if kind in RUNTIMES and (reason := runtime_for(kind).why_not_registered(entry)):
                findings.append(Finding(ERROR, f"{host.label}: {describe(entry.name)} {reason}"))
    return findings
