"""This module parses one call of the wrapper into an `Invocation`, and makes the real linker's command from it."""

from __future__ import annotations

import os

from pylinkwrap.errors import UsageError
from pylinkwrap.formats import response
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.arguments import ld
from pylinkwrap.host.arguments.calling_driver import named_gpus, names_gpus
from pylinkwrap.host.arguments.line import CC, LD, LINK, OTHER, Additions, Dialect, LinkCommand, RustLink, is_llvms
from pylinkwrap.host.arguments.options import (
    OFFLOAD_ARCH,
    PTX_PREFIX,
    SAVE_TEMPS,
    Options,
    take_options,
    with_variables,
)
from pylinkwrap.host.arguments.response_files import Argument, ResponseFiles, all_words, as_given
from pylinkwrap.host.arguments.style import detect_style, dialect_of, style_of_program
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.record import Record
from pylinkwrap.system.places import BY_HAND, program_name
from pylinkwrap.system.process import Children
from pylinkwrap.system.recursion import NESTED
from pylinkwrap.toolchain.shims import OUR_NAMES, is_ours

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

WRAPPER = "clang-linker-wrapper"


class Wanted(Record):
    """What is known of the real linker before it is found."""

    linker: str  # a path or a name; empty for the usual linker of the style
    style: str  # the name of the dialect
    words: list[str]  # the user's arguments, without our options
    toolchain: str  # the value of --toolchain


class Invocation(Record):
    """One parsed call of the wrapper."""

    argv: list[str]
    options: Options
    dialect: Dialect
    linker: str  # the path of the real linker or compiler driver
    arguments: list[Argument]  # the user's arguments, without our options
    command: LinkCommand
    is_wrapper: bool  # we were called for offloading, rather than in a plain linker's place
    advice: str = ""  # a hint to print if the real linker fails

    def argv_with(self, additions: Additions, write_response_file: Callable[[bytes], str]) -> list[str]:
        """Return the real linker's command: the user's arguments, unchanged, between our additions.

        If the command would be too long, the arguments go into a response file.
        """
        words = all_words(self.arguments)
        given = as_given(self.arguments)
        flavor = words[:2] if words[:1] == ["-flavor"] else []  # it has to stay first
        words = [word for word in words[len(flavor) :] if word not in additions.dropped]
        can_keep_response_files = given[: len(flavor)] == flavor and not additions.dropped
        given = given[len(flavor) :] if can_keep_response_files else words
        if self.dialect.name == LINK and not is_llvms(self.linker):
            flavor = []  # rustc passes -flavor to any linker whose name it does not know
        before, after = self.dialect.surround(self.command, additions)
        command = [self.linker, *flavor, *before, *given, *after]
        if response.command_size(command) <= _longest_command(self.argv):
            return command
        quoting = [word for word in words if word.startswith("--rsp-quoting=")]
        content = response.render([*before, *words, *after], _response_syntax(self.dialect, self.linker, words))
        return [self.linker, *flavor, *quoting, "@" + write_response_file(content)]


def _longest_command(argv: list[str]) -> int:
    """Return the size of the longest command that we run without a response file.

    What reached us without a response file should go on without one, if the system has room.
    """
    if not hasattr(os, "sysconf"):
        return response.MAX_COMMAND
    room = os.sysconf("SC_ARG_MAX") - response.command_size([*os.environ, *os.environ.values()]) - 8192
    return min(room, response.command_size(argv) + response.MAX_COMMAND)


def read_invocation(
    argv: list[str], find_linker: Callable[[Wanted], str], children: Children, cache: Cache
) -> Invocation:
    """Parse our command line: separate our options, detect the dialect and find the real linker."""
    called_as = program_name(argv[0])
    environment = children.environment
    is_wrapper = called_as in (WRAPPER, *BY_HAND)
    files = ResponseFiles()

    # The style decides how response files are split, and they may hold all the evidence for the style.
    first_look = files.expand(argv[1:], response.NATIVE)
    options, rest = take_options(first_look, ld.takes_value, owns_mllvm=False)
    rust = _rust_link(called_as, all_words(rest), children, cache)
    if rust.named:
        environment = {**environment, "PYLINKWRAP_LINKER": rust.named}
    wanted = _wanted_linker(called_as, options.linker_path, environment)
    if rust.style == OTHER or (rust.style and not wanted):
        style = rust.style
    else:
        style = detect_style(all_words(rest), wanted or rust.default or _name_as_hint(called_as))
    dialect = dialect_of(options.link_style or style)

    syntax = _response_syntax(dialect, wanted or rust.default, argv[1:])
    has_response_files = any(word.startswith("@") for word in argv)
    given = files.expand(argv[1:], syntax) if has_response_files else first_look
    owns_mllvm = is_wrapper and dialect.name != CC
    drivers = [OFFLOAD_ARCH] if dialect.name == CC else []
    options, arguments = take_options(given, dialect.takes_value, owns_mllvm=owns_mllvm, of_the_driver=drivers)
    options = with_variables(options, environment)
    words = all_words(arguments)
    if options.fatbin_only or options.help:
        return Invocation(argv, options, ld.DIALECT, "", arguments, ld.read("", words), True)

    wanted = _wanted_linker(called_as, options.linker_path, environment)
    linker = find_linker(Wanted(wanted or rust.default, dialect.name, words, options.toolchain))
    if options.save_temps and called_as != WRAPPER and _runs_lld(linker, dialect, words):
        _, arguments = take_options(
            given, dialect.takes_value, owns_mllvm=owns_mllvm, shared=[SAVE_TEMPS], of_the_driver=drivers
        )
        if dialect.name == CC:
            arguments = _addressed_to_the_linker(arguments, SAVE_TEMPS)
        words = all_words(arguments)
    if dialect.name == OTHER and options.ask_for_device_work:
        raise UsageError(f"{linker} makes no ELF or COFF host program, so no kernels can be registered in its output")

    if dialect.name == CC:
        options, arguments = _share_options_with_driver(linker, dialect, options, arguments)
        words = all_words(arguments)
    options = options._replace(device_archs=options.offload_archs or options.device_archs)

    command = dialect.read(linker, words, children)
    if command.only_asks and options.device_inputs and dialect.name == CC:
        command = dialect.read(linker, [*words, "-lc"], children)  # our objects are the only inputs; a driver needs one
    if "windows" in options.host_triple or "mingw" in options.host_triple:
        command = command._replace(container=COFF)
    advice = "" if wanted else rust.advice
    return Invocation(argv, options, dialect, linker, arguments, command, is_wrapper, advice)


