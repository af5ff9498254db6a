"""Will every launch find its kernel? The link and `pylinkwrap verify` both ask here."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.binding import BY_PATH, EXACT, BoundImage
from pylinkwrap.model.findings import ERROR, IGNORE, WARN, Finding
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import OPENMP, runtime_for
from pylinkwrap.symbols.mangling import STATIC_MARKERS, has_internal_linkage, is_legacy_rust
from pylinkwrap.verification.checks import wording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_REPORTED = 20


class _BindingFault(Record):
    severity: str
    message: Callable[[], str]  # wording one is slow, and most of a long list are only counted


def check_bindings(
    entries: list[Entry], bound: list[BoundImage], missing_policy: str = "", lenient: frozenset[str] = frozenset()
) -> list[Finding]:
    """For the runtimes in `lenient`, what is missing is a warning unless the policy says otherwise."""
    images = {id(bound_image.image): bound_image.image for bound_image in bound}.values()
    findings = [Finding(ERROR, f"{image.target}: {fault}") for image in images for fault in image.contents.faults]
    if findings:
        return findings  # a kernel without a descriptor would be reported again as missing
    if missing_policy != IGNORE:
        unfinished = (image for image in images if image.contents.undefined)
        findings += [
            Finding(missing_policy or ERROR, wording.undefined(image, image.contents.undefined)) for image in unfinished
        ]
    for kind in dict.fromkeys(entry.runtime for entry in entries):
        own = [entry for entry in entries if entry.runtime == kind]
        findings += _check_kind(
            own,
            [image for image in bound if image.runtime == kind],
            missing_policy or (WARN if kind in lenient else ""),
        )
    return findings


def _check_kind(entries: list[Entry], bound: list[BoundImage], policy: str) -> list[Finding]:
    if misfits := _check_sizes(bound):
        return misfits
    if bound and all(
        binding.match.rule == EXACT and binding.device_name for image in bound for binding in image.bindings
    ):
        return []
    rivals = {name: names for image in reversed(bound) for name, names in _legacy_rivals(image).items()}
    judged = (_judge(entry, position, bound, rivals.get(entry.name), policy) for position, entry in enumerate(entries))
    faults = [fault for fault in judged if fault and fault.severity != IGNORE]
    findings = [Finding(fault.severity, fault.message()) for fault in faults[:_MOST_REPORTED]]
    if rest := faults[_MOST_REPORTED:]:
        severity = ERROR if any(fault.severity == ERROR for fault in rest) else WARN
        findings.append(Finding(severity, f"{len(rest)} more entries cannot be bound"))
    return findings


def _check_sizes(bound: list[BoundImage]) -> list[Finding]:
    """The runtimes refuse a global whose two copies differ in size."""
    return [
        Finding(ERROR, wording.wrong_size(binding.entry, image, size))
        for image, _, bindings in bound
        for binding in bindings
        if binding.entry.size and not binding.entry.is_paired
        if (size := image.contents.sizes.get(binding.device_name)) and size != binding.entry.size
    ][:_MOST_REPORTED]


def _judge(
    entry: Entry, position: int, bound: list[BoundImage], rivals: list[str] | None, policy: str
) -> _BindingFault | None:
    matches = [(bound_image.image, bound_image.bindings[position].match.candidates) for bound_image in bound]
    if unsure := next(((image, candidates) for image, candidates in matches if len(candidates) > 1), None):
        return _BindingFault(ERROR, lambda: wording.ambiguous(entry, *unsure))
    if rivals:
        return _BindingFault(ERROR, lambda: wording.indistinguishable(entry, rivals))
    names = sorted({name for _, candidates in matches for name in candidates})
    if len(names) > 1 and entry.runtime != OPENMP:  # only OpenMP has entries for each image
        return _BindingFault(ERROR, lambda: wording.named_differently(entry, names))
    lacking = [image for image, candidates in matches if not candidates]
    if matches and (not lacking or _is_never_asked_for(entry)):
        return None
    return _BindingFault(policy or (WARN if names else ERROR), lambda: wording.missing(entry, lacking, not names))


def _is_never_asked_for(entry: Entry) -> bool:
    """A static variable that is marked as used gets an entry. If host code used it, its name would have a suffix."""
    is_private = not entry.is_kernel and has_internal_linkage(entry.name) and not _has_suffix(entry.name)
    return is_private and runtime_for(entry.runtime).finds_variables_lazily


def _has_suffix(name: str) -> bool:
    return "." in name or any(marker in name for marker in STATIC_MARKERS)


def _legacy_rivals(bound: BoundImage) -> dict[str, list[str]]:
    """Legacy Rust names that lead to one symbol are instances of a generic; at most one of them is right."""
    hosts: dict[str, list[str]] = {}
    guessed = set()
    for binding in bound.bindings:
        if binding.device_name and not binding.entry.device_name and is_legacy_rust(binding.entry.name):
            hosts.setdefault(binding.device_name, []).append(binding.entry.name)
            if binding.match.rule == BY_PATH:
                guessed.add(binding.entry.name)
    return {name: names for names in hosts.values() if len(names) > 1 for name in names if name in guessed}
