"""Changing a line: other files in the place of some that it names, or more options."""

from __future__ import annotations

from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.line import CC, for_linker
from pylinkwrap.host.arguments.response_files import Argument, all_words, as_given
from pylinkwrap.system.process import Children

_TAKES_A_NAME = ("-exclude-libs", "-soname")  # which may look like the path of an input
_BEFORE_A_PATH = ("-T", "-R", "-c")


def with_paths_replaced(invocation: Invocation, copies: dict[str, str], children: Children) -> Invocation:
    preceded = zip(["", *(argument.given for argument in invocation.arguments)], invocation.arguments, strict=False)
    arguments = [_respelled_argument(argument, before, copies) for before, argument in preceded]
    options = invocation.options._replace(
        device_inputs=tuple(_respelled(value, copies) for value in invocation.options.device_inputs),
        device_linker=tuple(_respelled(value, copies) for value in invocation.options.device_linker),
    )
    return _with_arguments(invocation._replace(options=options), arguments, children)


def with_options_first(invocation: Invocation, options: list[str], children: Children) -> Invocation:
    """`options` are the linker's own, in GNU ld's style."""
    words = options
    if invocation.dialect.name == CC:  # a driver puts its own -L before any that is addressed to the linker
        words = [word for option in options for word in ([option] if option.startswith("-L") else for_linker([option]))]
    at = 2 if as_given(invocation.arguments[:1]) == ["-flavor"] else 0
    added = [Argument(word, [word]) for word in words]
    return _with_arguments(invocation, [*invocation.arguments[:at], *added, *invocation.arguments[at:]], children)


def _with_arguments(invocation: Invocation, arguments: list[Argument], children: Children) -> Invocation:
    if arguments == invocation.arguments:
        return invocation
    line = invocation.dialect.read(invocation.linker, all_words(arguments), children)
    return invocation._replace(arguments=arguments, line=line._replace(container=invocation.line.container))


def _respelled_argument(argument: Argument, before: str, copies: dict[str, str]) -> Argument:
    words = []
    for previous, word in zip([before, *argument.words], argument.words, strict=False):
        parts = word.split(",")[1:] if word.startswith("-Wl,") else []
        changed = [_respelled(part, copies, last) for last, part in zip(["", *parts], parts, strict=False)]
        if changed != parts:  # the copy's path may have a comma
            words += for_linker(changed)
        else:
            words.append(_respelled(word, copies, previous))
    return argument if words == argument.words else Argument(argument.given, words, False)


def _respelled(word: str, copies: dict[str, str], previous: str = "") -> str:
    if previous.endswith(_TAKES_A_NAME) or word.partition("=")[0].endswith(_TAKES_A_NAME):
        return word
    for pipe, copy in copies.items():
        before = word.removesuffix(pipe)
        if before != word and (not before or before.endswith("=") or before in _BEFORE_A_PATH):
            return before + copy
    return word
