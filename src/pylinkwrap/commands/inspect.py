"""Implements `pylinkwrap inspect`, by printing the report that `inspection.py` makes."""

from __future__ import annotations

from plumbum import cli

from pylinkwrap.commands.base import Command, paint, print_table, printable
from pylinkwrap.commands.inspection import inspect_files
from pylinkwrap.commands.schema import FileInfo, ImageInfo, KernelInfo, SharedCodeInfo
from pylinkwrap.symbols.mangling import demangle

_KERNEL_COLUMNS = ("KERNEL", "HOST NAME", "DEVICE NAME", "DESCRIPTOR", "VGPRS", "SGPRS", "LDS", "SCRATCH")


class Inspect(Command):
    """List the device images, kernels and globals of objects, archives, programs and libraries."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap inspect app libkernels.a\n"
    json = cli.Flag("--json", help="Print JSON")

    def main(self, file: str, *files: str) -> int:
        report = inspect_files([file, *files])
        if self.json:
            print(report.as_json())
        else:
            for info in report.files:
                _print_file(info)
        return 0


def _print_file(info: FileInfo) -> None:
    print(paint(printable(info.path), "bold") + (":" if info.images else ": no device images"))
    for note in info.notes:
        print(f"  {note}")
    if not info.images:
        rows = [(demangle(entry.name), entry.kind, entry.size or None) for entry in info.entries]
        print_table(["ENTRY", "KIND", "SIZE"], rows, "  ")
    for image in info.images:
        _print_image(image)
    if exported := info.offers:
        print(f"  offers {_describe_build(exported)}, for {printable(', '.join(exported.targets))}")
        symbols = [(name, "function") for name in exported.functions]
        symbols += [(name, "global") for name in exported.globals]
        print_table(["OFFERED", "KIND"], symbols, "    ")
    for library in info.took_in:
        print(f"  took in {_describe_build(library)}")


def _describe_build(code: SharedCodeInfo) -> str:
    state = "with" if code.has_mutable_state else "without"
    return f"the device code of {printable(code.library)}, build {code.build[:12]}, {state} mutable globals"


def _print_image(image: ImageInfo) -> None:
    title = printable(f"{image.kind} {image.triple} {image.arch}".rstrip())
    print(f"  {paint(title, 'cyan')}: {image.format}, {image.size} bytes, {'linked' if image.linked else 'not linked'}")
    print_table(_KERNEL_COLUMNS, list(map(_kernel_row, image.kernels)), "    ", _spare(image))
    rows = [(info.demangled, info.host_name, info.device_name or "(missing)", info.size) for info in image.globals]
    print_table(["GLOBAL", "HOST NAME", "DEVICE NAME", "SIZE"], rows, "    ", _spare(image))


def _spare(image: ImageInfo) -> list[str]:
    """Return the columns that a narrow terminal can do without. Device names stay if one of them is missing."""
    columns = ["HOST NAME", "DESCRIPTOR"]
    has_all_kernels = all(kernel.device_name for kernel in image.kernels)
    if has_all_kernels and all(variable.device_name for variable in image.globals):
        columns.append("DEVICE NAME")
    return columns


def _kernel_row(kernel: KernelInfo) -> tuple[object, ...]:
    names = kernel.demangled, kernel.host_name or "-", kernel.device_name or "(missing)", kernel.descriptor
    return *names, kernel.vgprs, kernel.sgprs, kernel.lds_bytes, kernel.scratch_bytes


COMMAND = Inspect
