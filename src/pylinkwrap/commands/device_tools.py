"""Runs pylinkwrap under the name of a tool that clang calls to link HIP's device code."""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolchainError
from pylinkwrap.host.arguments.calling_driver import driver_words, is_called_by_clang, journal_path
from pylinkwrap.host.arguments.hip_link import (
    can_take_over,
    may_link_device_code,
    note_call,
    question,
    remove_abandoned_journals,
)
from pylinkwrap.system.places import calling_arguments, calling_program, program_in, program_name, tool_folders
from pylinkwrap.system.process import Children, given_environment, replace_process
from pylinkwrap.system.recursion import NESTED
from pylinkwrap.toolchain.shims import is_ours


def run_as_device_tool(argv: list[str]) -> int:
    """Write the call to the link's journal if we will link the device code, or else run the real tool.

    Only the first call of a link gets here. Once the journal exists, the shim's shell code appends to it.
    """
    if _will_be_linked_by_us(argv) and note_call(journal_path(), argv):
        remove_abandoned_journals(journal_path())
        return 0
    name = program_name(argv[0])
    for folder in tool_folders():
        path = program_in(folder, name)
        if path and not is_ours(path):
            return replace_process([path, *argv[1:]], given_environment())
    raise ToolchainError(f"{name} was not found; it belongs to the LLVM of the compiler that asks for it", 127)


def _will_be_linked_by_us(argv: list[str]) -> bool:
    """Tell whether this call is part of a link in which clang will call pylinkwrap as the host linker."""
    if os.environ.get(NESTED) or not is_called_by_clang() or not may_link_device_code(driver_words(), argv):
        return False
    name, *arguments = calling_arguments()
    if any(word.startswith("@") and not os.path.isfile(word[1:]) for word in arguments):
        return False
    # The name that clang was called by chooses its mode and its configuration files.
    plan = Children(dict(os.environ)).ask([name, *question(arguments)], program=calling_program())
    return not plan.status and can_take_over(plan.stderr, os.path.dirname(argv[0]))
