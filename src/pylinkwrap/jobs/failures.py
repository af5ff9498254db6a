"""Reads the error messages of linkers. No other module depends on their wording.

lld, mold     TOOL: error: undefined [hidden |protected ]symbol: NAME         duplicate symbol: NAME
GNU ld, gold  PLACE: [error: ]undefined reference to `NAME'                   multiple definition of `NAME'
nvlink        nvlink error : Undefined reference to 'NAME' in 'FILE'          Multiple definition of 'NAME'
spirv-link    error: N: Unresolved external reference to "NAME".
link.exe      FILE : error LNK2019: unresolved external symbol NAME referenced in ...
"""

from __future__ import annotations

from pylinkwrap.errors import Duplicate, JobFailed, Undefined
from pylinkwrap.record import Record
from pylinkwrap.system.process import Finished


class _Phrase(Record):
    """The text before and after a symbol's name in a tool's message."""

    start: str  # the symbol follows this
    end: str = "\n"


_UNDEFINED = (
    *(_Phrase(f"error: undefined {visibility}symbol: ") for visibility in ("", "hidden ", "protected ")),
    _Phrase(": undefined reference to `", "'"),
    _Phrase(": undefined reference to '", "'"),
    _Phrase(": Undefined reference to '", "'"),
    _Phrase(': Unresolved external reference to "', '"'),
    _Phrase(": unresolved external symbol ", " referenced in "),
)
_DUPLICATE = (
    _Phrase("error: duplicate symbol: "),
    _Phrase(": multiple definition of `", "'"),
    _Phrase(": multiple definition of '", "'"),
    _Phrase(": Multiple definition of '", "'"),
)


# What tools, their drivers and the loader say when the machine, and not the input, has stopped them.
_OUT_OF_MEMORY = ("memory exhausted", "out of memory", "annot allocate memory", "bad_alloc", "mmap failed",
                  "emory allocation failure", "command: Killed")  # fmt: skip
_EXHAUSTED = (*_OUT_OF_MEMORY, "oo many open files", "nput/output error", "tale file handle",
              "esource temporarily unavailable", "failed to map segment", "terminated with signal",
              "failed due to signal", "unable to execute command")  # fmt: skip
_KILLED = 128 + 9  # the exit status after SIGKILL, by which the kernel ends a process when memory runs out


def may_lack_memory(finished: Finished) -> bool:
    """Tell whether a tool that has failed was killed, or has said that it is out of memory."""
    return finished.exit_status == _KILLED or any(phrase in finished.stderr for phrase in _OUT_OF_MEMORY)


def ran_out(finished: Finished) -> bool:
    """Tell whether a tool crashed or ran out of some resource, so that the same run may go differently next time."""
    has_crashed = not 0 <= finished.status < 126
    return has_crashed or (finished.status != 0 and any(phrase in finished.stderr for phrase in _EXHAUSTED))


class Complaints(Record):
    """The symbols that a linker's errors name, as it printed them."""

    undefined: tuple[str, ...]
    duplicate: tuple[str, ...]


def read_complaints(printed: str) -> Complaints:
    """Return the undefined and the duplicate symbols in a linker's output."""
    lines = [line for line in printed.splitlines() if not line.startswith(">>> ")]  # those only name files
    undefined = (name.removeprefix("__declspec(dllimport) ") for name in _symbols(lines, _UNDEFINED))
    return Complaints(tuple(undefined), tuple(_symbols(lines, _DUPLICATE)))


def typed_failure(headline: str, status: int, printed: str) -> JobFailed:
    """Return the error for a failed tool: Duplicate or Undefined if its output names such symbols, else JobFailed."""
    message = f"{headline}\n{printed}".rstrip()
    complaints = read_complaints(printed)
    failure: JobFailed
    if complaints.duplicate:
        failure = Duplicate(message, status)
    elif complaints.undefined:
        failure = Undefined(message, status)
    else:
        return JobFailed(message, status)
    failure.symbols = complaints.duplicate or complaints.undefined
    return failure


def _symbols(lines: list[str], phrases: tuple[_Phrase, ...]) -> list[str]:
    """Return the symbols that follow these phrases, each once."""
    symbols = []
    for line in lines:
        for phrase in phrases:
            _, said, rest = line.partition(phrase.start)
            if said:
                symbols.append(rest.partition(phrase.end)[0])
    return list(dict.fromkeys(symbols))
