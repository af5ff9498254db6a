"""Defines the result of a check, and reports such results."""

from __future__ import annotations

from pylinkwrap.errors import LaunchError, several
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.model.target import Target

ERROR = "error"
WARN = "warn"
IGNORE = "ignore"
NOT_CHECKED = "not checked"  # the message says why; a link prints it as a warning


class Finding(Record):
    """One problem that a check has found."""

    severity: str
    message: str
    is_silent: bool = False  # the program would run, and give wrong results
    only_for: tuple[Target, ...] = ()  # the targets that have the problem, if others do not


def summary_of(findings: list[Finding], message: str) -> Finding:
    """Return one finding that stands for several, with the severity of the worst and the targets of all."""
    severity = ERROR if any(finding.severity == ERROR for finding in findings) else WARN
    targets: dict[Target, None] = {}
    if all(finding.only_for for finding in findings):
        for finding in findings:
            targets |= dict.fromkeys(finding.only_for)
    return Finding(severity, message, only_for=tuple(targets))


def report(findings: list[Finding], diagnostics: Diagnostics) -> None:
    """Print the warnings among the findings, and raise LaunchError if any finding is an error."""
    for finding in findings:
        if finding.severity in (WARN, NOT_CHECKED):
            diagnostics.warn(finding.message)
    if errors := [finding.message for finding in findings if finding.severity == ERROR]:
        raise LaunchError(several(errors))
