"""Putting other files in the place of some that a line names."""

from __future__ import annotations

from pylinkwrap.cmdline.invocation import Invocation
from pylinkwrap.cmdline.line import for_linker
from pylinkwrap.cmdline.response_files import Argument, all_words
from pylinkwrap.system.process import Children

_BEFORE_A_PATH = ("-T", "-R", "-c")


def with_paths_replaced(invocation: Invocation, copies: dict[str, str], children: Children) -> Invocation:
    arguments = [_respelled_argument(argument, copies) for argument in invocation.arguments]
    options = invocation.options._replace(
        device_inputs=tuple(_respelled(value, copies) for value in invocation.options.device_inputs),
        device_linker=tuple(_respelled(value, copies) for value in invocation.options.device_linker),
    )
    line = invocation.line
    if arguments != invocation.arguments:
        line = invocation.dialect.read(invocation.linker, all_words(arguments), children)
    line = line._replace(container=invocation.line.container)
    return invocation._replace(arguments=arguments, options=options, line=line)


def _respelled_argument(argument: Argument, copies: dict[str, str]) -> Argument:
    words = []
    for word in argument.words:
        parts = word.split(",")[1:] if word.startswith("-Wl,") else []
        changed = [_respelled(part, copies) for part in parts]
        if changed != parts:  # the copy's path may have a comma
            words += for_linker(changed)
        else:
            words.append(_respelled(word, copies))
    return argument if words == argument.words else Argument(argument.given, words, False)


def _respelled(word: str, copies: dict[str, str]) -> str:
    for pipe, copy in copies.items():
        before = word.removesuffix(pipe)
        if before != word and (not before or before.endswith("=") or before in _BEFORE_A_PATH):
            return before + copy
    return word
