"""Implements `pylinkwrap verify`, by printing the report that `verification.py` makes."""

from __future__ import annotations

import os
from collections import Counter

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.printing import Column, Content, paint, print_table, printable
from pylinkwrap.commands.progress import file_progress
from pylinkwrap.commands.schema import CheckInfo, GpuInfo, Verdict
from pylinkwrap.commands.verification import verify_files
from pylinkwrap.symbols.mangling import without_template_arguments
from pylinkwrap.system.wording import counted, first_few
from pylinkwrap.verification.results import Topic

_GPU_COLUMNS = (
    Column("GPU", Content.LABEL),
    Column("STATUS", Content.LABEL),
    Column("KERNELS"),
    Column("NOTE", Content.PROSE),
)
_NOUNS = {topic.value[1]: topic.value for topic in Topic}
_MOST_PROBLEMS = 12
_MOST_EXAMPLES = 3
_EXAMPLE_WIDTH = 40


class Verify(Command):
    """Tell whether files will load and launch their kernels, and on which GPUs. Exits with 1 if not."""

    DESCRIPTION_MORE = (
        "\nExample:\n\n    pylinkwrap verify --arch sm_80,sm_120,gfx942 app kernels-1.0-py3-none-any.whl\n"
    )
    json = cli.Flag("--json", help="Print JSON")
    arch = cli.SwitchAttr("--arch", str, list=True, argname="GPU,...", help="Require code for each of these GPUs")
    strict = cli.Flag("--strict", help="Also fail if something was not checked")
    toolchain = cli.SwitchAttr(
        "--toolchain", str, default="", argname="NAME", help="The profile whose device symbols count"
    )

    def main(self, file: str, *files: str) -> int:
        with file_progress("reading") as progress:
            report = verify_files([file, *files], self.arch, self.toolchain, strict=self.strict, progress=progress)
        if self.json:
            print(report.as_json())
        else:
            for verdict in report.files:
                _print_verdict(verdict)
        return 0 if report.ok else 1


def _print_verdict(verdict: Verdict) -> None:
    """Print the verdict on one file, its problems, what was and was not checked, and the table of its GPUs."""
    skipped = [check for check in verdict.checks if check.outcome == "not checked"]
    print(f"{printable(verdict.path)}: {_summary(verdict, is_complete=not skipped)}")

    problems = sorted(verdict.problems, key=lambda problem: problem.severity != "error")
    for problem in problems[:_MOST_PROBLEMS]:
        print(f"  {problem.severity}: " + "\n    ".join(map(printable, problem.message.split("\n"))))
    if len(problems) > _MOST_PROBLEMS:
        print(f"  and {counted(len(problems) - _MOST_PROBLEMS, 'more problem')}, which --json lists")

    totals: Counter[str] = Counter()
    for check in verdict.checks:
        if check.outcome != "not checked" and check.count:
            totals[check.name] += check.count
    if totals and verdict.has_device_code:
        print("  checked: " + ", ".join(counted(totals[name], *_NOUNS[name]) for name in _NOUNS if totals[name]))
    _print_skipped(skipped, verdict.path)
    print_table(_GPU_COLUMNS, [_gpu_row(gpu, verdict.path) for gpu in verdict.gpus], "  ")


def _summary(verdict: Verdict, *, is_complete: bool) -> str:
    """Return the words that follow the file's name."""
    if any(check.outcome == "failed" for check in verdict.checks):
        return paint("failed", "red")
    if not verdict.ok:
        return paint("failed, because it was not fully checked", "red")
    summary = "ok" if verdict.has_device_code else "no device code"
    return paint(summary, "green") if is_complete else paint(f"{summary}, but not fully checked", "yellow")


def _print_skipped(skipped: list[CheckInfo], path: str) -> None:
    """Print one line for each reason why something was not checked, with the files that it applies to."""
    by_reason: dict[tuple[str, str | None], list[CheckInfo]] = {}
    for check in skipped:
        by_reason.setdefault((check.name, check.reason), []).append(check)

    for (name, reason), checks in list(by_reason.items())[:_MOST_PROBLEMS]:
        counts = [check.count for check in checks if check.count is not None]
        things = counted(sum(counts), *_NOUNS[name]) if len(counts) == len(checks) else f"the {name}"
        files = list(dict.fromkeys(check.file.removeprefix(f"{path}/") for check in checks))
        place = "" if files == [path] else f" of {first_few(files, 2)}"
        print(printable(f"  not checked: {things}{place}: {reason}"))
    if len(by_reason) > _MOST_PROBLEMS:
        print(f"  not checked: {counted(len(by_reason) - _MOST_PROBLEMS, 'more thing')}, which --json lists")


def _gpu_row(gpu: GpuInfo, path: str) -> tuple[object, ...]:
    notes = []
    if gpu.status == "partial" and gpu.examples:
        examples = list(dict.fromkeys(map(_short_name, gpu.examples)))[:_MOST_EXAMPLES]
        more = ", ..." if gpu.kernels_without_code > len(examples) else ""
        files = [os.path.basename(file) for file in gpu.files if file != path]
        place = f" in {first_few(files, 1)}" if len(files) == len(gpu.files) else ""
        notes.append(f"{gpu.kernels_without_code:,} without code{place}: {', '.join(examples)}{more}")
    elif gpu.status == "JIT" and gpu.jit_kernels:
        notes.append(f"the driver compiles {gpu.jit_kernels:,} at the first start")
    return gpu.gpu, gpu.status, f"{gpu.kernels:,}" if gpu.kernels else None, "; ".join(notes + gpu.notes)


def _short_name(kernel: str) -> str:
    """Return a kernel's name for the table. A long one loses its template arguments and its namespaces."""
    if len(kernel) <= _EXAMPLE_WIDTH:
        return kernel
    return without_template_arguments(kernel).rpartition("::")[2][: 2 * _EXAMPLE_WIDTH]


COMMAND = Verify
