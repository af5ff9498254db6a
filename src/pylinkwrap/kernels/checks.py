"""Will every launch find its kernel? The link and `pylinkwrap verify` both ask here."""

from __future__ import annotations

from pylinkwrap.errors import LinkError
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.kernels.binding import BoundImage
from pylinkwrap.kernels.host_entries import HostEntry
from pylinkwrap.kernels.matching import BY_PATH, EXACT
from pylinkwrap.record import Record
from pylinkwrap.system import console

ERROR, WARN, IGNORE = "error", "warn", "ignore"
_MOST_REPORTED = 20


class Finding(Record):
    severity: str
    message: str


def report(findings: list[Finding]) -> None:
    for finding in findings:
        if finding.severity == WARN:
            console.warn(finding.message)
    if errors := [finding.message for finding in findings if finding.severity == ERROR]:
        raise LinkError("\npylinkwrap: error: ".join(errors))


def check_bindings(entries: list[HostEntry], bound: list[BoundImage], missing_policy: str = "") -> list[Finding]:
    images = {id(each.image): each.image for each in bound}.values()
    findings = [Finding(ERROR, f"{image.target}: {fault}") for image in images for fault in image.contents.faults]
    if findings:
        return findings  # a kernel without a descriptor would be reported again as missing
    for kind in dict.fromkeys(entry.kind for entry in entries):
        own = [entry for entry in entries if entry.kind == kind]
        findings += _check_kind(own, [each for each in bound if each.kind == kind], missing_policy)
    return findings


def _check_kind(entries: list[HostEntry], bound: list[BoundImage], policy: str) -> list[Finding]:
    if bound and all(binding.match.rule == EXACT and binding.device for each in bound for binding in each.bindings):
        return []
    from pylinkwrap.kernels import wording  # imports the demangler

    findings: list[Finding] = []
    unreported: list[str] = []
    rivals = [_legacy_rivals(each) for each in bound]
    for position, entry in enumerate(entries):
        pairs = [(each.image, each.bindings[position]) for each in bound]
        unsure = [(image, binding) for image, binding in pairs if len(binding.match.candidates) > 1]
        lacking = [image for image, binding in pairs if not binding.match.candidates]
        shared = [each[entry.name] for each in rivals if entry.name in each]
        names = {binding.device for _, binding in pairs} - {""}
        differs = entry.kind != OPENMP and len(names) > 1
        severity = ERROR if unsure or shared or differs else IGNORE
        if severity == IGNORE and (lacking or not pairs):
            severity = policy or (WARN if len(lacking) < len(pairs) else ERROR)
        if severity == IGNORE:
            continue
        if len(findings) >= _MOST_REPORTED:
            unreported.append(severity)
        elif unsure:
            findings.append(Finding(ERROR, wording.ambiguous(entry, unsure[0][0], unsure[0][1].match.candidates)))
        elif shared:
            findings.append(Finding(ERROR, wording.indistinguishable(entry, shared[0])))
        elif differs:
            findings.append(Finding(ERROR, wording.named_differently(entry, sorted(names))))
        else:
            findings.append(Finding(severity, wording.missing(entry, lacking, len(lacking) == len(pairs))))
    if unreported:
        severity = ERROR if ERROR in unreported else WARN
        findings.append(Finding(severity, f"{len(unreported)} more entries cannot be bound"))
    return findings


def _legacy_rivals(bound: BoundImage) -> dict[str, list[str]]:
    """Legacy Rust names that lead to one symbol are instances of a generic; at most one of them is right."""
    from pylinkwrap.formats.mangling import is_legacy_rust

    hosts: dict[str, list[str]] = {}
    guessed = set()
    for binding in bound.bindings:
        if binding.device and not binding.entry.wanted and is_legacy_rust(binding.entry.name):
            hosts.setdefault(binding.device, []).append(binding.entry.name)
            guessed.update([binding.entry.name] * (binding.match.rule == BY_PATH))
    return {name: names for names in hosts.values() if len(names) > 1 for name in names if name in guessed}
