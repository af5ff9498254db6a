"""Defines the result of a check, and reports such results."""

from __future__ import annotations

from pylinkwrap.errors import LaunchError, several
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics

ERROR = "error"
WARN = "warn"
IGNORE = "ignore"


class Finding(Record):
    """One problem that a check has found."""

    severity: str
    message: str
    is_silent: bool = False  # the program would run, and give wrong results


def report(findings: list[Finding], diagnostics: Diagnostics) -> None:
    """Print the warnings among the findings, and raise LaunchError if any finding is an error."""
    for finding in findings:
        if finding.severity == WARN:
            diagnostics.warn(finding.message)
    if errors := [finding.message for finding in findings if finding.severity == ERROR]:
        raise LaunchError(several(errors))
