"""Implements `pylinkwrap shrink`, by printing the report that `shrink_files.py` makes."""

from __future__ import annotations

import sys

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.printing import Column, Content, paint, percentage, print_table, printable
from pylinkwrap.commands.progress import file_progress
from pylinkwrap.commands.schema import ShrinkReport
from pylinkwrap.commands.shrink_files import settings_for, shrink_file
from pylinkwrap.system.diagnostics import PREFIX
from pylinkwrap.system.wording import in_bytes

_COLUMNS = (Column("GPU", Content.LABEL), Column("BEFORE"), Column("AFTER"), Column("LEFT"))
_ANY_FORMAT = "auto"


class Shrink(Command):
    """Write a smaller copy of a program, library, object, archive or wheel. With no options, compress its GPU code."""

    DESCRIPTION_MORE = (
        "\nExample:\n\n    pylinkwrap shrink libk.so -o out/libk.so --offload-arch=sm_80,sm_90 --compress\n"
    )
    output = cli.SwitchAttr(["-o", "--output"], str, mandatory=True, argname="OUT", help="The copy, or a folder for it")
    archs = cli.SwitchAttr(
        "--offload-arch", str, list=True, argname="GPU,...", help="Keep code only for these GPUs; compute_NN keeps PTX"
    )
    no_ptx = cli.Flag("--no-ptx", help="Remove the PTX that no listed GPU depends on")
    compress = cli.SwitchAttr(
        "--compress", str, argname="FORMAT", help="Compress. Give =zstd or =lz4 only to choose the format yourself"
    )
    level = cli.SwitchAttr("--compression-level", int, argname="N", help="The level of the compression")
    json = cli.Flag("--json", help="Print JSON")

    @staticmethod
    def prepared(arguments: list[str]) -> list[str]:
        """Give a bare `--compress` a value, because plumbum has no options whose value may be left out."""
        return [f"--compress={_ANY_FORMAT}" if word == "--compress" else word for word in arguments]

    def main(self, file: str) -> int:
        compress = True if self.compress == _ANY_FORMAT else self.compress
        settings = settings_for(self.archs, ptx=not self.no_ptx, compress=compress, level=self.level)
        with file_progress("shrinking") as progress:
            report = shrink_file(file, self.output, settings, progress)
        if self.json:
            print(report.as_json())
        else:
            _print_report(report)
        return 0


def _print_report(report: ShrinkReport) -> None:
    """Print the warnings, the sizes of the whole file, and those of the code for each GPU."""
    for warning in report.warnings:
        print(f"{PREFIX}warning: {printable(warning)}", file=sys.stderr)

    output = paint(printable(report.output), "bold")
    if not report.gpus:
        print(f"{output}: {in_bytes(report.bytes_after)}; {printable(report.path)} has no fat binaries to shrink")
        return
    share = percentage(report.bytes_after, report.bytes_before)
    print(f"{output}: {in_bytes(report.bytes_after)}, which is {share} of {in_bytes(report.bytes_before)}")

    rows = []
    for gpu in report.gpus:
        name = f"{gpu.gpu} (ptx)" if gpu.is_ptx else gpu.gpu
        left = percentage(gpu.bytes_after, gpu.bytes_before)
        rows.append((name, in_bytes(gpu.bytes_before), in_bytes(gpu.bytes_after), left))
    print_table(_COLUMNS, rows, "  ")


COMMAND = Shrink