def _share_options_with_driver(
    driver: str, dialect: Dialect, options: Options, arguments: list[Argument]
) -> tuple[Options, list[Argument]]:
    """Return our options and a compiler driver's arguments, after handling the options that both may use."""
    is_clang = "clang" in program_name(driver) or "hip" in program_name(driver)
    if options.rocm_path and is_clang:
        rocm_path = f"--rocm-path={options.rocm_path}"
        arguments = [Argument(rocm_path, [rocm_path]), *arguments]

    words = all_words(arguments)
    gpus = named_gpus(words)
    if gpus and not options.offload_archs and not options.device_archs:
        spelled = (*options.spelled, f"{OFFLOAD_ARCH}={','.join(gpus)}")
        ptx_archs = tuple(arch for arch in gpus if arch.startswith(PTX_PREFIX))
        offload_archs = tuple(arch for arch in gpus if arch not in ptx_archs)
        options = options._replace(offload_archs=offload_archs, ptx_archs=ptx_archs, spelled=spelled)

    if not is_clang and names_gpus(words):  # other drivers do not know --offload-arch
        _, arguments = take_options(arguments, dialect.takes_value, owns_mllvm=False)
    return options, arguments


def _runs_lld(linker: str, dialect: Dialect, words: list[str]) -> bool:
    """Tell whether the link runs ld.lld or wasm-ld, which have a --save-temps of their own."""
    if dialect.name == CC:
        return any(word.startswith(("-fuse-ld=", "--ld-path=")) and is_llvms(word) for word in words)
    is_for_windows = dialect.name == LINK or ld.read(linker, words).container == COFF
    return is_llvms(os.path.realpath(linker)) and not is_for_windows


def _addressed_to_the_linker(arguments: list[Argument], option: str) -> list[Argument]:
    """Remove the option wherever -Xlinker does not precede it, because the driver would take it for its own."""
    kept = []
    previous = ""
    for argument in arguments:
        if argument.given != option or previous == "-Xlinker":
            kept.append(argument)
        previous = argument.given
    return kept


def _rust_link(called_as: str, words: list[str], children: Children, cache: Cache) -> RustLink:
    """Return what we know of the link if rustc is the caller.

    If we are called under a linker's name, rustc writes another command line than it would for its own linker. Most of
    its defaults do not apply then.
    """
    if called_as not in OUR_NAMES or children.environment.get(NESTED):
        return RustLink()
    from pylinkwrap.host.arguments.rustc import rust_link

    rust = rust_link(words, children, cache)
    if called_as in BY_HAND:
        return rust
    return RustLink(rust.named, "ld.lld" if rust.default == "rust-lld" else "")


def _name_as_hint(called_as: str) -> str:
    """Return a linker's name that implies the same style as the name that we were called by, or ""."""
    if called_as == WRAPPER:
        return "ld"
    return called_as if called_as in OUR_NAMES and called_as not in BY_HAND else ""


def _wanted_linker(called_as: str, linker_path: str, environment: dict[str, str]) -> str:
    """Return the real linker's path or name, as far as the option, our own name or the variable tells."""
    if linker_path and program_name(linker_path) not in OUR_NAMES and not _is_our_path(linker_path):
        return linker_path
    stand_in = program_name(linker_path) or called_as
    if stand_in in (*OUR_NAMES, WRAPPER) or not style_of_program(stand_in):
        stand_in = ""
    named = "" if environment.get(NESTED) else environment.get("PYLINKWRAP_LINKER", "")
    if stand_in not in ("", "ld") or not named or program_name(named) in OUR_NAMES:
        return stand_in
    if style_of_program(named) == CC and (linker_path or called_as not in BY_HAND):
        return stand_in  # it names a driver, and this call comes from behind one
    return program_name(named) if _is_our_path(named) else named


def _is_our_path(path: str) -> bool:
    """Tell whether this is a path, not a bare name, and leads to pylinkwrap or one of its shims."""
    return bool(os.path.dirname(path)) and is_ours(path)


def _response_syntax(dialect: Dialect, linker: str, words: list[str]) -> str:
    """Return the quoting rules by which this linker reads response files."""
    if "--rsp-quoting=windows" in words:
        return response.WINDOWS
    if "--rsp-quoting=posix" in words:
        return response.GNU
    return response.NATIVE if dialect.name == LD and is_llvms(linker) else dialect.response_syntax
