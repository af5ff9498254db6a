"""Implements `pylinkwrap size`, by printing the report that `sizing.py` makes."""

from __future__ import annotations

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.printing import Column, Content, bar, paint, percentage, print_table, printable
from pylinkwrap.commands.progress import file_progress
from pylinkwrap.commands.schema import GpuSize, KernelSize, SizeChange, SizeReport
from pylinkwrap.commands.short_names import with_lambdas_named
from pylinkwrap.commands.sizing import size_of, title_of
from pylinkwrap.errors import UsageError
from pylinkwrap.system.wording import counted, in_bytes

_GPU_COLUMNS = (
    Column("GPU", Content.LABEL),
    Column("STORED"),
    Column("SHARE"),
    Column("", Content.LABEL),  # the bar
    Column("CODE", is_optional=True),
    Column("DEBUG", is_optional=True),
    Column("OTHER", is_optional=True),
    Column("COMPRESSION", is_optional=True),
)
_KERNEL_COLUMNS = (
    Column("KERNEL", Content.NAME),
    *map(Column, ("CODE", "SHARE", "COPIES", "REGS", "SGPRS", "SPILLS", "SHARED", "STACK")),
)
_CHANGE_COLUMNS = (
    Column("GPU", Content.LABEL),
    Column("KERNEL", Content.NAME),
    Column("FIGURE", Content.LABEL),
    Column("OLD"),
    Column("NEW"),
    Column("CHANGE", Content.LABEL),
)
_REPEATED_COLUMNS = (Column("KERNEL", Content.NAME), Column("COPIES"), Column("EXTRA"))
_MOST_REPEATED = 5
_MORE = "+"
_MOST_NOTES = 5
_Row = tuple[object, ...]


class Size(Command):
    """Show how large a file's device code is, for each GPU and each kernel, or how that has changed."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap size --baseline old.json --max-growth 5 app\n"
    json = cli.Flag("--json", help="Print JSON, with exact sizes and whole names")
    top = cli.SwitchAttr("--top", int, default=20, argname="N", help="Show the N largest kernels, or with 0 all")
    baseline = cli.SwitchAttr(
        "--baseline", str, argname="OLD", help="Show the changes since this file, or since its saved --json"
    )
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
            raise UsageError(f"--max-growth={self.max_growth}: the value must be a percentage, such as 5", 2)
        with file_progress("reading") as progress:
            report = size_of(file, self.baseline, float(limit) if limit else None, progress)
        if self.json:
            print(report.as_json())
        elif report.changes is not None:
            _print_changes(report.changes)
        else:
            _print_report(report, self.top if self.top > 0 else None)
        return int(any(change.is_too_much for change in report.changes or ()))


def _print_report(report: SizeReport, top: int | None) -> None:
    """Print the total, a table of the GPUs, and for each GPU a table of its `top` largest kernels."""
    path = paint(printable(report.path), "bold")
    if report.gpus:
        share = percentage(report.device_bytes, report.file_bytes)
        print(f"{path}: {in_bytes(report.device_bytes)} of {in_bytes(report.file_bytes)} ({share}) is device code")
    else:
        print(f"{path}: {in_bytes(report.file_bytes)}, with no device code")
    for note in report.notes[:_MOST_NOTES]:
        print(f"  {printable(note)}")
    if len(report.notes) > _MOST_NOTES:
        print(f"  and {counted(len(report.notes) - _MOST_NOTES, 'more note')}, which --json lists")
    print_table(_GPU_COLUMNS, [_gpu_row(gpu, report.device_bytes) for gpu in report.gpus], "  ")

    for gpu in report.gpus:
        if gpu.kernels:
            print(f"\n  {paint(printable(title_of(gpu)), 'cyan')}: {counted(len(gpu.kernels), 'kernel')}")
            rows = _kernel_rows(gpu, top)
            print_table(_KERNEL_COLUMNS, rows, "    ")
            if any(str(code).endswith(_MORE) for _, code, *_ in rows):
                print(f"    {_MORE} The kernel also calls functions, which CODE and SPILLS do not include.")
            _print_repeated_kernels(gpu)


def _print_repeated_kernels(gpu: GpuSize) -> None:
    """Print how many bytes go to kernels that several objects repeat, and the kernels that waste the most."""
    repeated = [kernel for kernel in gpu.kernels if kernel.repeated_bytes]
    if not repeated:
        return
    repeated.sort(key=lambda kernel: -kernel.repeated_bytes)
    total = sum(kernel.repeated_bytes for kernel in repeated)
    share = f"{in_bytes(total)}, which is {percentage(total, gpu.code_bytes)} of the code"
    print(f"\n    Several objects repeat {counted(len(repeated), 'kernel')}. The extra copies take {share}:")

    rows = []
    for kernel in repeated[:_MOST_REPEATED]:
        rows.append((with_lambdas_named(kernel.name), kernel.copies, in_bytes(kernel.repeated_bytes)))
    print_table(_REPEATED_COLUMNS, rows, "    ")


def _gpu_row(gpu: GpuSize, device_bytes: int) -> _Row:
    return (
        title_of(gpu),
        in_bytes(gpu.stored_bytes),
        percentage(gpu.stored_bytes, device_bytes),
        bar(gpu.stored_bytes, device_bytes),
        in_bytes(gpu.code_bytes),
        in_bytes(gpu.debug_bytes),
        in_bytes(gpu.other_bytes),
        in_bytes(-gpu.compression_saves_bytes) if gpu.compression_saves_bytes else None,
    )


def _kernel_rows(gpu: GpuSize, top: int | None) -> list[_Row]:
    """Return the rows for a GPU's `top` largest kernels, or for all, with the instances of a template together."""
    templates: dict[str, list[KernelSize]] = {}
    for kernel in gpu.kernels:
        templates.setdefault(kernel.template, []).append(kernel)
    groups = sorted(templates.values(), key=_code_bytes, reverse=True)

    rows = []
    for group in groups[:top]:
        if len(group) == 1:
            rows.append(_kernel_row(group[0], gpu, indent=""))
            continue
        rows.append(_summary_row(f"{group[0].template}, {len(group)} instances", group, gpu))
        rows += [_kernel_row(kernel, gpu, indent="  ") for kernel in group[:top]]
        if top and len(group) > top:
            rows.append(_summary_row(f"  {len(group) - top} more (--top 0)", group[top:], gpu))

    if top and len(groups) > top:
        others = []
        for group in groups[top:]:
            others += group
        rows.append(_summary_row(f"{len(others)} more (--top 0)", others, gpu))
    return rows


