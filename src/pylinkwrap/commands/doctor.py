"""Implements `pylinkwrap doctor`."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator

from plumbum import cli

from pylinkwrap import __version__
from pylinkwrap.commands.base import Command, paint, print_table
from pylinkwrap.commands.schema import Check, DoctorReport
from pylinkwrap.commands.trials import try_runtimes
from pylinkwrap.devices.table import DEVICES, device_named
from pylinkwrap.errors import ToolchainError
from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.linking.host.runtime_libraries import find_library
from pylinkwrap.model.target import machine_named
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.toolchain.cuda import CUDA_TOOLS, find_cuda_tool
from pylinkwrap.toolchain.discovery import tool_version
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.toolchain import TOOLS, Toolchain


class Doctor(Command):
    """Show the tools and runtimes that were found and what can be linked, then link and run a kernel."""

    DESCRIPTION_MORE = "\nExample:\n\n    pylinkwrap doctor --toolchain llvm-19\n"
    json = cli.Flag("--json", help="Print JSON")
    choice = cli.SwitchAttr("--toolchain", str, default="", argname="NAME", help="A profile's name or file")

    def main(self) -> int:
        toolchain = Toolchains(user_cache()).get(self.choice or os.environ.get("PYLINKWRAP_TOOLCHAIN", ""))
        machine = machine_named(platform.machine())
        tools = list(_tools(toolchain))
        runtimes = list(_runtimes(toolchain, machine))
        installed = {check.name for check in runtimes if check.ok}
        openmp, *others = trials = try_runtimes(toolchain, machine, installed)
        # ROCm and conda have no libomptarget, and are sound without it.
        is_only_for_gpus = "omptarget" not in installed and "lld" in toolchain.tools
        works = openmp.ok or (is_only_for_gpus and any(trial.ok for trial in others))
        checks = [*tools, *runtimes, *_targets(tools), *trials]
        report = DoctorReport(
            ok=works, version=__version__, toolchain=toolchain.name, profile=toolchain.profile, checks=checks
        )
        if self.json:
            print(report.as_json())
        else:
            print(f"pylinkwrap {__version__}, toolchain {toolchain.name} ({toolchain.profile}): {toolchain.reason}\n")
            rows = [(check.group, check.name, "yes" if check.ok else "NO", check.detail) for check in checks]
            print_table(["", "NAME", "WORKS", "DETAIL"], rows)
            print()
            print(_summary(trials) if works else paint("The toolchain does not work.", "red"))
        return 0 if works else 1


def _summary(trials: list[Check]) -> str:
    """Return the last line of the report, which says for which runtimes the trial programs worked."""
    working = [trial.name.removesuffix(" kernel") for trial in trials if trial.ok]
    failing = [trial.name.removesuffix(" kernel") for trial in trials if not trial.ok]
    if not failing:
        return paint("The toolchain works.", "green")
    return paint(f"The toolchain works for {' and '.join(working)}, and not for {' or '.join(failing)}.", "yellow")


def _tools(toolchain: Toolchain) -> Iterator[Check]:
    """Yield a check for each tool, with its path and version, or else the way to install it."""
    for role in (*TOOLS, *CUDA_TOOLS):
        name = TOOLS[role].program if role in TOOLS else role
        try:
            path = toolchain.tool(role) if role in TOOLS else find_cuda_tool(role, toolchain, "")
        except ToolchainError as error:
            yield Check(group="tool", name=name, ok=False, detail=str(error).partition("; ")[2])
        else:
            yield Check(group="tool", name=name, ok=True, detail=f"{path}  {tool_version(path)}".rstrip())


def _runtimes(toolchain: Toolchain, machine: str) -> Iterator[Check]:
    """Yield a check for the library of each runtime."""
    for runtime in map(runtime_for, RUNTIMES):
        folders = [*runtime.library_dirs(toolchain, Options()), f"/usr/lib/{machine}-linux-gnu"]
        for name in runtime.libraries[:1]:
            path = find_library(name, folders, COFF if os.name == "nt" else ELF, machine)
            yield Check(group="runtime", name=name, ok=bool(path), detail=path or f"install it ({runtime.package})")


def _targets(tools: list[Check]) -> Iterator[Check]:
    """Yield a check for each device and for Windows hosts, saying whether its tools are installed."""
    found = {tool.name for tool in tools if tool.ok}
    programs = {device.title: device.programs for device in map(device_named, DEVICES)}
    for target, needed in (programs | {"Windows hosts": ("lld-link", "clang")}).items():
        lacking = [name for name in needed if name not in found]
        detail = f"needs {', '.join(lacking)}" if lacking else "can be linked"
        yield Check(group="target", name=target, ok=not lacking, detail=detail)


COMMAND = Doctor
