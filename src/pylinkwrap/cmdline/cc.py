"""The cc dialect: a compiler driver as the linker.

Only the driver knows its start files, libraries and search paths, so we ask it with `-###` and read
its answer in the linker's own dialect. A marker stands in for the inputs, which keeps the question short.
"""

from __future__ import annotations

import os

from pylinkwrap.cmdline import ld, line, linkexe
from pylinkwrap.cmdline.line import Additions, Dialect, HostLine, for_linker
from pylinkwrap.cmdline.response_files import ResponseFiles, all_words
from pylinkwrap.formats.response import GNU, split
from pylinkwrap.system.process import Children

_MARKER = "--pylinkwrap-inputs"
_TAKES_VALUE = frozenset(
    """-A -B -D -F -G -I -L -MF -MQ -MT -T -U -Xassembler -Xclang -Xlinker -Xoffload-compiler -Xoffload-linker
    -Xopenmp-target -Xpreprocessor -arch -aux-info -dumpbase -dumpbase-ext -dumpdir -e -framework -idirafter
    -imacros -imultilib -include -iprefix -iquote -isysroot -isystem -iwithprefix -iwithprefixbefore -l -mllvm -o
    -resource-dir -rpath -specs -target -u -wrapper -x -z --config --entry --for-linker --gcc-toolchain --language
    --library-directory --output --param --specs --sysroot""".split()
)
_NO_LINK = ("-c", "-S", "-E", "-M", "-MM", "-fsyntax-only", "--version", "--help", "-###", "-dumpmachine")


def takes_value(word: str) -> bool:
    return word in _TAKES_VALUE


def _sort_words(words: list[str]) -> tuple[list[str], list[str]]:
    """The driver's own options, and the words that reach the linker in the order given."""
    own, passed = [], []
    pending = iter(words)
    for word in pending:
        value = [next(pending, "")] if word in _TAKES_VALUE else []
        if word in ("-Xlinker", "--for-linker"):
            passed += value
        elif word.startswith("-Wl,"):
            passed += word.split(",")[1:]
        elif word.startswith("-l") or not word.startswith("-"):
            passed += [word, *value]
        elif word != "-x":
            own += [word, *value]
    return own, passed


def read(driver: str, words: list[str], children: Children) -> HostLine:
    own, passed = _sort_words(words)
    if not passed or any(word in _NO_LINK or word.startswith("-print-") for word in own):
        return HostLine(words, [], [], only_asks=True)
    passed = all_words(ResponseFiles().expand(passed, GNU))
    answer = children.ask([driver, *own, "-###", "-Xlinker", _MARKER])
    command = _link_command(answer.stderr)
    if not command:  # a driver that does not tell, or a mistake that it will report itself
        return ld.read("", [word for word in own if not word.startswith("-m")] + passed)
    linker, at = command[0], command.index(_MARKER)
    linker_words = command[1:at] + passed + command[at + 1 :]
    is_link_exe = any(word.startswith("-out:") for word in command)
    return (linkexe.read if is_link_exe else ld.read)(linker, linker_words)


def _link_command(printed: str) -> list[str]:
    """Commands are the lines that start with a space. A path with a newline continues on the next line."""
    at = printed.rfind(_MARKER)
    command = printed[printed.rfind("\n ", 0, at) + 1 :].partition("\nCOLLECT_GCC_OPTIONS=")[0]
    words = split(os.fsencode(command), GNU) if at >= 0 else []
    return words if _MARKER in words[1:] else []


def surround(host: HostLine, additions: Additions) -> tuple[list[str], list[str]]:
    if host.syntax == line.LINK:
        before, after = linkexe.surround(host, additions)
    else:
        before, after = ld.surround(host, additions)
    # The driver is told too, or a failure would make it delete the real output.
    output = ["-o", additions.output] if additions.output else []
    return for_linker(before), output + for_linker(after)


DIALECT = Dialect(line.CC, GNU, takes_value, read, surround)
