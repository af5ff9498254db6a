"""This module removes a command line's side effects, so that a trial link writes none of the user's files."""

from __future__ import annotations

import os

from pylinkwrap.formats import response
from pylinkwrap.host.arguments import cc, ld, linkexe
from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.line import CC, LINK
from pylinkwrap.host.arguments.pipes import is_pipe
from pylinkwrap.host.arguments.response_files import Argument, ResponseFiles, all_words, joined
from pylinkwrap.system.process import NO_REPORTS

# These sets hold the options that write a side file or a report.
# The options of LTO have these names after -plugin-opt= too, some without the beginning "lto-" or "thinlto-".
_OF_LD = frozenset(
    """M Map base-file base_file cache-dir cref dependency-file dwo_dir incremental-base lto-obj-path obj-path
    opt-remarks-filename out-implib output-def pdb print-archive-stats print-gc-sections print-icf-sections print-map
    print-symbol-counts print-symbol-order repro reproduce save-temps separate-debug-file stats stats-file
    thinlto-cache-dir thinlto-emit-imports-files thinlto-emit-index-files thinlto-index-only time-trace
    time-trace-file why-extract""".split()
)
_OF_LINK_EXE = frozenset(
    """-time-trace dwodir idlout ilk implib linkrepro linkreprofullpathrsp lldltocache lldmap lldsavetemps ltcgout
    lto-obj-path manifestfile map output-def pdb pdbstripped print-symbol-order reproduce thinlto-emit-imports-files
    thinlto-index-only tlbout winmdfile""".split()
)
_OF_LLVM = ("-info-output-file", "-ir-dump-directory", "-lto-pass-remarks-output", "-lto-stats-file")
# A driver hands these to LTO, or obeys them while it compiles a source file that is on the command line.
_OF_DRIVERS = ("--coverage", "--save-temps", "-MD", "-MF", "-MJ", "-MMD", "-MP", "-MQ", "-MT", "-aux-info",
               "-fcallgraph-info", "-fdump-", "-fopt-info", "-foptimization-record-", "-fproc-stat-report",
               "-fsave-optimization-record", "-fstack-usage", "-ftime-trace", "-gsplit-dwarf", "-save-stats",
               "-save-temps", "-serialize-diagnostics", "-time=")  # fmt: skip
_RESOLUTION_FILE = "-fresolution="  # GCC's plugin cannot do without one


def without_side_files(invocation: Invocation, scratch: str, unwanted: tuple[str, ...] = ()) -> Invocation:
    """Return the invocation without the options that write other files than the output.

    `scratch` is the folder for the files that have to go somewhere. The `unwanted` options of ld are removed too.
    """
    words = all_words(invocation.arguments)
    is_link_exe = invocation.command.syntax == LINK
    if invocation.dialect.name == CC:
        quiet = driver_words_without_side_files(words, scratch, unwanted, is_link_exe=is_link_exe)
    else:
        quiet = linker_words_without_side_files(words, scratch, unwanted, is_link_exe=is_link_exe)
    return invocation if quiet == words else invocation._replace(arguments=[Argument("", quiet, False)])


def linker_words_without_side_files(
    words: list[str], scratch: str, unwanted: tuple[str, ...] = (), *, is_link_exe: bool = False
) -> list[str]:
    """Do what `without_side_files` does, to the arguments of a linker."""
    return joined(_for_linker(words, is_link_exe, scratch, unwanted))


def driver_words_without_side_files(
    words: list[str], scratch: str, unwanted: tuple[str, ...] = (), *, is_link_exe: bool = False
) -> list[str]:
    """Do what `without_side_files` does, to the arguments of a compiler driver."""

    def for_the_driver(argument: list[str]) -> list[str]:
        is_unwanted = argument == ["-s"] and "s" in unwanted  # a driver has this one too
        return [] if is_unwanted else _for_driver(argument)

    return cc.rewritten(
        words, for_the_driver, lambda linker_words: _for_linker(linker_words, is_link_exe, scratch, unwanted)
    )


def variables_without_side_files(environment: dict[str, str]) -> dict[str, str | None]:
    """Return the changes to make in a trial link's environment. None removes a variable."""
    changed: dict[str, str | None] = dict(NO_REPORTS)
    for name in environment.keys() & {"LINK", "_LINK_"}:
        words = joined(_for_linker(response.split(os.fsencode(environment[name]), response.WINDOWS), True, ""))
        changed[name] = " ".join(map(response.quote_windows, words))
    if given := environment.get("COLLECT_GCC_OPTIONS"):  # GCC's LTO reads its options there, each in single quotes
        words = response.split(os.fsencode(given.replace("\\", "\\\\").replace("'\\\\''", "\\'")), response.GNU)
        if _for_driver(words) != words:
            changed["COLLECT_GCC_OPTIONS"] = " ".join(
                "'" + word.replace("'", "'\\''") + "'" for word in _for_driver(words)
            )
    return changed


def _for_driver(words: list[str]) -> list[str]:
    """Return a driver's own arguments without those that write side files."""
    kept = []
    pending = iter(words)
    for word in pending:
        value = [next(pending, "")] if cc.takes_value(word) else []
        if word == "--coverage":
            kept.append("-fprofile-arcs")  # this links the same library, and writes no notes file
        elif not word.startswith(_OF_DRIVERS):
            kept += [word, *value]
    return kept


def _for_link_exe(word: str) -> list[str]:
    """Return the words that take the place of one argument of link.exe in a trial link."""
    name = linkexe.option(word)[0]
    return [] if name in _OF_LINK_EXE else [word]


def _for_linker(words: list[str], is_link_exe: bool, scratch: str, unwanted: tuple[str, ...] = ()) -> list[list[str]]:
    """Return, for each argument of a linker, the words that take its place in a trial link."""
    if is_link_exe:
        return [_for_link_exe(word) for word in words]

    kept = [[word] for word in words]
    has_binary_inputs = any(word.endswith("binary") for word in words)
    for name, value, start, end in ld.split_words(words):
        llvm_option = value.partition("=")[0] if name in ("plugin-opt", "mllvm") else ""
        if scratch and scratch in value:
            continue  # one of our own device jobs writes it, into our own folder
        if (
            name in _OF_LD
            or name in unwanted
            or (name == "plugin-opt" and llvm_option in _OF_LD)
            or llvm_option.replace("--", "-") in _OF_LLVM
        ):
            kept[start:end] = [[] for _ in range(start, end)]
        elif name == "plugin-opt" and value.startswith(_RESOLUTION_FILE):
            kept[end - 1] = [words[end - 1].removesuffix(value) + _RESOLUTION_FILE + os.path.join(scratch, "trial.res")]
        elif not name and value.startswith("@"):  # behind a driver, the linker expands it
            inside = all_words(ResponseFiles().expand([value], response.GNU))
            quiet = inside if inside == [value] else joined(_for_linker(inside, False, scratch, unwanted))
            kept[start] = [value] if quiet == inside else quiet
        elif not name and has_binary_inputs and is_pipe(value):
            # The pipe is data for -b binary, and only the real link may use it up
            kept[start] = [os.devnull]
    return kept
