"""Implements `pylinkwrap inspect`, by printing the report that `inspection.py` makes."""

from __future__ import annotations

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.inspection import inspect_files
from pylinkwrap.commands.printing import Column, Content, paint, percentage, print_table, printable
from pylinkwrap.commands.progress import file_progress
from pylinkwrap.commands.schema import FileInfo, ImageInfo, KernelInfo, SharedCodeInfo
from pylinkwrap.commands.short_names import with_lambdas_named
from pylinkwrap.symbols.mangling import demangle
from pylinkwrap.system.wording import in_bytes

_MISSING = "(missing)"


class Inspect(Command):
    """List the images, kernels and device variables of objects, archives, programs, libraries and wheels."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap inspect app libkernels.a\n"
    json = cli.Flag("--json", help="Print JSON, with exact sizes and whole names")

    def main(self, file: str, *files: str) -> int:
        with file_progress("reading") as progress:
            report = inspect_files([file, *files], progress)
        if self.json:
            print(report.as_json())
        else:
            for info in report.files:
                _print_file(info)
        return 0


def _print_file(info: FileInfo) -> None:
    """Print a file's images, or its entries if it has no images, and then the device code that it shares."""
    print(paint(printable(info.path), "bold") + (":" if info.images else ": no device images"))
    for note in info.notes:
        print(f"  {printable(note)}")
    if not info.images:
        rows = [(_readable(entry.name), entry.kind, _size(entry.size or None)) for entry in info.entries]
        print_table([Column("ENTRY", Content.NAME), Column("RUNTIME", Content.LABEL), Column("SIZE")], rows, "  ")

    device_bytes = sum(image.size for image in info.images)
    for image in info.images:
        _print_image(image, device_bytes)

    if exported := info.offers:
        print(f"  exports {_describe_build(exported)}, for {printable(', '.join(exported.targets))}")
        symbols = [(with_lambdas_named(name), "function") for name in exported.functions]
        symbols += [(name, "variable") for name in exported.globals]
        print_table([Column("EXPORTED", Content.NAME), Column("TYPE", Content.LABEL)], symbols, "    ")
    for library in info.took_in:
        print(f"  imports {_describe_build(library)}")


def _describe_build(code: SharedCodeInfo) -> str:
    state = "with" if code.has_mutable_state else "without"
    return f"the device code of {printable(code.library)}, build {code.build[:12]}, {state} mutable variables"


def _print_image(image: ImageInfo, device_bytes: int) -> None:
    """Print an image's heading, and the tables of its kernels and variables."""
    title = printable(f"{image.kind} {image.triple} {image.arch}".rstrip())
    size = f"{in_bytes(image.size)} ({percentage(image.size, device_bytes) or '0%'})"
    print(f"  {paint(title, 'cyan')}: {image.format}, {size}, {'linked' if image.linked else 'not linked'}")

    # A narrow table can do without the mangled names, unless the image lacks a symbol or only they tell kernels apart.
    is_complete = all(kernel.device_name for kernel in image.kernels)
    is_complete = is_complete and len({kernel.demangled for kernel in image.kernels}) == len(image.kernels)
    is_complete = is_complete and all(variable.device_name for variable in image.globals)
    symbol_columns = [Column("HOST NAME", Content.NAME, True), Column("DEVICE NAME", Content.NAME, is_complete)]
    kernel_columns = [
        Column("KERNEL", Content.NAME),
        *symbol_columns,
        Column("DESCRIPTOR", Content.NAME, is_optional=True),
        *map(Column, ("VGPRS", "SGPRS", "LDS", "SCRATCH")),
    ]
    print_table(kernel_columns, list(map(_kernel_row, image.kernels)), "    ")

    rows = []
    for variable in image.globals:
        rows.append((variable.demangled, variable.host_name, variable.device_name or _MISSING, _size(variable.size)))
    print_table([Column("VARIABLE", Content.NAME), *symbol_columns, Column("SIZE")], rows, "    ")


def _kernel_row(kernel: KernelInfo) -> tuple[object, ...]:
    return (
        with_lambdas_named(kernel.demangled),
        kernel.host_name or "-",
        kernel.device_name or _MISSING,
        kernel.descriptor,
        kernel.vgprs,
        kernel.sgprs,
        _size(kernel.lds_bytes),
        _size(kernel.scratch_bytes),
    )


def _readable(symbol: str) -> str:
    return with_lambdas_named(demangle(symbol))


def _size(size: int | None) -> str | None:
    return None if size is None else in_bytes(size)


COMMAND = Inspect
