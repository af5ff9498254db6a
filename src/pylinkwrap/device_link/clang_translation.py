"""Asks clang what some compiler options mean for a device link, so that we can run the linker without it."""

from __future__ import annotations

import os

from pylinkwrap.device_link.request import DeviceLink
from pylinkwrap.device_link.understood import is_understood, profile_named
from pylinkwrap.formats import response
from pylinkwrap.host.arguments import ld

# Options for debugging and optimisation, which can only change the linker's command; and the exceptions among them.
_MAY_BE_ASKED = ("-g", "-O", "-f", "--hipstdpar")
_FOR_THE_DRIVER = ("-gen-", "-fproc-stat-report", "-fuse-ld", "-fcrash-diagnostics")
_LINKER_OPTIONS = ("-plugin-opt=", "--lto-", "--compress-debug-sections=")


def translated_by_clang(flags: list[str], link: DeviceLink) -> list[str] | None:
    """Return the linker options that clang adds for these flags, or None if the flags do more than that.

    The result is cached. For NVIDIA's linker, it may include `-g`.
    """
    if not all(flag.startswith(_MAY_BE_ASKED) and not flag.startswith(_FOR_THE_DRIVER) for flag in flags):
        return None

    target = link.target
    clang = link.parent.toolchain.tool("clang")
    question = [clang, "-###", "--no-default-config", f"--target={target.triple}", "-nogpulib", "-flto"]
    if target.processor and target.traits.processor_option:
        question.append(target.traits.processor_option + target.processor)
    if not target.traits.is_gpu:
        question += ["-shared", "--ld-path=" + link.parent.toolchain.tool("lld")]
    question += ["-Xlinker", "code.o", "-dumpdir", f"{link.side_files}{link.name}."]
    all_flags = list(link.plan.compiler_arguments)
    other_flags = [flag for flag in all_flags if flag not in flags]

    def ask() -> list[list[str]]:
        return [_linker_command(question + other_flags, link), _linker_command(question + all_flags, link)]

    without, with_flags = link.parent.cache.memo("clang's device link", [question, all_flags, flags], [clang], ask)
    if not without or [word for word in with_flags if word in without] != without:
        return None
    added = [word for word in with_flags if word not in without]
    return added if all(map(_can_pass_on, added)) else None


def _linker_command(question: list[str], link: DeviceLink) -> list[str]:
    """Return the command that `clang -###` prints, or an empty list unless it prints exactly one."""
    answer = link.parent.runner.children.ask(question)
    commands = [line for line in answer.stderr.splitlines() if line.startswith(' "')]
    if answer.status or len(commands) != 1:
        return []
    return response.split(os.fsencode(commands[0]), response.GNU)


def _can_pass_on(option: str) -> bool:
    """Tell whether a linker option only changes the generated code or its debug information."""
    if not option.startswith(_LINKER_OPTIONS):
        return option == "-g"
    (word,) = ld.split_words([option])
    return is_understood(word.name, word.value) and not profile_named(word.name, word.value)
