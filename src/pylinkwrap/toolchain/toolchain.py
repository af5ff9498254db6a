"""Defines `Toolchain`, the result of discovery as plain values that a link can use without importing pydantic."""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolchainError
from pylinkwrap.jobs.job import Program
from pylinkwrap.record import Record
from pylinkwrap.system.places import PACKAGE, config_folder


class Tool(Record):
    """A program that a link may need, and the Debian package that has it."""

    program: str
    debian_package: str


TOOLS = {
    "lld": Tool("ld.lld", "lld"),
    "lld_link": Tool("lld-link", "lld"),
    "clang": Tool("clang", "clang"),
    "objcopy": Tool("llvm-objcopy", "llvm"),
    "bundler": Tool("clang-offload-bundler", "clang-tools"),
    "nvptx_lto": Tool("clang-nvlink-wrapper", "clang-tools"),
    "sycl_linker": Tool("clang-sycl-linker", "clang-tools"),
}
OLDEST_LLVM = 19


class Toolchain(Record):
    """One installation of LLVM, with the settings of its profile."""

    name: str
    profile: str  # the file
    llvm: int  # major version; 0 if unknown
    version: str  # as ld.lld tells it
    tools: dict[str, str]  # the path of each installed tool, by its key in TOOLS
    llvm_library: str  # the tools are small programs around this file; may be empty
    runtime_dirs: list[str]
    device_dirs: list[str]
    cuda_path: str
    cuda_tools: dict[str, str]
    device_symbols: list[tuple[str, list[str], list[str]]]  # family, functions, variables
    reason: str = ""  # why it was chosen

    def tool(self, role: str) -> str:
        """Return the path of a tool. Raise ToolchainError, naming the package, if it is not installed."""
        if role not in self.tools:
            program, package = TOOLS[role]
            raise ToolchainError(
                f"{program} was not found (toolchain {self.name}, {self.profile}); install it"
                f" (Debian: {package}-{self.llvm or 22}) or choose another toolchain with --toolchain="
            )
        return self.tools[role]

    def program(self, role: str) -> Program:
        """Return a tool as a job needs it, with all that identifies it in a cache key."""
        return Program(self.tool(role), self.version, (self.llvm_library,) if self.llvm_library else (), role)


def profile_folders() -> list[str]:
    """Return the folder of the user's profiles, and then that of ours, in the installed package or in a checkout."""
    installed = os.path.join(PACKAGE, "toolchain", "profiles")
    checkout = os.path.join(os.path.dirname(os.path.dirname(PACKAGE)), "toolchains")
    return [os.path.join(config_folder(), "toolchains"), installed if os.path.isdir(installed) else checkout]


def names_a_file(choice: str) -> bool:
    """Tell whether a value of `--toolchain` is a path, and not the name of a profile."""
    return choice.endswith(".toml") or os.sep in choice or "/" in choice
