"""`pylinkwrap verify`. It adds what only a finished file can show to the checks of the link itself."""

from __future__ import annotations

import os
from collections import Counter

from plumbum import cli

from pylinkwrap.binaries.units import Unit, pair_entries, read_units, registered_images
from pylinkwrap.commands.base import Command, paint, printable
from pylinkwrap.commands.schema import Problem, Verdict, VerifyReport
from pylinkwrap.devices.images import Image
from pylinkwrap.devices.serving import is_served, parse_gpu
from pylinkwrap.devices.target import Target
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import identify
from pylinkwrap.formats.entries import OPENMP
from pylinkwrap.formats.mangling import describe
from pylinkwrap.host.output import open_output
from pylinkwrap.inputs.collect import readable_objects
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.kernels.checks import ERROR, Finding, check_bindings
from pylinkwrap.kernels.leak_families import Families, load_families
from pylinkwrap.kernels.leaks import leaks_in_inputs, leaks_in_output
from pylinkwrap.system.places import user_cache


class Verify(Command):
    """Tell whether files will load and launch their kernels. Exits with 1 and the reasons if not."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap verify --arch gfx90a app libkernels.so\n"
    json = cli.Flag("--json", help="Print JSON")
    arch = cli.SwitchAttr("--arch", str, list=True, argname="GPU", help="Also require an image that runs on this GPU")
    toolchain = cli.SwitchAttr(
        "--toolchain", str, default="", argname="NAME", help="The profile whose device symbols count"
    )

    def main(self, file: str, *files: str) -> int:
        gpus = [parse_gpu(each) for each in self.arch]
        families = load_families(self.toolchain or os.environ.get("PYLINKWRAP_TOOLCHAIN", ""), user_cache())
        verdicts = [_verify(path, gpus, families) for path in (file, *files)]
        report = VerifyReport(ok=all(each.ok for each in verdicts), files=verdicts)
        if self.json:
            print(report.as_json())
        for verdict in [] if self.json else verdicts:
            print(f"{printable(verdict.path)}: " + (paint("ok", "green") if verdict.ok else paint("failed", "red")))
            for problem in verdict.problems:
                print(f"  {problem.severity}: " + "\n    ".join(map(printable, problem.message.split("\n"))))
        return 0 if report.ok else 1


def _verify(path: str, gpus: list[Target], families: Families) -> Verdict:
    try:
        units = list(read_units(path))
        findings = [finding for unit in units for finding in _check_unit(unit)]
        findings += _check_gpus(path, units, gpus) + _check_leaks(path, units, families)
    except LinkError as error:
        findings = [Finding(ERROR, str(error))]
    problems = [
        Problem(severity="error" if each.severity == ERROR else "warning", message=each.message) for each in findings
    ]
    return Verdict(path=path, ok=all(each.severity != ERROR for each in findings), problems=problems)


def _check_unit(unit: Unit) -> list[Finding]:
    needed = [entry for entry in unit.entries if entry.needs_device_symbol]
    kinds = {kind for image in unit.images for kind in image.kinds}
    if unit.is_binary and (orphans := [entry for entry in needed if entry.kind not in kinds]):
        message = (
            f"{unit.label} has {len(orphans)} {orphans[0].kind} entries, such as {describe(orphans[0].name)}, and no"
            " device image: its fat objects were linked without any linker wrapper. Link it with pylinkwrap"
        )
        return [Finding(ERROR, message)]
    if "__tgt_target_kernel" in unit.imports and not any(entry.kind == OPENMP for entry in unit.entries):
        cause = (
            "the linker collected them as garbage" if OPENMP in kinds else "it was linked without any linker wrapper"
        )
        return [
            Finding(ERROR, f"{unit.label} launches OpenMP kernels but has no entries: {cause}. Link it with pylinkwrap")
        ]
    # What a link only warns about, because it may never run there, is a reason here.
    pairings = pair_entries(unit)
    findings = [each for pairing in pairings for each in check_bindings(pairing.entries, pairing.bound, ERROR)]
    return findings + (_check_registered_once(unit, registered_images(unit, pairings)) if unit.is_binary else [])


def _check_registered_once(unit: Unit, images: list[Image]) -> list[Finding]:
    """Each table of entries has one image per target; a `-r` object brings a table of its own."""
    tables = Counter((kind, name) for kind, name, _ in {(each.kind, each.name, each.section) for each in unit.entries})
    copies = Counter((image.kinds[0], name, image.target.key) for image in images for name in image.contents.kernels)
    for (kind, name, _), count in copies.items():
        if count > tables.get((kind, name), count):
            message = f"{unit.label} is registered twice: {count} {kind} images for one target hold {describe(name)}"
            return [Finding(ERROR, message + ". Two wrappers ran; link with only one")]
    return []


def _check_gpus(path: str, units: list[Unit], gpus: list[Target]) -> list[Finding]:
    findings = []
    for gpu in gpus:
        groups = [(unit.label, group) for unit in units for group in unit.groups]
        relevant = [pair for pair in groups if any(image.target.machine == gpu.machine for image in pair[1])]
        lacking = [pair for pair in relevant if not is_served(gpu, pair[1])]
        for label, group in lacking if relevant else [(path, [image for _, each in groups for image in each])]:
            has = ", ".join(dict.fromkeys(image.target.arch or image.target.triple for image in group)) or "none"
            findings.append(Finding(ERROR, f"{label} has no image that runs on {gpu.arch} (it has: {has})"))
    return findings


def _check_leaks(path: str, units: list[Unit], families: Families) -> list[Finding]:
    if units and units[0].is_binary:
        output, objects = open_output(path), []
        libraries = [InputFile(each, identify.SHARED, (0, 0)) for each in units[0].libraries]
        leaks = leaks_in_output(output, libraries, families) if output else []
    else:
        objects = [InputFile(path, identify.ARCHIVE, (0, 0))]
        leaks = leaks_in_inputs(objects, families)
    if not leaks:
        return []
    from pylinkwrap.kernels.leak_report import describe_leaks

    readers = readable_objects(objects)
    return [Finding(ERROR, message) for message in describe_leaks(leaks, path, readers)]


COMMAND = Verify
