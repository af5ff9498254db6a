"""What `import pylinkwrap` offers. docs/library.md is its manual.

A link runs in a process of its own, which keeps its signals, children and output apart from the caller's.
`commands/served.py` is the other end.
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
    from pylinkwrap.commands.schema import InspectReport, SizeReport, VerifyReport

__all__ = ["LinkError", "LinkResult", "inspect", "link", "size", "verify"]

AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]

_START = "import sys; sys.path[:] = sys.argv[2:]; from pylinkwrap.commands.served import serve; serve(sys.argv[1])"
_MESSAGE_START = re.compile(rf"^(?={PREFIX}|[^\n]*\bwarning\b[^\n]*:)", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class LinkResult:
    output: Path  # absolute
    warnings: list[str]  # ours, and those of the tools
    log: str  # all that the link printed


def link(
    arguments: Iterable[AnyPath], *, cwd: AnyPath | None = None, env: Mapping[str, str] | None = None
) -> LinkResult:
    """Links as the command `pylinkwrap` would with these arguments. Raises LinkError."""
    if isinstance(arguments, str | bytes | os.PathLike):
        raise TypeError("the arguments are a list of words, not one string")
    words, folder = list(map(os.fsdecode, arguments)), os.path.abspath(os.fsdecode(cwd if cwd is not None else "."))
    if not words or any("\0" in word for word in words):
        raise UsageError("a link needs arguments, and none can hold a NUL character", 2)
    environment = dict(os.environ) if env is None else {"PATH": os.environ.get("PATH", os.defpath), **env}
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
    """What `pylinkwrap inspect --json` prints. Raises LinkError if the file cannot be read."""
    from pylinkwrap.commands.inspection import inspect_files  # imports pydantic, which `link` does without

    return inspect_files([os.fsdecode(path)])


def size(path: AnyPath, *, baseline: AnyPath | None = None, max_growth: float | None = None) -> SizeReport:
    """What `pylinkwrap size --json` prints. Raises LinkError if a file cannot be read."""
    from pylinkwrap.commands.sizing import size_of  # imports pydantic

    return size_of(os.fsdecode(path), None if baseline is None else os.fsdecode(baseline), max_growth)


def verify(path: AnyPath, *, archs: Iterable[str] = ()) -> VerifyReport:
    """What `pylinkwrap verify --json` prints. A file that would not launch is a result, not an exception."""
    from pylinkwrap.commands.verification import verify_files  # imports pydantic and lief

    return verify_files([os.fsdecode(path)], [archs] if isinstance(archs, str) else list(archs))


def _link_in_child(words: list[str], folder: str, environment: dict[str, str]) -> tuple[dict[str, Any], int, str]:
    search_path = [*(entry for entry in sys.path if os.path.isabs(entry)), os.path.dirname(PACKAGE)]
    with tempfile.TemporaryDirectory(prefix="pylinkwrap-") as exchange, tempfile.TemporaryFile() as log:
        letter = Path(exchange, "letter")
        letter.write_bytes(marshal.dumps({"arguments": list(map(os.fsencode, words))}))
        command = [sys.executable, "-IS", "-c", _START, str(letter), *search_path]
        child = subprocess.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            child.wait()
        except BaseException:
            child.terminate()  # it stops its own tools and removes its output
            child.wait()
            raise
        log.seek(0)
        answer = marshal.loads(letter.read_bytes())
        if "output" in answer:
            answer["output"] = os.fsdecode(answer["output"])
        return answer, child.returncode, decode(log.read())


def _failure(answer: dict[str, Any], status: int, log: str) -> LinkError:
    """With what the tools printed in front, as on a terminal."""
    if "error" not in answer:
        ending = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return errors.ToolFailed(f"{log}the link {ending}", 128 - status if status < 0 else status or 1)
    message = (log + answer["message"]).strip() or f"the linker exited with status {answer['status']}"
    failure: LinkError = getattr(errors, answer["error"])(message, answer["status"])
    if isinstance(failure, errors.JobFailed):
        failure.symbols = answer["symbols"]
    return failure


def _warnings(log: str) -> list[str]:
    messages = (text.rstrip() for text in _MESSAGE_START.split(log))
    ours = f"{PREFIX}warning: "
    return [
        text.removeprefix(ours)
        for text in messages
        if text.startswith(ours) or (not text.startswith(PREFIX) and _MESSAGE_START.match(text))
    ]
