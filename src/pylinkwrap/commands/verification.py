"""Makes the report of `verify`, for the command and for the library."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial

from pylinkwrap.commands.schema import CheckInfo, GpuInfo, Problem, Verdict, VerifyReport
from pylinkwrap.devices.table import listed_names, parse_gpu
from pylinkwrap.errors import LinkError
from pylinkwrap.formats import identify
from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.index import SymbolFinder
from pylinkwrap.host.inputs.search import InputFile
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.linking.checks.leak_families import Families, load_families
from pylinkwrap.linking.checks.leaks import leak_messages, leaks_in_inputs, leaks_in_output
from pylinkwrap.model.findings import ERROR, Finding
from pylinkwrap.model.target import Target
from pylinkwrap.symbols.mangling import kernel_name
from pylinkwrap.system.wording import counted, first_few
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.verification.coverage import Coverage, ModuleCode, Status, coverage_of
from pylinkwrap.verification.files.parts import ShowProgress
from pylinkwrap.verification.files.wheels import OpenedInput, open_input
from pylinkwrap.verification.results import Outcome, Results, Topic
from pylinkwrap.verification.verifier import Verifier

_MOST_NAMED_KERNELS = 5


def verify_files(
    paths: Sequence[str],
    archs: Sequence[str] = (),
    toolchain: str = "",
    *,
    strict: bool = False,
    progress: ShowProgress | None = None,
) -> VerifyReport:
    """Check whether each file will load and launch its kernels, and whether it has code for the GPUs `archs`.

    With `strict`, a file also fails if something was not checked.
    """
    gpus = [parse_gpu(name) for name in listed_names(archs)]
    families = load_families(toolchain or os.environ.get("PYLINKWRAP_TOOLCHAIN", ""), Toolchains(user_cache()))

    verdicts = []
    for path in paths:
        verifier = Verifier(gpus, partial(_check_leaks, families), user_cache(), progress)
        try:
            with open_input(path) as opened:
                verifier.check(opened)
                verdicts.append(_verdict(opened, verifier, gpus, strict=strict))
        except LinkError as error:
            verifier.results.add(Topic.FILES, 1, path, [Finding(ERROR, error.message)])
            verdicts.append(_verdict(OpenedInput(path, []), verifier, [], strict=strict))
    return VerifyReport(ok=all(verdict.ok for verdict in verdicts), files=verdicts)


def _check_leaks(families: Families, path: str, linked_file: ElfFile | None, libraries: list[str]) -> list[Finding]:
    """Return an error for each device-only symbol in a linked file, or else in the objects of `path`."""
    if linked_file:
        objects = SymbolFinder([])
        definers = SymbolFinder([InputFile(library, identify.SHARED) for library in libraries])
        leaks = leaks_in_output(linked_file, definers, families)
    else:
        objects = SymbolFinder([InputFile(path, identify.ARCHIVE)])
        leaks = leaks_in_inputs(objects, families)
    return [Finding(ERROR, message) for message in leak_messages(leaks, path, objects, set())]


def _verdict(opened: OpenedInput, verifier: Verifier, listed_gpus: list[Target], *, strict: bool) -> Verdict:
    """Return the verdict on one argument. Only a GPU that the user has listed can make it fail."""
    results = verifier.results
    own_gpus = _gpus_in_table(verifier)
    was_read = not any(check.topic is Topic.FILES and check.count for check in results.checks) or verifier.modules
    coverages = [coverage_of(gpu, verifier.modules) for gpu in listed_gpus or own_gpus if was_read]
    if listed_gpus:
        _judge_coverages(coverages, opened.path, own_gpus, results)
    elif coverages and not opened.folder and all(coverage.files_lacking for coverage in coverages):
        doubt = "no GPU has code for all kernels, and pylinkwrap cannot tell which ones the program will launch"
        results.skip(Topic.LAUNCHES, None, opened.path, doubt)

    named = opened.with_users_names
    problems = []
    for severity, message in dict.fromkeys((finding.severity, finding.message) for finding in results.findings):
        problems.append(Problem(severity="error" if severity == ERROR else "warning", message=named(message)))
    checks = []
    for check in dict.fromkeys(results.checks):
        reason = named(check.reason) if check.reason else None
        name = check.topic.value[1]
        checks.append(
            CheckInfo(name=name, outcome=check.outcome.value, count=check.count, file=named(check.file), reason=reason)
        )

    failing = (Outcome.FAILED, Outcome.NOT_CHECKED) if strict else (Outcome.FAILED,)
    return Verdict(
        path=opened.path,
        ok=not any(check.outcome in failing for check in results.checks),
        problems=problems,
        has_device_code=verifier.has_device_code,
        checks=checks,
        gpus=[_describe_coverage(coverage, opened) for coverage in coverages],
    )


def _gpus_in_table(verifier: Verifier) -> list[Target]:
    """Return the GPUs of the file itself, and those of each library that has code for none of them."""
    own_gpus = _gpus_of(verifier.named_modules)
    modules = list(verifier.named_modules)
    named = set(map(id, modules))
    for module in verifier.modules:
        if id(module) not in named and not any(coverage_of(gpu, [module]).has_code for gpu in own_gpus):
            modules.append(module)
    return _gpus_of(modules)


def _gpus_of(modules: list[ModuleCode]) -> list[Target]:
    """Return the GPUs that the modules' images are meant for, with sm_90 before sm_100."""
    gpus = {gpu.arch: gpu for module in modules for gpu in module.gpus()}

    def order(arch: str) -> tuple[str, int, str]:
        vendor, number = re.findall(r"(\D*)([\da-f]*)", arch)[0]
        return vendor, len(number), arch

    return [gpus[arch] for arch in sorted(gpus, key=order)]


def _judge_coverages(coverages: list[Coverage], path: str, own_gpus: list[Target], results: Results) -> None:
    """Record whether the GPUs that the user has listed are served."""
    checked = 0
    findings = []
    for coverage in coverages:
        arch = coverage.gpu.arch
        if coverage.status is Status.NOT_CHECKED:
            results.skip(Topic.GPUS, 1, path, f"its code for {arch} may be among that which pylinkwrap does not read")
            continue
        checked += 1
        if coverage.status is Status.MISSING:
            listed = ", ".join(gpu.arch for gpu in own_gpus) or "none"
            findings.append(Finding(ERROR, f"{path} has no image that runs on {arch} (it has code for: {listed})"))
        elif coverage.status is Status.PARTIAL:
            files = first_few(list(coverage.files_lacking))
            what = counted(len(coverage.lacking), "kernel") if coverage.lacking else "its device functions"
            findings.append(Finding(ERROR, f"{files} has no image that runs on {arch} for {what}"))
    results.add(Topic.GPUS, checked, path, findings)


def _describe_coverage(coverage: Coverage, opened: OpenedInput) -> GpuInfo:
    return GpuInfo(
        gpu=coverage.gpu.arch,
        status=coverage.status.value,
        kernels=coverage.kernel_count,
        jit_kernels=len(coverage.jit - coverage.lacking.keys()),
        kernels_without_code=len(coverage.lacking),
        examples=[kernel_name(name) for _, name in list(coverage.lacking)[:_MOST_NAMED_KERNELS]],
        files=list(map(opened.with_users_names, coverage.files_lacking)),
        notes=list(coverage.notes),
    )
