"""Lists the subcommands, and keeps a mistyped one from being taken for a link."""

from __future__ import annotations

import os

from pylinkwrap.errors import UsageError
from pylinkwrap.host.arguments.line import FILE
from pylinkwrap.host.arguments.response_files import all_words
from pylinkwrap.host.inputs.index import open_elf, unless_damaged
from pylinkwrap.system.places import first_program_in, listed_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.host.arguments.invocation import Invocation

# These are parsed by commands/base.py.
COMMANDS = ("inspect", "size", "verify", "shrink", "extract", "doctor", "shims", "cmake", "cache")
ALL_COMMANDS = (*COMMANDS, "run", "help", "cargo-workspace")
_USAGE_STATUS = 2


def refuse_mistyped_command(invocation: Invocation) -> None:
    """Raise UsageError if the first operand is not a file that could be linked.

    This is for a command line that names no output. Linking it could only fail, and a failing linker deletes `a.out`.
    """
    operand = _first_operand(invocation)
    if operand is None:
        return
    if os.path.isdir(operand) or _is_a_program(operand):
        problem = f"{operand} is a {'folder' if os.path.isdir(operand) else 'program'}, which cannot be linked"
        raise UsageError(f"{problem}. A command comes first, as in `pylinkwrap inspect FILE`", _USAGE_STATUS)
    if os.path.exists(operand):
        return
    if operand in ALL_COMMANDS:
        raise UsageError(f"the command {operand} has to come first: pylinkwrap {operand} [OPTIONS]", _USAGE_STATUS)
    if first_program_in(listed_folders("PATH"), operand):
        advice = f"To run a build through pylinkwrap, write: pylinkwrap run [OPTIONS] {operand}"
        raise UsageError(f"{operand} is neither a command nor an existing file. {advice}", _USAGE_STATUS)
    raise UsageError(
        f"{operand} is neither a command nor an existing file. {advice_on_command(operand)}", _USAGE_STATUS
    )


def advice_on_command(mistyped: str, before: str = "") -> str:
    """Return a sentence that suggests the closest command, with `before` in front of its name."""
    if mistyped == "version":
        return "Did you mean `pylinkwrap --version`?"
    import difflib  # only an error needs it

    candidates = [*COMMANDS, "run", "options" if before else "help"]
    if similar := difflib.get_close_matches(mistyped, candidates, n=1):
        return f"Did you mean `pylinkwrap {before}{similar[0]}`?"
    return "`pylinkwrap --help` lists the commands and the options"


def _is_a_program(path: str) -> bool:
    file = open_elf(path) if os.path.isfile(path) else None
    return file is not None and unless_damaged(lambda: file.is_program, False)


def _first_operand(invocation: Invocation) -> str | None:
    """Return the first word that is neither an option nor the value of one."""
    operands = {request.name for request in invocation.command.requests if request.how == FILE}
    words = iter(all_words(invocation.arguments))
    for word in words:
        if invocation.dialect.takes_value(word):
            next(words, None)
        elif word in operands and word != "-":
            return word
    return None
