"""What a link line says, whichever dialect it is written in."""

from __future__ import annotations

import os

from pylinkwrap.formats.object_file import COFF, ELF
from pylinkwrap.record import Record
from pylinkwrap.system.process import Children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

EXECUTABLE, SHARED_LIBRARY, RELOCATABLE = "executable", "shared library", "relocatable object"
FILE, LIBRARY, SCRIPT, DEFAULT_LIBRARY = "file", "library", "script", "default library"
DEBUG, EVERYTHING = "debug information", "all symbols"
LD, CC, LINK, OTHER = "ld", "cc", "link", "other"


class InputRequest(Record):
    """An input as the line names it, with the options in force at its position."""

    name: str
    how: str
    static: bool = False
    whole: bool = False
    lazy: bool = False


class LinkCommand(Record):
    words: list[str]  # as the linker itself gets them, behind any compiler driver
    requests: list[InputRequest]
    search_dirs: list[str]
    output: str = ""  # empty if the linker is to choose
    is_output_implied: bool = False  # a compiler driver chose `output`, because the user named none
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
    driver_words: tuple[str, ...] = ()  # and that driver's own options
    allows_duplicates: bool = False
    is_static_program: bool = False  # no loader will start it, so it can use no shared library
    wrapped: tuple[str, ...] = ()  # the symbols of --wrap
    assignments: tuple[str, ...] = ()  # SYMBOL=EXPRESSION of --defsym
    rpaths: tuple[str, ...] = ()
    link_paths: tuple[str, ...] = ()  # where else to look for the libraries that libraries need
    refuses_undefined: bool = False  # even in a shared library
    strips: str = ""  # DEBUG or EVERYTHING
    report_files: tuple[str, ...] = ()  # those in which the linker lists its inputs, such as a map
    option_files: tuple[str, ...] = ()  # those that options make the linker read, such as a version script
    soname: str = ""
    emulation: str = ""  # the value of -m
    asks_for_static: bool = False  # it has -static, whatever follows
    places_sections: bool = False  # with a linker script of its own, or with an option such as -Ttext
    exports_symbols: bool = False  # even from a program, as with --export-dynamic or --dynamic-list
    has_plugin: bool = False
    has_start_stop_gc: bool = False  # so __start_NAME does not keep the section NAME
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
        """Where the user wants the loader to look. GNU ld reads the variable if no option says."""
        return list(filter(None, self.rpaths or environment.get("LD_RUN_PATH", "").split(":")))


class Additions(Record):
    """What we put on the user's line. Options are spelled as the linker itself takes them."""

    objects: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    output: str = ""
    dropped: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()  # to print if the link fails
    is_tentative: bool = False  # the link may be done again, so its complaints are held back


class RustLink(Record):
    """All empty if rustc is not the caller."""

    named: str = ""  # the linker that the user set for this target
    default: str = ""  # rustc's own choice, where that is not ours anyway
    style: str = ""
    advice: str = ""  # if the default fails


class Dialect(Record):
    name: str
    response_syntax: str
    takes_value: Callable[[str], bool]
    read: Callable[[str, list[str], Children], LinkCommand]  # of the real linker, which it may ask, and the words
    surround: Callable[[LinkCommand, Additions], tuple[list[str], list[str]]]  # words before and after the user's


def is_llvms(linker: str) -> bool:
    """By its name. LLVM's linkers read a few corners of each dialect in their own way."""
    return "lld" in os.path.basename(linker)


def for_linker(words: list[str]) -> list[str]:
    """As a compiler driver takes them."""
    return [part for word in words for part in ("-Xlinker", word)]
