"""Implements `pylinkwrap size`, by printing the report that `sizing.py` makes."""

from __future__ import annotations

from plumbum import cli

from pylinkwrap.commands.base import Command, paint, print_table, printable
from pylinkwrap.commands.schema import GpuSize, KernelSize, SizeChange, SizeReport
from pylinkwrap.commands.sizing import FIGURES, size_of, title_of
from pylinkwrap.errors import UsageError

_KERNEL_COLUMNS = ("KERNEL", "CODE", "REGS", "SGPRS", "SPILLS", "SHARED", "STACK")


class Size(Command):
    """Show what the device code of a file takes, by GPU and by kernel, or what has changed in that."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap size --baseline old.json --max-growth 5 app\n"
    json = cli.Flag("--json", help="Print JSON")
    top = cli.SwitchAttr("--top", int, default=20, argname="N", help="The kernels or templates to show; 0 for all")
    baseline = cli.SwitchAttr("--baseline", str, argname="OLD", help="A file, or its saved --json")
    max_growth = cli.SwitchAttr(
        "--max-growth",
        str,
        argname="PERCENT",
        requires=["--baseline"],
        help="Exit with 1 if the total, or any figure of a kernel, grew by more",
    )

    def main(self, file: str) -> int:
        limit = (self.max_growth or "").removesuffix("%")
        if self.max_growth is not None and not limit.replace(".", "", 1).isdecimal():
            raise UsageError(f"--max-growth={self.max_growth}: the value must be a number of percent", 2)
        report = size_of(file, self.baseline, float(limit) if limit else None)
        if self.json:
            print(report.as_json())
        elif report.changes is not None:
            _print_changes(report.changes)
        else:
            _print_report(report, max(self.top, 0))
        return int(any(change.is_too_much for change in report.changes or ()))


def _print_report(report: SizeReport, top: int) -> None:
    print(
        f"{paint(printable(report.path), 'bold')}: {report.device_bytes} of {report.file_bytes} bytes are device code"
    )
    rows = [
        (
            title_of(gpu),
            gpu.stored_bytes,
            gpu.code_bytes,
            gpu.debug_bytes,
            gpu.other_bytes,
            -gpu.compression_saves_bytes,
        )
        for gpu in report.gpus
    ]
    print_table(("GPU", "STORED", "CODE", "DEBUG", "OTHER", "COMPRESSION"), rows, "  ")
    for gpu in report.gpus:
        if not gpu.kernels:
            continue
        print(f"\n  {paint(printable(title_of(gpu)), 'cyan')}: {len(gpu.kernels)} kernels")
        print_table(_KERNEL_COLUMNS, _kernel_rows(gpu, top), "    ")


def _kernel_rows(gpu: GpuSize, top: int) -> list[tuple[object, ...]]:
    """Return the rows for a GPU's largest kernels, with the instances of a template together.

    A `top` of 0 shows all.
    """
    templates: dict[str, list[KernelSize]] = {}
    for kernel in gpu.kernels:
        templates.setdefault(kernel.template, []).append(kernel)
    groups = sorted(templates.values(), key=_code_of, reverse=True)

    rows: list[tuple[object, ...]] = []
    for group in groups[: top or None]:
        indent = "  " * (len(group) > 1)
        if indent:
            rows.append(_summary(f"{group[0].template}, {len(group)} instances", group))
        for kernel in group[: top or None]:
            rows.append((indent + kernel.name, *(getattr(kernel, figure) for figure in FIGURES)))
        if rest := group[top or len(group) :]:
            rows.append(_summary(f"{indent}{len(rest)} more; --top 0 shows all", rest))
    if rest := [kernel for group in groups[top or len(groups) :] for kernel in group]:
        rows.append(_summary(f"{len(rest)} more; --top 0 shows all", rest))
    return rows


def _code_of(kernels: list[KernelSize]) -> int:
    return sum(kernel.code_bytes for kernel in kernels)


def _summary(title: str, kernels: list[KernelSize]) -> tuple[object, ...]:
    """Return one row that stands for several kernels, with only their total code size."""
    return title, _code_of(kernels), *[None] * (len(FIGURES) - 1)


def _print_changes(changes: list[SizeChange]) -> None:
    if not changes:
        print("nothing has changed")
    rows = []
    for change in changes:
        figure = change.figure.removesuffix("_bytes")
        rows.append((change.gpu or "all", change.kernel, figure, change.old, change.new, _growth(change)))
    print_table(("GPU", "KERNEL", "FIGURE", "OLD", "NEW", "CHANGE"), rows)


def _growth(change: SizeChange) -> str:
    if change.old is None or change.new is None:
        return "new" if change.old is None else "gone"
    growth = f"{(change.new - change.old) / change.old:+.1%}" if change.old else f"+{change.new}"
    return growth + " too much" * change.is_too_much


COMMAND = Size