def _kernel_row(kernel: KernelSize, gpu: GpuSize, indent: str) -> _Row:
    mark = _MORE if kernel.omits_callees else ""
    return (
        indent + with_lambdas_named(kernel.name),
        in_bytes(kernel.code_bytes) + mark if kernel.code_bytes else None,  # bitcode does not tell a kernel's size
        percentage(kernel.code_bytes, gpu.code_bytes) if kernel.code_bytes else None,
        kernel.copies if kernel.copies > 1 else None,
        kernel.registers,
        kernel.scalar_registers,
        None if kernel.spills is None else f"{kernel.spills}{mark}",
        None if kernel.shared_bytes is None else in_bytes(kernel.shared_bytes),
        None if kernel.stack_bytes is None else in_bytes(kernel.stack_bytes),
    )


def _summary_row(title: str, kernels: list[KernelSize], gpu: GpuSize) -> _Row:
    """Return one row that stands for several kernels, with only their total code size."""
    code_bytes = _code_bytes(kernels)
    row: _Row = (title, in_bytes(code_bytes), percentage(code_bytes, gpu.code_bytes)) if code_bytes else (title,)
    return row + (None,) * (len(_KERNEL_COLUMNS) - len(row))


def _code_bytes(kernels: list[KernelSize]) -> int:
    return sum(kernel.code_bytes for kernel in kernels)


def _print_changes(changes: list[SizeChange]) -> None:
    """Print each figure that differs from the baseline. Sizes are exact here, so that a small change shows."""
    if not changes:
        print("nothing has changed")
    rows = []
    for change in changes:
        unit = " B" if change.figure.endswith("_bytes") else ""
        old = None if change.old is None else f"{change.old:,}{unit}"
        new = None if change.new is None else f"{change.new:,}{unit}"
        figure = change.figure.removesuffix("_bytes").replace("_", " ")
        rows.append((change.gpu or "all", with_lambdas_named(change.kernel), figure, old, new, _growth(change)))
    print_table(_CHANGE_COLUMNS, rows)


def _growth(change: SizeChange) -> str:
    """Return the text for the column CHANGE."""
    if change.old is None:
        return "new"
    if change.new is None:
        return "gone"
    growth = f"{(change.new - change.old) / change.old:+.1%}" if change.old else f"+{change.new}"
    return f"{growth} too much" if change.is_too_much else growth


COMMAND = Size
