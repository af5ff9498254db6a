"""The report of `verify`, for the command and the library."""

from __future__ import annotations

import os
from collections.abc import Sequence

from pylinkwrap.binaries.checks import check_unit
from pylinkwrap.binaries.loader import loaded_libraries
from pylinkwrap.binaries.units import Unit, read_units
from pylinkwrap.commands.schema import Problem, Verdict, VerifyReport
from pylinkwrap.devices.serving import is_served, parse_gpu
from pylinkwrap.devices.target import Target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import identify
from pylinkwrap.inputs.index import Index, open_elf
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.kernels.findings import ERROR, Finding
from pylinkwrap.kernels.leak_families import Families, load_families
from pylinkwrap.kernels.leaks import leak_messages, leaks_in_inputs, leaks_in_output
from pylinkwrap.toolchain.resolved import Toolchains


def verify_files(paths: Sequence[str], archs: Sequence[str] = (), toolchain: str = "") -> VerifyReport:
    gpus = list(map(parse_gpu, archs))
    families = load_families(toolchain or os.environ.get("PYLINKWRAP_TOOLCHAIN", ""), Toolchains(user_cache()))
    verdicts = [_verify(path, gpus, families) for path in paths]
    return VerifyReport(ok=all(verdict.ok for verdict in verdicts), files=verdicts)


def _verify(path: str, gpus: list[Target], families: Families) -> Verdict:
    try:
        units = list(read_units(path))
        findings = [finding for unit in units for finding in check_unit(unit)]
        findings += [finding for gpu in gpus for finding in _check_gpu(path, units, gpu)]
        findings += _check_leaks(path, any(unit.is_binary for unit in units), families)
    except LinkError as error:
        findings = [Finding(ERROR, error.message)]
    problems = [
        Problem(severity="error" if severity == ERROR else "warning", message=text) for severity, text in findings
    ]
    return Verdict(path=path, ok=all(finding.severity != ERROR for finding in findings), problems=problems)


def _check_gpu(path: str, units: list[Unit], gpu: Target) -> list[Finding]:
    """Each fat binary with code for that vendor has to serve it."""
    groups = [(unit.label, group) for unit in units for group in unit.groups]
    relevant = [
        (label, group) for label, group in groups if any(image.target.machine == gpu.machine for image in group)
    ]
    findings = []
    for label, group in relevant or [(path, [image for unit in units for image in unit.images])]:
        if not is_served(gpu, group):
            has = ", ".join(dict.fromkeys(image.target.arch or image.target.triple for image in group)) or "none"
            findings.append(Finding(ERROR, f"{label} has no image that runs on {gpu.arch} (it has: {has})"))
    return findings


def _check_leaks(path: str, is_binary: bool, families: Families) -> list[Finding]:
    if not is_binary:
        objects = Index([InputFile(path, identify.ARCHIVE)])
        leaks = leaks_in_inputs(objects, families)
    elif output := open_elf(path):
        objects, libraries = (
            Index([]),
            Index([InputFile(library, identify.SHARED) for library in loaded_libraries(path)]),
        )
        leaks = leaks_in_output(output, libraries, families)
    else:
        return []
    return [Finding(ERROR, message) for message in leak_messages(leaks, path, objects, set())]
