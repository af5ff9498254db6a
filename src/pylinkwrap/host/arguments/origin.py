"""This module finds out which compiler installation a link belongs to."""

from __future__ import annotations

import os

from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.line import CC
from pylinkwrap.system.places import CLANG_DRIVERS, calling_program, program_name


def compiler_of(invocation: Invocation) -> str:
    """Return the path of the clang that called us, or else of the clang that we call, or ""."""
    drivers = (calling_program(), invocation.linker if invocation.dialect.name == CC else "")
    return next((path for path in drivers if path and program_name(path).startswith(CLANG_DRIVERS)), "")


def prefixes_named(invocation: Invocation) -> list[str]:
    """Return the installation prefixes that the command line points to.

    They are ROCm's, those that hold clang's own libraries, and a conda prefix, whose sysroot is PREFIX/TRIPLE/sysroot.
    """
    command = invocation.command
    prefixes = [folder.partition("/lib/clang/")[0] for folder in command.search_dirs if "/lib/clang/" in folder]
    if command.sysroot.rstrip("/").endswith("/sysroot"):
        prefixes.append(os.path.join(command.sysroot, os.pardir, os.pardir))
    return [os.path.abspath(prefix) for prefix in (*invocation.options.rocm_paths, *prefixes)]
