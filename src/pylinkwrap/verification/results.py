"""Collects what `verify` has checked in one file and its libraries, what it has found, and what it could not check."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, StrEnum

from pylinkwrap.devices.table import may_serve
from pylinkwrap.model.findings import ERROR, WARN, Finding
from pylinkwrap.model.target import Target


class Outcome(StrEnum):
    """The result of one check."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_CHECKED = "not checked"


class Topic(Enum):
    """The things that a check looks at, in the singular and the plural."""

    IMAGES = ("image", "images")
    ENTRIES = ("entry", "entries")
    KERNELS = ("registered kernel", "registered kernels")
    VARIABLES = ("registered variable", "registered variables")
    SIZES = ("variable size", "variable sizes")
    LAUNCHES = ("launch", "launches")
    FAT_BINARIES = ("fat binary", "fat binaries")
    LIBRARIES = ("library", "libraries")
    FILES = ("file", "files")
    GPUS = ("GPU", "GPUs")


@dataclass(frozen=True)
class CheckResult:
    """The outcome of checking some things of one kind in one file."""

    topic: Topic
    outcome: Outcome
    count: int | None  # None if we cannot even count them
    file: str
    reason: str | None = None  # why they were not checked


@dataclass
class Results:
    """The results so far. A fault that concerns only GPUs which the user has not listed becomes a warning."""

    gpus: list[Target]
    checks: list[CheckResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def add(self, topic: Topic, count: int, file: str, findings: list[Finding]) -> None:
        """Record that `count` things were checked, and what was found."""
        findings = list(map(self._for_listed_gpus, findings))
        self.findings += findings
        if any(finding.severity == ERROR for finding in findings):
            self.checks.append(CheckResult(topic, Outcome.FAILED, count, file))
        elif count:
            self.checks.append(CheckResult(topic, Outcome.PASSED, count, file))

    def skip(self, topic: Topic, count: int | None, file: str, reason: str) -> None:
        """Record that some things were not checked, unless there are none."""
        if count != 0:
            self.checks.append(CheckResult(topic, Outcome.NOT_CHECKED, count, file, reason))

    def _for_listed_gpus(self, finding: Finding) -> Finding:
        """Return a finding as a warning if it concerns only some GPUs' images, and the user has listed GPUs.

        The table of GPUs then shows whether a listed GPU is given such an image and lacks a kernel.
        """
        if not self.gpus or not finding.only_for or not all(target.traits.is_gpu for target in finding.only_for):
            return finding
        is_listed = any(may_serve(target, gpu) for target in finding.only_for for gpu in self.gpus)
        return finding if is_listed else finding._replace(severity=WARN)
