"""One call of the wrapper, understood; and the real linker's command made from it."""

from __future__ import annotations

import os

from pylinkwrap.cmdline import ld, response
from pylinkwrap.cmdline.line import CC, LD, LINK, Additions, Dialect, HostLine, all_words
from pylinkwrap.cmdline.options import Options, take_options
from pylinkwrap.cmdline.response import Argument, ResponseFiles
from pylinkwrap.cmdline.style import detect_style, dialect_of, style_of_program
from pylinkwrap.formats.binary import Extent, write_extents
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.linkers.finding import find_real_linker
from pylinkwrap.record import Record
from pylinkwrap.system.places import program_name
from pylinkwrap.system.recursion import NESTED
from pylinkwrap.toolchain.shims import OUR_NAMES, is_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.jobs.cache import Cache

WRAPPER = "clang-linker-wrapper"


class Invocation(Record):
    argv: list[str]
    options: Options
    dialect: Dialect
    linker: str
    arguments: list[Argument]  # the user's, without ours
    line: HostLine
    is_wrapper: bool  # called for offloading, rather than in a plain linker's place

    @property
    def output(self) -> str:
        return self.line.output or ("a.exe" if self.line.container == COFF else "a.out")

    def command(self, additions: Additions, response_path: Callable[[], str], *, write: bool = True) -> list[str]:
        """The user's arguments, token for token, between our additions; in a response file if need be."""
        arguments, dropped = self.arguments, set(additions.dropped)
        flavor = all_words(arguments[:2])[:2] if all_words(arguments[:1])[:1] == ["-flavor"] else []
        before, after = self.dialect.surround(self.line, additions)
        words = [word for word in all_words(arguments)[len(flavor) :] if word not in dropped]
        given = words
        if not dropped and [argument.given for argument in arguments[: len(flavor)]] == flavor:
            parts = ([each.given] if each.reusable else each.words for each in arguments[len(flavor) :])
            given = [word for part in parts for word in part]
        if "lld" not in program_name(self.linker) and self.dialect.name == LINK:
            flavor = []  # rustc says it to any linker whose name it does not know
        command = [self.linker, *flavor, *before, *given, *after]
        if response.command_size(command) <= _longest_command(self.argv):
            return command
        quoting = [word for word in words if word.startswith("--rsp-quoting=")]
        if write:
            content = response.render([*before, *words, *after], _response_syntax(self.dialect, self.linker, words))
            write_extents(response_path(), [Extent.of_bytes(content)])
        return [self.linker, *flavor, *quoting, "@" + response_path()]


def _longest_command(argv: list[str]) -> int:
    """What reached us without a response file should go on without one, if the system has room."""
    if not hasattr(os, "sysconf"):
        return response.MAX_COMMAND
    room = os.sysconf("SC_ARG_MAX") - response.command_size([*os.environ, *os.environ.values()]) - 8192
    return min(room, response.command_size(argv) + response.MAX_COMMAND)


def read_invocation(argv: list[str], cache: Cache) -> Invocation:
    called_as = program_name(argv[0])
    is_wrapper = called_as in (WRAPPER, "pylinkwrap", "__main__.py")
    files = ResponseFiles()
    # The style decides how response files are split, and they may hold all the evidence for the style.
    first_look = files.expand(argv[1:], response.WINDOWS if os.name == "nt" else response.GNU)
    options, rest = take_options(first_look, ld.takes_value, owns_mllvm=False)
    wanted = _wanted_linker(called_as, options.linker_path)
    hint = wanted or ("ld" if called_as == WRAPPER else called_as if called_as in OUR_NAMES[1:] else "")
    dialect = dialect_of(options.link_style or detect_style(all_words(rest), hint))

    syntax = _response_syntax(dialect, wanted, argv[1:])
    arguments = files.expand(argv[1:], syntax) if any(word.startswith("@") for word in argv) else first_look
    owns_mllvm = is_wrapper and dialect.name != CC
    options, arguments = take_options(arguments, dialect.takes_value, owns_mllvm=owns_mllvm)
    options = options._replace(toolchain=options.toolchain or os.environ.get("PYLINKWRAP_TOOLCHAIN", ""))
    words = all_words(arguments)
    if options.fatbin_only or options.help:
        return Invocation(argv, options, ld.DIALECT, "", arguments, ld.read("", words), True)
    wanted = _wanted_linker(called_as, options.linker_path)
    linker = find_real_linker(wanted, dialect.name, words, options.toolchain, cache)
    host = dialect.read(linker, words)
    if host.only_asks and options.device_inputs and dialect.name == CC:
        host = dialect.read(linker, [*words, "-lc"])  # our objects are the only inputs, and it needs to see one
    if "windows" in options.host_triple or "mingw" in options.host_triple:
        host = host._replace(container=COFF)
    return Invocation(argv, options, dialect, linker, arguments, host, is_wrapper)


def _wanted_linker(called_as: str, linker_path: str) -> str:
    """The real linker's path or name, as far as anyone has said."""
    if linker_path and program_name(linker_path) not in OUR_NAMES and not _is_our_path(linker_path):
        return linker_path
    stand_in = program_name(linker_path) or called_as
    if stand_in in (*OUR_NAMES, WRAPPER) or not style_of_program(stand_in):
        stand_in = ""
    named = "" if os.environ.get(NESTED) else os.environ.get("PYLINKWRAP_LINKER", "")
    if stand_in not in ("", "ld") or not named or program_name(named) in OUR_NAMES:
        return stand_in
    if style_of_program(named) == CC and (linker_path or called_as not in ("pylinkwrap", "__main__.py")):
        return stand_in  # it names a driver, and this call comes from behind one
    return program_name(named) if _is_our_path(named) else named


def _is_our_path(path: str) -> bool:
    return bool(os.path.dirname(path)) and is_ours(path)


def _response_syntax(dialect: Dialect, linker: str, words: list[str]) -> str:
    if "--rsp-quoting=windows" in words or "--rsp-quoting=posix" in words:
        return response.WINDOWS if "--rsp-quoting=windows" in words else response.GNU
    if dialect.name == LD and os.name == "nt" and "lld" in program_name(linker):
        return response.WINDOWS
    return dialect.response_syntax
