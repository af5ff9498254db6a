"""Implements `pylinkwrap doctor`."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterator

from plumbum import cli

from pylinkwrap import __version__
from pylinkwrap.commands.base import Command
from pylinkwrap.commands.compiler_check import check_compiler
from pylinkwrap.commands.printing import Column, Content, paint, print_table
from pylinkwrap.commands.schema import Check, DoctorReport
from pylinkwrap.commands.trials import try_runtimes
from pylinkwrap.device_link.linker_flags import device_library_folders
from pylinkwrap.devices.table import device_named
from pylinkwrap.errors import LinkError, ToolchainError
from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.host.arguments.invocation import Wanted
from pylinkwrap.host.arguments.line import LD, LINK
from pylinkwrap.host.arguments.options import Options
from pylinkwrap.host.finding import find_real_linker
from pylinkwrap.jobs.cache import user_cache
from pylinkwrap.linking.host.runtime_libraries import find_library
from pylinkwrap.model.target import machine_named
from pylinkwrap.runtimes.openmp import DEVICE_ARCHIVES
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for
from pylinkwrap.system.places import first_program_in, listed_folders
from pylinkwrap.toolchain.cuda import CUDA_TOOLS, cuda_tool_folders, find_cuda_tool
from pylinkwrap.toolchain.discovery import tool_version
from pylinkwrap.toolchain.resolved import Toolchains
from pylinkwrap.toolchain.toolchain import TOOLS, Toolchain

_COLUMNS = (
    Column("", Content.LABEL),
    Column("NAME", Content.LABEL),
    Column("WORKS", Content.LABEL),
    Column("DETAIL", Content.PROSE),
)
_HOST_LINKER = "host linker"
# For each GPU vendor: the name of the check for OpenMP's device runtime, its triple, and its file in LLVM 20.
_AMD_DEVICE_RUNTIME = "ompdevice for AMDGPU"
_NVIDIA_DEVICE_RUNTIME = "ompdevice for NVPTX"
_DEVICE_RUNTIMES = (
    (_AMD_DEVICE_RUNTIME, "amdgcn-amd-amdhsa", "libomptarget-amdgpu.bc"),
    (_NVIDIA_DEVICE_RUNTIME, "nvptx64-nvidia-cuda", "libomptarget-nvptx.bc"),
)


class Doctor(Command):
    """Show which tools and runtimes are installed and which programs they can link, then link and run a kernel."""

    DESCRIPTION_MORE = '\nExample:\n\n    pylinkwrap doctor --toolchain llvm-19\n    pylinkwrap doctor --cc "zig cc"\n'
    json = cli.Flag("--json", help="Print JSON")
    choice = cli.SwitchAttr("--toolchain", str, default="", argname="NAME", help="A profile's name or file")
    compiler = cli.SwitchAttr(
        "--cc", str, argname="COMMAND", help="Only check that this compiler's links reach pylinkwrap"
    )

    def main(self) -> int:
        toolchains = Toolchains(user_cache())
        choice = self.choice or os.environ.get("PYLINKWRAP_TOOLCHAIN", "")
        toolchain = toolchains.get(choice)
        if self.compiler is not None:
            checks = check_compiler(self.compiler)
            works = all(check.ok for check in checks)
            self._report(checks, toolchain, works=works)
            return 0 if works else 1

        machine = machine_named(platform.machine())
        checks = [_check_host_linker(toolchains, choice), *_check_device_tools(toolchain), *_check_compilers(toolchain)]
        checks += [*_check_runtimes(toolchain, machine), *_check_device_runtimes(toolchain)]
        installed = {check.name for check in checks if check.ok}
        trials = try_runtimes(toolchain, machine, installed)
        checks += [*_check_targets(installed), *trials]

        # ROCm and conda have no libomptarget, and are sound without it.
        openmp_trial, *other_trials = trials
        is_only_for_gpus = "omptarget" not in installed and "lld" in toolchain.tools
        works = openmp_trial.ok or (is_only_for_gpus and any(trial.ok for trial in other_trials))
        if not self.json:
            print(f"pylinkwrap {__version__}, toolchain {toolchain.name} ({toolchain.profile}): {toolchain.reason}\n")
        self._report(checks, toolchain, works=works)
        if not self.json:
            print()
            print(_summary(trials) if works else paint("The toolchain does not work.", "red"))
        return 0 if works else 1

    def _report(self, checks: list[Check], toolchain: Toolchain, *, works: bool) -> None:
        """Print the checks as JSON or as a table."""
        if self.json:
            report = DoctorReport(
                ok=works, version=__version__, toolchain=toolchain.name, profile=toolchain.profile, checks=checks
            )
            print(report.as_json())
        else:
            rows = [(check.group, check.name, "yes" if check.ok else "NO", check.detail) for check in checks]
            print_table(_COLUMNS, rows)


def _summary(trials: list[Check]) -> str:
    """Return the last line of the report, which says for which runtimes the trial programs worked."""
    working = [trial.name.removesuffix(" kernel") for trial in trials if trial.ok]
    failing = [trial.name.removesuffix(" kernel") for trial in trials if not trial.ok]
    if not failing:
        return paint("The toolchain works. You need only the targets that you build for.", "green")
    return paint(f"The toolchain works for {' and '.join(working)}, and not for {' or '.join(failing)}.", "yellow")


def _installed_tool(name: str, path: str) -> Check:
    return Check(group="tool", name=name, ok=True, detail=f"{path}  {tool_version(path)}".rstrip())


def _check_host_linker(toolchains: Toolchains, choice: str) -> Check:
    """Look for the real linker that a link through the shims would run."""
    wanted = Wanted(os.environ.get("PYLINKWRAP_LINKER", ""), LINK if os.name == "nt" else LD, [], choice)
    try:
        return _installed_tool(_HOST_LINKER, find_real_linker(wanted, toolchains))
    except LinkError as error:
        return Check(group="tool", name=_HOST_LINKER, ok=False, detail=error.message)


def _check_device_tools(toolchain: Toolchain) -> Iterator[Check]:
    """Yield a check for each tool that a device link may run, with its path and version or the way to install it."""
    for role in (*TOOLS, *CUDA_TOOLS):
        name = TOOLS[role].program if role in TOOLS else role
        try:
            path = toolchain.tool(role) if role in TOOLS else find_cuda_tool(role, toolchain, "")
        except ToolchainError as error:
            advice = error.message.partition("; ")[2]
            yield Check(group="tool", name=name, ok=False, detail=advice)
        else:
            yield _installed_tool(name, path)


def _check_compilers(toolchain: Toolchain) -> Iterator[Check]:
    """Yield checks for the compilers other than clang whose objects we link."""
    compilers = (
        ("nvcc", list(cuda_tool_folders(toolchain, "")), "install CUDA, or pip install nvidia-cuda-nvcc"),
        ("rustc", listed_folders("PATH"), "install Rust, for example with rustup"),
        ("cargo", listed_folders("PATH"), "install Rust, for example with rustup"),
    )
    for name, folders, advice in compilers:
        path = first_program_in(folders, name)
        yield _installed_tool(name, path) if path else Check(group="tool", name=name, ok=False, detail=advice)


def _check_runtimes(toolchain: Toolchain, machine: str) -> Iterator[Check]:
    """Yield a check for the host library of each runtime."""
    for runtime in map(runtime_for, RUNTIMES):
        folders = [*runtime.library_dirs(toolchain, Options()), f"/usr/lib/{machine}-linux-gnu"]
        for name in runtime.libraries[:1]:
            path = find_library(name, folders, COFF if os.name == "nt" else ELF, machine)
            yield Check(group="runtime", name=name, ok=bool(path), detail=path or f"install it ({runtime.package})")


def _check_device_runtimes(toolchain: Toolchain) -> Iterator[Check]:
    """Yield a check for OpenMP's device runtime, the library that every OpenMP kernel on a GPU is linked with."""
    for name, triple, bitcode_file in _DEVICE_RUNTIMES:
        paths = []
        for folder in device_library_folders(triple, toolchain, dict(os.environ)):
            paths += [os.path.join(folder, file) for file in (*DEVICE_ARCHIVES, bitcode_file)]
        path = next(filter(os.path.isfile, paths), None)
        advice = (
            "OpenMP's device runtime is not part of this LLVM; if you have built it, add its folder to LIBRARY_PATH"
        )
        yield Check(group="runtime", name=name, ok=path is not None, detail=path or advice)


