"""This module parses the cc dialect, in which a compiler driver acts as the linker.

Only the driver knows its start files, libraries and search paths, so we ask it with `-###` and read
its answer in the linker's own dialect. Markers stand in for the inputs, which keeps the question short.
A word that may be the value of an option that we do not know stays where it is, for the driver to judge.
"""

from __future__ import annotations

import os

from pylinkwrap.formats.response import GNU, split
from pylinkwrap.host.arguments import ld, line, linkexe
from pylinkwrap.host.arguments.line import Additions, Dialect, LinkCommand, for_linker
from pylinkwrap.host.arguments.response_files import ResponseFiles, all_words, joined
from pylinkwrap.system.process import Children

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MARKER = "--pylinkwrap-inputs"
_REFUSAL_OF_ZIG = "error: unsupported linker arg: "  # Zig passes on only the options that it knows
_TAKES_VALUE = frozenset(
    """-A -B -D -F -G -I -L -MF -MQ -MT -T -U -Xassembler -Xclang -Xlinker -Xoffload-compiler -Xoffload-linker
    -Xopenmp-target -Xpreprocessor -arch -aux-info -dumpbase -dumpbase-ext -dumpdir -e -framework -idirafter
    -imacros -imultilib -include -iprefix -iquote -isysroot -isystem -iwithprefix -iwithprefixbefore -l -mllvm -o
    -resource-dir -rpath -specs -target -u -wrapper -x -z --config --entry --for-linker --gcc-toolchain --language
    --library-directory --output --param --specs --sysroot -J -MJ -Xcuda-fatbinary -Xcuda-ptxas -ccc-gcc-name
    -cxx-isystem -fintrinsic-modules-path -iframework -imultiarch -include-pch -isystem-after -ivfsoverlay -meabi
    -mmlir -mthread-model -serialize-diagnostics -working-directory --assert --define-macro --dumpbase --dumpdir
    --imacros --include --include-directory --include-prefix --undefine-macro""".split()
)
_FAMILIES_WITH_VALUE = ("-Xarch_", "-Xoffload-linker-", "-Xoffload-compiler-", "-Xopenmp-target=")
# For a source file, the driver would answer with the name of an object that it has yet to make.
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".C", ".s", ".S", ".f", ".f90", ".F90", ".cu", ".hip", ".ll", ".bc", ".i")
_NO_LINK = ("-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "--version", "--help", "-###", "-dumpmachine")


def takes_value(word: str) -> bool:
    """Tell whether this option of a driver takes the next word as its value."""
    return word in _TAKES_VALUE or word.startswith(_FAMILIES_WITH_VALUE)


def rewritten(
    words: list[str],
    for_the_driver: Callable[[list[str]], list[str]],
    for_the_linker: Callable[[list[str]], list[list[str]]],
) -> list[str]:
    """Return a driver's arguments as the two functions change them. If they change nothing, the spelling stays too.

    `for_the_driver` gets each of the driver's own arguments, with its value if it has one. `for_the_linker` gets all
    the words that are addressed to the linker, and returns the words that take the place of each.
    """
    arguments = _by_recipient(words)
    linker_words = [argument[0] for argument, is_for_linker in arguments if is_for_linker]
    replacements = iter(for_the_linker(linker_words))
    changed = []
    is_changed = False
    for argument, is_for_linker in arguments:
        replacement = next(replacements) if is_for_linker else for_the_driver(argument)
        is_changed = is_changed or replacement != argument
        changed += for_linker(replacement) if is_for_linker else replacement
    return changed if is_changed else words


def _by_recipient(words: list[str]) -> list[tuple[list[str], bool]]:
    """Split a driver's words into arguments, each with whether it is addressed to the linker."""
    arguments = []
    pending = iter(words)
    for word in pending:
        if word in ("-Xlinker", "--for-linker"):
            arguments.append(([next(pending, "")], True))
        elif word.startswith("--for-linker="):
            arguments.append(([word.partition("=")[2]], True))
        elif word.startswith("-Wl,"):
            arguments += [([part], True) for part in word.split(",")[1:]]
        else:
            arguments.append(([word, next(pending, "")] if takes_value(word) else [word], False))
    return arguments


class _Question:
    """The arguments that we give to `driver -###`.

    They are the driver's own options, with a marker for each run of words that it would only pass to the linker.
    """

    def __init__(self, words: list[str]) -> None:
        self.words: list[str] = []
        self.runs: dict[str, list[str]] = {}  # the words that each marker stands for
        self._open_run: list[str] | None = None
        pending = iter(words)
        may_be_a_value = False
        for word in pending:
            value = [next(pending, "")] if takes_value(word) else []
            is_driver_option = False
            if word in ("-Xlinker", "--for-linker"):
                self._pass_on(value)
            elif word.startswith("-Wl,"):
                self._pass_on(word.split(",")[1:])
            elif may_be_a_value and not word.startswith("-") and not word.endswith(_SOURCES):
                self._keep_in_place(word)
            elif word.startswith("-l") or not word.startswith("-"):
                self._pass_on([word, *value])
            elif word != "-x":
                self.words += [word, *value]
                is_driver_option = True
            may_be_a_value = is_driver_option and not value

    def _pass_on(self, words: list[str]) -> None:
        """Add words to the current run. If there is none, start a run with a new marker."""
        if self._open_run is None:
            marker = f"{_MARKER}-{len(self.runs)}"
            self._open_run = self.runs[marker] = []
            self.words += ["-Xlinker", marker]
        self._open_run += words

    def _keep_in_place(self, word: str) -> None:
        """Keep a word that may be an option's value, and start a new run after it."""
        self.words.append(word)
        self._open_run = None
        self._pass_on([])

    def without_markers(self, words: list[str]) -> list[str]:
        """Return the words with each marker replaced by its run, whose response files are expanded."""
        files = ResponseFiles()
        runs = {marker: all_words(files.expand(run, GNU)) for marker, run in self.runs.items()}
        return joined([runs.get(word, [word]) for word in words])


def read(driver: str, words: list[str], children: Children) -> LinkCommand:
    """Ask the driver which linker command it would run for these arguments, and parse that command."""
    question = _Question(words)
    if not question.runs or any(word in _NO_LINK or word.startswith("-print-") for word in question.words):
        return LinkCommand(words, [], [], only_asks=True)
    answer = children.ask([driver, "-###", *question.words]).stderr
    if _REFUSAL_OF_ZIG in answer:
        return _as_written(question)._replace(is_by_zig=True)
    printed = _link_command(answer)
    if not printed:  # the driver does not tell, or the user made a mistake that the driver will report itself
        return _as_written(question)

    linker, *linker_words = printed
    is_link_exe = any(word.startswith("-out:") for word in printed)
    parse = linkexe.read if is_link_exe else ld.read
    command = parse(linker, question.without_markers(linker_words))
    is_output_implied = command.output == command.default_output and not _as_written(question).output
    return command._replace(driver_words=tuple(question.words), is_output_implied=is_output_implied)


def _as_written(question: _Question) -> LinkCommand:
    """Read only what the user wrote, without the files and options that the driver adds."""
    return ld.read("", question.without_markers(_as_for_ld(question.words)))


def _as_for_ld(words: list[str]) -> list[str]:
    """Return a driver's arguments without the options that ld would read as something else."""
    kept = []
    pending = iter(words)
    for word in pending:
        if word in ("-o", "--output", "-L", "-T", "--sysroot"):
            kept += [word, next(pending, "")]
        elif takes_value(word) and word != "-Xlinker":
            next(pending, "")
        elif not word.startswith(("-m", "-X")):
            kept.append(word)
    return kept


def _link_command(printed: str) -> list[str]:
    """Return the words of the last command with a marker in the output of `-###`, or none.

    Commands are the lines that start with a space. A path with a newline continues on the next line.
    """
    marker_at = printed.rfind(_MARKER)
    if marker_at < 0:
        return []
    start = printed.rfind("\n ", 0, marker_at) + 1
    command = printed[start:].partition("\nCOLLECT_GCC_OPTIONS=")[0]
    words = split(os.fsencode(command), GNU)
    has_marker = any(word.startswith(_MARKER) for word in words[1:])
    return words if has_marker else []


def surround(command: LinkCommand, additions: Additions) -> tuple[list[str], list[str]]:
    """Return the words that go before and after the user's arguments, spelled as a driver takes them."""
    if command.syntax == line.LINK:
        before, after = linkexe.surround(command, additions)
    else:
        before, after = ld.surround(command, additions)
    # The driver itself is told of the other output, or a failure would make it delete the real output.
    output = ["-o", additions.output] if additions.output else []
    return for_linker(before), output + for_linker(after)


DIALECT = Dialect(line.CC, GNU, takes_value, read, surround)
