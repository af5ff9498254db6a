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
_BY_HAND = "as the real linker"
_SIGN_OF_US = "pylinkwrap: summary of"
_WAYS = {
    WITH_B: 'add -B"$(pylinkwrap shims)" to its links',
    UNDER_RUN: "run the build with `pylinkwrap run`",
    _BY_HAND: "put `pylinkwrap run` directly before this compiler in each link",
}


def check_compiler(command: str) -> list[Check]:
    """Link a small program with the compiler in each way of using pylinkwrap, and report which ways reach it."""
    compiler = _words_of(command)
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as folder:
        source = Path(folder, "main.c")
        source.write_text("int main(void) { return 0; }\n")
        main = str(source.with_suffix(".o"))
        link = [main, "-o", str(source.with_name("app"))]
        for arguments in (["-c", str(source), "-o", main], link):
            status, printed = _run([*compiler, *arguments])
            if status:
                detail = f"it cannot build a small program even without pylinkwrap: {printed.strip()}"
                return [Check(group="compiler", name=command, ok=False, detail=detail)]

        link.append("-Wl,--explain")
        run = [sys.executable, "-m", "pylinkwrap", "run"]
        commands = {
            WITH_B: [*compiler, f"-B{install_shims_anywhere()}", *link],
            UNDER_RUN: [*run, "sh", "-c", 'exec "$@"', "sh", *compiler, *link],  # as a build would start it
            _BY_HAND: [*run, *compiler, *link],
        }
        reached = {way: _SIGN_OF_US in _run(argv)[1] for way, argv in commands.items()}

    advice = next((_WAYS[way] for way in _WAYS if reached[way]), "link with `pylinkwrap --linker-path=COMPILER`")
    checks = []
    for way in (WITH_B, UNDER_RUN):
        detail = "its links reach pylinkwrap" if reached[way] else f"its links bypass pylinkwrap. Instead, {advice}"
        checks.append(Check(group="compiler", name=way, ok=reached[way], detail=detail))
    return checks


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
