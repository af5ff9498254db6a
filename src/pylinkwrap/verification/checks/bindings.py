"""Checks that each host entry leads to exactly one symbol in each image. The link and `verify` both use this."""

from __future__ import annotations

from pylinkwrap.formats.entries import Entry
from pylinkwrap.model.binding import BY_PATH, EXACT, BoundImage
from pylinkwrap.model.findings import ERROR, IGNORE, WARN, Finding, summary_of
from pylinkwrap.record import Record
from pylinkwrap.runtimes.table import OPENMP, runtime_for
from pylinkwrap.symbols.mangling import STATIC_MARKERS, has_internal_linkage, is_legacy_rust
from pylinkwrap.verification.checks import wording

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.model.target import Target

_MOST_REPORTED = 20


class _BindingFault(Record):
    """A reason why one entry cannot be bound to a device symbol."""

    severity: str
    message: Callable[[], str]  # a function, because writing a message is slow and most faults are only counted
    only_for: tuple[Target, ...] = ()


def check_bindings(
    entries: list[Entry], bound: list[BoundImage], missing_policy: str = "", lenient: frozenset[str] = frozenset()
) -> list[Finding]:
    """Return the faults of the images, and the entries that cannot be bound to them.

    `missing_policy` is the severity of a missing symbol. If it is empty, a missing symbol is only a warning for the
    runtimes in `lenient`.
    """
    images = {id(bound_image.image): bound_image.image for bound_image in bound}.values()
    findings = []
    for image in images:
        findings += [Finding(ERROR, f"{image.target}: {fault}") for fault in image.contents.faults]
    if findings:
        return findings  # a kernel without a descriptor would be reported again as missing

    for image in images:
        if image.contents.undefined and missing_policy != IGNORE:
            findings.append(Finding(missing_policy or ERROR, wording.undefined(image, image.contents.undefined)))

    for runtime in dict.fromkeys(entry.runtime for entry in entries):
        runtime_entries = [entry for entry in entries if entry.runtime == runtime]
        runtime_images = [image for image in bound if image.runtime == runtime]
        default_policy = WARN if runtime in lenient else ""
        findings += _check_runtime(runtime_entries, runtime_images, missing_policy or default_policy)
    return findings


def _check_runtime(entries: list[Entry], bound: list[BoundImage], policy: str) -> list[Finding]:
    """Check the entries of one runtime against that runtime's images."""
    if wrong_sizes := _check_sizes(bound):
        return wrong_sizes
    if bound and all(map(_binds_all_by_exact_name, bound)):
        return []

    collisions: dict[str, list[str]] = {}
    for image in reversed(bound):
        collisions.update(_colliding_legacy_names(image))

    faults = []
    for position, entry in enumerate(entries):
        fault = _check_entry(entry, position, bound, collisions.get(entry.name), policy)
        if fault and fault.severity != IGNORE:
            faults.append(fault)

    findings = [Finding(fault.severity, fault.message(), only_for=fault.only_for) for fault in faults[:_MOST_REPORTED]]
    if rest := faults[_MOST_REPORTED:]:
        unworded = [Finding(fault.severity, "", only_for=fault.only_for) for fault in rest]
        findings.append(summary_of(unworded, f"{len(rest)} more entries cannot be bound"))
    return findings


def _check_sizes(bound: list[BoundImage]) -> list[Finding]:
    """Report each variable whose host and device copies differ in size, which the runtimes refuse."""
    findings = []
    for image, _, bindings in bound:
        for binding in bindings:
            entry = binding.entry
            if not entry.size or entry.is_paired:
                continue
            device_size = image.contents.sizes.get(binding.device_name)
            if device_size and device_size != entry.size:
                findings.append(Finding(ERROR, wording.wrong_size(entry, image, device_size)))
    return findings[:_MOST_REPORTED]


def _binds_all_by_exact_name(image: BoundImage) -> bool:
    return all(binding.match.rule == EXACT and binding.device_name for binding in image.bindings)


def _check_entry(
    entry: Entry, position: int, bound: list[BoundImage], colliding_names: list[str] | None, policy: str
) -> _BindingFault | None:
    """Return why the entry cannot be bound, or None. `position` is its index in each image's bindings."""
    matches = [(bound_image.image, bound_image.bindings[position].match.candidates) for bound_image in bound]
    ambiguous = [(image, candidates) for image, candidates in matches if len(candidates) > 1]
    if ambiguous:
        return _BindingFault(ERROR, lambda: wording.ambiguous(entry, *ambiguous[0]))
    if colliding_names:
        return _BindingFault(ERROR, lambda: wording.indistinguishable(entry, colliding_names))

    names = sorted({candidates[0] for _, candidates in matches if candidates})
    if len(names) > 1 and entry.runtime != OPENMP:  # only OpenMP has entries for each image
        return _BindingFault(ERROR, lambda: wording.named_differently(entry, names))

    lacking = [image for image, candidates in matches if not candidates]
    if matches and (not lacking or (not entry.is_kernel and is_unused_static_variable(entry.name, entry.runtime))):
        return None
    default_severity = WARN if names else ERROR
    only_for = tuple(image.target for image in lacking) if names else ()
    return _BindingFault(policy or default_severity, lambda: wording.missing(entry, lacking, not names), only_for)


def is_unused_static_variable(name: str, runtime: str) -> bool:
    """Tell whether a variable is a static one that the runtime will never look up.

    The compiler registers a static variable that is marked as used. If host code also used the variable, the
    compiler would have added a suffix to its name.
    """
    return has_internal_linkage(name) and not _has_suffix(name) and runtime_for(runtime).finds_variables_lazily


def _has_suffix(name: str) -> bool:
    """Tell whether the compiler added a suffix to a static symbol's name, to make it unique."""
    return "." in name or any(marker in name for marker in STATIC_MARKERS)


def _colliding_legacy_names(bound: BoundImage) -> dict[str, list[str]]:
    """Map each legacy Rust host name that was matched by its path to all host names that lead to the same symbol.

    Such names are instances of one generic function, so at most one of the matches is right.
    """
    host_names: dict[str, list[str]] = {}
    guessed = set()
    for binding in bound.bindings:
        if binding.device_name and not binding.entry.device_name and is_legacy_rust(binding.entry.name):
            host_names.setdefault(binding.device_name, []).append(binding.entry.name)
            if binding.match.rule == BY_PATH:
                guessed.add(binding.entry.name)

    collisions = {}
    for names in host_names.values():
        if len(names) > 1:
            collisions.update({name: names for name in names if name in guessed})
    return collisions
