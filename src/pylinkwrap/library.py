"""The functions that `import pylinkwrap` exports. docs/library.md is their manual.

A link runs in a child process, so that its signals, tools and output do not disturb the caller.
The child runs `commands/served.py`. The request and the answer pass through a temporary file.
"""

from __future__ import annotations

import marshal
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pylinkwrap import errors
from pylinkwrap.errors import LinkError, UsageError
from pylinkwrap.formats.binary import decode
from pylinkwrap.system.diagnostics import PREFIX
from pylinkwrap.system.places import PACKAGE

if TYPE_CHECKING:
    from pylinkwrap.commands.schema import InspectReport, ShrinkReport, SizeReport, VerifyReport

__all__ = ["LinkError", "LinkResult", "inspect", "link", "size", "verify"]

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_START = "import sys; sys.path[:] = sys.argv[2:]; from pylinkwrap.commands.served import serve; serve(sys.argv[1])"
_MESSAGE_START = re.compile(rf"^(?={PREFIX}|[^\n]*\bwarning\b[^\n]*:)", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class LinkResult:
    """The result of a successful link."""

    output: Path  # absolute
    warnings: list[str]  # ours, and those of the tools
    log: str  # all that the link printed


def link(
    arguments: Iterable[AnyPath], *, cwd: AnyPath | None = None, env: Mapping[str, str] | None = None
) -> LinkResult:
    """Link as the command `pylinkwrap` would with these arguments. Raise LinkError if the link fails."""
    if isinstance(arguments, str | bytes | os.PathLike):
        raise TypeError("the arguments are a list of words, not one string")
    words = list(map(os.fsdecode, arguments))
    if not words or any("\0" in word for word in words):
        raise UsageError("a link needs arguments, and none can hold a NUL character", 2)

    folder = os.path.abspath(os.fsdecode(cwd if cwd is not None else "."))
    environment = dict(os.environ)
    if env is not None:
        environment = {"PATH": os.environ.get("PATH", os.defpath), **env}

    try:
        answer, status, log = _link_in_child(words, folder, environment)
    except OSError as error:
        raise LinkError(f"{error.filename}: {error.strerror}") from None
    if "output" not in answer:
        raise _failure(answer, status, log)
    if not answer["output"]:
        raise UsageError("the arguments ask for no link", 2)
    return LinkResult(Path(folder, answer["output"]), _warnings(log), log)


def inspect(path: AnyPath) -> InspectReport:
    """Return the report that `pylinkwrap inspect --json` prints. Raise LinkError if the file cannot be read."""
    from pylinkwrap.commands.inspection import inspect_files  # imports pydantic, which `link` does without

    return inspect_files([os.fsdecode(path)])


def size(path: AnyPath, *, baseline: AnyPath | None = None, max_growth: float | None = None) -> SizeReport:
    """Return the report that `pylinkwrap size --json` prints. Raise LinkError if a file cannot be read."""
    from pylinkwrap.commands.sizing import size_of  # imports pydantic

    return size_of(os.fsdecode(path), None if baseline is None else os.fsdecode(baseline), max_growth)


def shrink(
    path: AnyPath,
    output: AnyPath,
    *,
    archs: Iterable[str] = (),
    ptx: bool = True,
    compress: bool | str | None = None,
    compression_level: int | None = None,
) -> ShrinkReport:
    """Write a smaller copy of a file, and return the report that `pylinkwrap shrink --json` prints.

    `archs`, `ptx=False` and `compress` stand for `--offload-arch`, `--no-ptx` and `--compress`. Raise LinkError.
    """
    from pylinkwrap.commands.shrink_files import settings_for, shrink_file  # imports pydantic and lief

    names = [archs] if isinstance(archs, str) else list(archs)
    settings = settings_for(names, ptx=ptx, compress=compress, level=compression_level)
    return shrink_file(os.fsdecode(path), os.fsdecode(output), settings)


def verify(path: AnyPath, *, archs: Iterable[str] = (), strict: bool = False) -> VerifyReport:
    """Return the report that `pylinkwrap verify --json` prints.

    If the file would not launch its kernels, the report says so, and nothing is raised.
    """
    from pylinkwrap.commands.verification import verify_files  # imports pydantic

    return verify_files([os.fsdecode(path)], [archs] if isinstance(archs, str) else list(archs), strict=strict)


def _link_in_child(words: list[str], folder: str, environment: dict[str, str]) -> tuple[dict[str, Any], int, str]:
    """Run a link in a child process, and return the child's answer, its exit status and all that it printed."""
    search_path = [*(entry for entry in sys.path if os.path.isabs(entry)), os.path.dirname(PACKAGE)]
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as exchange, tempfile.TemporaryFile() as log:
        message_file = Path(exchange, "message")
        message_file.write_bytes(marshal.dumps({"arguments": list(map(os.fsencode, words))}))
        command = [sys.executable, "-IS", "-c", _START, str(message_file), *search_path]
        child = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            child.wait()
        except BaseException:
            child.terminate()  # it stops its own tools and removes its output
            child.wait()
            raise
        log.seek(0)
        answer = marshal.loads(message_file.read_bytes())
        if "output" in answer:
            answer["output"] = os.fsdecode(answer["output"])
        return answer, child.returncode, decode(log.read())


def _failure(answer: dict[str, Any], status: int, log: str) -> LinkError:
    """Rebuild the child's error. Its message begins with what the tools printed, as it would on a terminal."""
    if "error" not in answer:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return errors.ToolFailed(f"{log}the link {ending}", 128 - status if status < 0 else status or 1)
    message = (log + answer["message"]).strip() or f"the linker exited with status {answer['status']}"
    failure: LinkError = getattr(errors, answer["error"])(message, answer["status"])
    if isinstance(failure, errors.JobFailed):
        failure.symbols = answer["symbols"]
    return failure


def _warnings(log: str) -> list[str]:
    """Return the warnings in a link's output, both ours and those of the tools."""
    our_prefix = f"{PREFIX}warning: "
    warnings = []
    for message in map(str.rstrip, _MESSAGE_START.split(log)):
        if message.startswith(our_prefix):
            warnings.append(message.removeprefix(our_prefix))
        elif not message.startswith(PREFIX) and _MESSAGE_START.match(message):
            warnings.append(message)
    return warnings
