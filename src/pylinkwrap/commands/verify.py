"""Implements `pylinkwrap verify`, by printing the report that `verification.py` makes."""

from __future__ import annotations

from plumbum import cli

from pylinkwrap.commands.base import Command
from pylinkwrap.commands.printing import paint, printable
from pylinkwrap.commands.schema import Verdict
from pylinkwrap.commands.verification import verify_files


class Verify(Command):
    """Tell whether files will load and launch their kernels. Exits with 1 and the reasons if not."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap verify --arch gfx90a app libkernels.so\n"
    json = cli.Flag("--json", help="Print JSON")
    arch = cli.SwitchAttr("--arch", str, list=True, argname="GPU", help="Also require an image that runs on this GPU")
    toolchain = cli.SwitchAttr(
        "--toolchain", str, default="", argname="NAME", help="The profile whose device symbols count"
    )

    def main(self, file: str, *files: str) -> int:
        report = verify_files([file, *files], self.arch, self.toolchain)
        if self.json:
            print(report.as_json())
        else:
            for verdict in report.files:
                _print_verdict(verdict)
        return 0 if report.ok else 1


def _print_verdict(verdict: Verdict) -> None:
    print(f"{printable(verdict.path)}: " + (paint("ok", "green") if verdict.ok else paint("failed", "red")))
    for problem in verdict.problems:
        print(f"  {problem.severity}: " + "\n    ".join(map(printable, problem.message.split("\n"))))


COMMAND = Verify
