"""What a check found."""

from __future__ import annotations

from pylinkwrap.errors import LaunchError, several
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics

ERROR, WARN, IGNORE = "error", "warn", "ignore"


class Finding(Record):
    severity: str
    message: str
    is_silent: bool = False  # the program would run, and give wrong results


def report(findings: list[Finding], diagnostics: Diagnostics) -> None:
    for finding in findings:
        if finding.severity == WARN:
            diagnostics.warn(finding.message)
    if errors := [finding.message for finding in findings if finding.severity == ERROR]:
        raise LaunchError(several(errors))