def _check_targets(installed: set[str]) -> Iterator[Check]:
    """Yield a check for each kind of program, saying whether all its tools and runtimes are installed."""
    cpu_tools = device_named("cpu").programs
    amd_tools = device_named("amdgpu").programs
    nvidia_tools = device_named("nvptx").programs
    requirements = {
        "OpenMP on the CPU device": (*cpu_tools, "omptarget"),
        "OpenMP on AMD GPUs": (*amd_tools, "omptarget", _AMD_DEVICE_RUNTIME),
        "OpenMP on NVIDIA GPUs": (*nvidia_tools, "omptarget", _NVIDIA_DEVICE_RUNTIME),
        "HIP": (*amd_tools, "amdhip64"),
        "CUDA from clang": (*nvidia_tools, "cudart"),
        "CUDA from nvcc": ("nvcc", *CUDA_TOOLS, "cudart"),
        "SYCL from clang": (*device_named("spirv").programs, "sycl"),
        "Rust on the CPU device": ("rustc", "cargo", *cpu_tools, "omptarget"),
    }
    requirements = {target: (_HOST_LINKER, *needed) for target, needed in requirements.items()}
    requirements["Windows hosts"] = ("lld-link", "clang")
    for target, needed in requirements.items():
        lacking = [name for name in needed if name not in installed]
        detail = f"needs {', '.join(lacking)}" if lacking else "can be linked"
        yield Check(group="target", name=target, ok=not lacking, detail=detail)


COMMAND = Doctor
