"""Suggests one of our options after the real linker has rejected a word that resembles it.

Only the linker knows all of its own options. So we cannot call a word a mistake before the link has failed.
"""

from __future__ import annotations

from pylinkwrap.host.arguments.line import CC
from pylinkwrap.host.arguments.options import similar_option
from pylinkwrap.host.arguments.response_files import all_words
from pylinkwrap.host.real import RealLinker

_REJECTIONS = ("unrecognized", "unknown", "unsupported")


def suggest_options(linker: RealLinker) -> list[str]:
    """Return a "did you mean" for each word that is close to an option of ours, and that the linker does not know."""
    suggestions = []
    for word, program in _options_with_their_readers(linker):
        name, equals, _ = word.partition("=")
        similar = similar_option(name)
        if similar is None:
            continue
        # The value is replaced, so that a real option cannot write one of the user's files.
        question = name + equals + (linker.runner.workspace.scratch("probe") if equals else "")
        if _is_rejected(question, program or linker.program, linker):
            suggestions.append(f"{name} is not an option of the linker or of pylinkwrap. Did you mean {similar}?")
    return list(dict.fromkeys(suggestions))


def _options_with_their_readers(linker: RealLinker) -> list[tuple[str, str | None]]:
    """Return each option on the command line, with the compiler driver that reads it, or None if the linker does."""
    driver = linker.invocation.linker if linker.invocation.dialect.name == CC else None
    options: list[tuple[str, str | None]] = []
    previous = None
    for word in all_words(linker.invocation.arguments):
        if word.startswith("-Wl,"):
            options += [(part, None) for part in word.split(",")[1:]]
        else:
            options.append((word, None if previous == "-Xlinker" else driver))
        previous = word
    return [(word, program) for word, program in dict.fromkeys(options) if _may_be_a_long_option(word)]


def _may_be_a_long_option(word: str) -> bool:
    return word.startswith("-") and not word.startswith(("-l", "-L"))


def _is_rejected(option: str, program: str, linker: RealLinker) -> bool:
    """Run a linker or a driver with just this option, and tell whether it complains about the option."""
    name = option.partition("=")[0]
    for line in linker.runner.children.ask([program, option]).printed.splitlines():
        if name in line and any(rejection in line for rejection in _REJECTIONS):
            return True
    return False
