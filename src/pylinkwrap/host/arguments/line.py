"""This module defines what a link's command line says, whichever dialect it is written in."""

from __future__ import annotations

import os

from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.record import Record
from pylinkwrap.system.process import Children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


# What a link writes.
EXECUTABLE = "executable"
SHARED_LIBRARY = "shared library"
RELOCATABLE = "relocatable object"

# How the command line asks for an input.
FILE = "file"
LIBRARY = "library"
SCRIPT = "script"
DEFAULT_LIBRARY = "default library"

# What a link strips.
DEBUG = "debug information"
EVERYTHING = "all symbols"

# The dialects of a command line.
LD = "ld"
CC = "cc"
LINK = "link"
OTHER = "other"


class InputRequest(Record):
    """An input as the command line names it, with the options in force at its position."""

    name: str
    how: str  # how to search for it: FILE, LIBRARY, SCRIPT or DEFAULT_LIBRARY
    static: bool = False  # -Bstatic is in force
    whole: bool = False  # --whole-archive is in force
    lazy: bool = False  # it is between --start-lib and --end-lib


class LinkCommand(Record):
    """The parsed command line of the host link."""

    words: list[str]  # the arguments as the linker itself gets them, behind any compiler driver
    requests: list[InputRequest]
    search_dirs: list[str]
    output: str = ""  # empty if the linker is to choose
    is_output_implied: bool = False  # a compiler driver chose `output`, because the user named none
    output_kind: str = EXECUTABLE
    container: str = ELF
    syntax: str = LD  # the dialect of `words`: LD or LINK
    machine: str = ""  # empty if the inputs decide
    sysroot: str = ""
    uses_builtin_dirs: bool = True
    excluded_libraries: tuple[str, ...] = ()  # link.exe's /nodefaultlib; "" excludes all
    collects_garbage: bool = False
    dependency_file: str = ""
    only_asks: bool = False  # nothing is linked: it asks for the version or help, or a driver stops earlier
    linker: str = ""  # behind a compiler driver: the linker's path or name
    driver_words: tuple[str, ...] = ()  # behind a compiler driver: the driver's own options
    is_by_zig: bool = False  # the driver is `zig cc`, so this is only what the user wrote
    allows_duplicates: bool = False
    is_static_program: bool = False  # no loader will start it, so it can use no shared library
    wrapped: tuple[str, ...] = ()  # the symbols of --wrap
    assignments: tuple[str, ...] = ()  # SYMBOL=EXPRESSION of --defsym
    rpaths: tuple[str, ...] = ()
    link_paths: tuple[str, ...] = ()  # where else to look for the libraries that libraries need
    refuses_undefined: bool = False  # an undefined symbol is an error even in a shared library
    strips: str = ""  # what the linker strips: DEBUG, EVERYTHING or nothing
    report_files: tuple[str, ...] = ()  # the files in which the linker lists its inputs, such as a map
    option_files: tuple[str, ...] = ()  # the files that options make the linker read, such as a version script
    soname: str = ""
    emulation: str = ""  # the value of -m
    asks_for_static: bool = False  # it has -static, whatever follows
    places_sections: bool = False  # it has a linker script of its own, or an option such as -Ttext
    exports_symbols: bool = False  # even a program exports symbols, as with --export-dynamic or --dynamic-list
    has_plugin: bool = False
    has_start_stop_gc: bool = False  # under -z start-stop-gc, __start_NAME does not keep the section NAME
    unresolved_symbols: str = ""  # the value of --unresolved-symbols
    allows_undefined_in_libraries: bool = False  # a program may leave the symbols of its libraries undefined

    @property
    def default_output(self) -> str:
        return "a.exe" if self.container == COFF else "a.out"

    @property
    def names_output(self) -> bool:
        """Tell whether the user gave the output a name."""
        return bool(self.output) and not self.is_output_implied

    def run_path(self, environment: dict[str, str]) -> list[str]:
        """Return the folders where the user wants the loader to look. Without -rpath, GNU ld reads LD_RUN_PATH."""
        return list(filter(None, self.rpaths or environment.get("LD_RUN_PATH", "").split(":")))


class Additions(Record):
    """Our changes to the user's command line. Options are spelled as the linker itself takes them."""

    objects: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    output: str = ""  # a path to write instead of the user's output
    dropped: tuple[str, ...] = ()  # the user's arguments to leave out
    advice: tuple[str, ...] = ()  # hints to print if the link fails
    is_tentative: bool = False  # the link may be done again, so its complaints are held back


class RustLink(Record):
    """What we know of a link that rustc runs. All fields are empty if rustc is not the caller."""

    named: str = ""  # the linker that the user set for this target
    default: str = ""  # the linker that rustc would run, unless we would choose it anyway
    style: str = ""
    advice: str = ""  # a hint to print if the default linker fails


class Dialect(Record):
    """The functions that read and extend the command lines of one family of linkers."""

    name: str
    response_syntax: str
    takes_value: Callable[[str], bool]  # tells whether an option takes the next word
    # parses a command line, given the real linker, which it may run, and the arguments
    read: Callable[[str, list[str], Children], LinkCommand]
    # returns the words that go before and after the user's arguments
    surround: Callable[[LinkCommand, Additions], tuple[list[str], list[str]]]


def is_llvms(linker: str) -> bool:
    """Tell by its name whether a linker is LLVM's. Those read a few corners of each dialect in their own way."""
    return "lld" in os.path.basename(linker)


def for_linker(words: list[str]) -> list[str]:
    """Return a linker's arguments as a compiler driver takes them, each after -Xlinker."""
    driver_words = []
    for word in words:
        driver_words += ["-Xlinker", word]
    return driver_words
