"""What a link line says, whichever dialect it is written in."""

from __future__ import annotations

from pylinkwrap.formats.object_file import ELF
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.cmdline.response import Argument

EXECUTABLE, SHARED_LIBRARY, RELOCATABLE = "executable", "shared library", "relocatable object"
FILE, LIBRARY, SCRIPT, DEFAULT_LIBRARY = "file", "library", "script", "default library"
LD, CC, LINK = "ld", "cc", "link"


class Request(Record):
    """An input as the line names it, with the options in force at its position."""

    name: str
    how: str
    static: bool = False
    whole: bool = False
    lazy: bool = False


class HostLine(Record):
    words: list[str]  # as the linker itself gets them, behind any compiler driver
    requests: list[Request]
    search_dirs: list[str]
    output: str = ""  # empty if the linker is to choose
    output_kind: str = EXECUTABLE
    container: str = ELF
    syntax: str = LD  # of `words`: LD or LINK
    machine: str = ""  # empty if the inputs decide
    sysroot: str = ""
    uses_builtin_dirs: bool = True
    excluded_libraries: tuple[str, ...] = ()  # link.exe's /nodefaultlib; "" excludes all
    collects_garbage: bool = False
    dependency_file: str = ""
    only_asks: bool = False  # for the version or help, or a driver that will not link
    linker: str = ""  # behind a compiler driver: the linker's path or name


class Additions(Record):
    """What we put on the user's line. Options are spelled as the linker itself takes them."""

    objects: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    output: str = ""
    dropped: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()  # to print if the link fails


class Dialect(Record):
    name: str
    response_syntax: str
    takes_value: Callable[[str], bool]
    read: Callable[[str, list[str]], HostLine]  # (real linker, words)
    surround: Callable[[HostLine, Additions], tuple[list[str], list[str]]]  # words before and after the user's


def all_words(arguments: list[Argument]) -> list[str]:
    return [word for argument in arguments for word in argument.words]
