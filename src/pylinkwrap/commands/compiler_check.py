"""Finds out, for `pylinkwrap doctor --cc`, whether the links of a compiler reach pylinkwrap."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from pylinkwrap.commands.schema import Check
from pylinkwrap.errors import UsageError
from pylinkwrap.host.arguments.options import BUILD_VARIABLE
from pylinkwrap.toolchain.shim_folder import install_shims_anywhere

WITH_B = "with -B"
UNDER_RUN = "under pylinkwrap run"
_DIRECTLY_UNDER_RUN = "as the command of pylinkwrap run"
_THROUGH_XCOMPILER = "with -Xcompiler -B"
_SIGN_OF_US = "pylinkwrap: summary of"
_WAYS = {
    WITH_B: 'add -B"$(pylinkwrap shims)" to its links',
    _THROUGH_XCOMPILER: 'add -Xcompiler -B"$(pylinkwrap shims)" to its links',
    UNDER_RUN: "run the build with `pylinkwrap run`",
    _DIRECTLY_UNDER_RUN: "put `pylinkwrap run` directly before this compiler in each link",
}
_SMALL_PROGRAMS = {
    "main.c": "int main(void) { return 0; }\n",
    "main.cpp": "int main() { return 0; }\n",
    "main.f90": "end\n",
}


def check_compiler(command: str) -> list[Check]:
    """Link a small program with the compiler in each way of using pylinkwrap, and report which ways reach it."""
    compiler = _words_of(command)
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as folder:
        link = [os.path.join(folder, "main.o"), "-o", os.path.join(folder, "app")]
        if failure := _build_small_program(compiler, link):
            detail = f"it cannot build a small program even without pylinkwrap: {failure}"
            return [Check(group="compiler", name=command, ok=False, detail=detail)]
        reached = _ways_that_reach_us(compiler, link)

    advice = _WAYS[reached[0]] if reached else "link with `pylinkwrap --linker-path=COMPILER`"
    checks = []
    for way in (WITH_B, UNDER_RUN):
        is_ok = way in reached
        detail = "its links reach pylinkwrap" if is_ok else f"its links bypass pylinkwrap. Instead, {advice}"
        if way == WITH_B and not is_ok and _THROUGH_XCOMPILER in reached:  # nvcc has no -B of its own
            is_ok = True
            detail = f"its links reach pylinkwrap if you {advice}"
        checks.append(Check(group="compiler", name=way, ok=is_ok, detail=detail))
    return checks


def _build_small_program(compiler: list[str], link: list[str]) -> str | None:
    """Compile a program in any language that the compiler takes, and link it. Return the first error if none works.

    `link` has the arguments of the link, and starts with the path of the object.
    """
    main = Path(link[0])
    errors = []
    for name, text in _SMALL_PROGRAMS.items():
        source = main.with_name(name)
        source.write_text(text)
        status, printed = _run([*compiler, "-c", str(source), "-o", str(main)])
        if not status:
            status, printed = _run([*compiler, *link])
        if not status:
            return None
        errors.append(printed.strip() or f"it exits with {status}")
    return errors[0]


def _ways_that_reach_us(compiler: list[str], link: list[str]) -> list[str]:
    """Return the keys of `_WAYS` with which this link reaches pylinkwrap, which then prints its summary."""
    link = [*link, "-Xlinker", "--explain"]
    with_shims = f"-B{install_shims_anywhere()}"
    run = [sys.executable, "-m", "pylinkwrap", "run"]
    commands = {
        WITH_B: [*compiler, with_shims, *link],
        _THROUGH_XCOMPILER: [*compiler, "-Xcompiler", with_shims, *link],
        UNDER_RUN: [*run, "sh", "-c", 'exec "$@"', "sh", *compiler, *link],  # as a build would start it
        _DIRECTLY_UNDER_RUN: [*run, *compiler, *link],
    }
    return [way for way, argv in commands.items() if _SIGN_OF_US in _run(argv)[1]]


def _words_of(command: str) -> list[str]:
    """Split the value of `--cc` as a shell would. Raise UsageError if it is no command."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"--cc {command}: {error}", 2) from None
    if not words:
        raise UsageError('--cc needs a command, as in --cc "zig cc"', 2)
    return words


def _run(argv: list[str]) -> tuple[int, str]:
    """Run a command, and return its exit status and all that it printed."""
    environment = {name: value for name, value in os.environ.items() if name != BUILD_VARIABLE}
    try:
        finished = subprocess.run(
            argv,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        return 127, f"cannot run {argv[0]}: {error.strerror}"
    return finished.returncode, finished.stdout + finished.stderr
