"""This module edits a command line: it replaces the paths of some inputs, or adds options."""

from __future__ import annotations

from pylinkwrap.formats.response import GNU
from pylinkwrap.host.arguments import cc, ld
from pylinkwrap.host.arguments.invocation import Invocation
from pylinkwrap.host.arguments.line import CC, LINK, for_linker
from pylinkwrap.host.arguments.response_files import Argument, ResponseFiles, all_words, as_given, joined
from pylinkwrap.system.process import Children

_WHOLE_ARCHIVE = "wholearchive:"  # link.exe's option that names an input


def with_paths_replaced(invocation: Invocation, paths: dict[str, str], children: Children) -> Invocation:
    """Return the invocation with other paths for these inputs. The output and other options keep their values."""
    words = all_words(invocation.arguments)
    is_link_exe = invocation.command.syntax == LINK

    def for_the_linker(linker_words: list[str]) -> list[list[str]]:
        return _in_link_exe_words(linker_words, paths) if is_link_exe else in_ld_words(linker_words, paths)

    if invocation.dialect.name == CC:
        changed = cc.rewritten(words, lambda option: _in_driver_option(option, paths), for_the_linker)
    else:
        changed = joined(for_the_linker(words))
    return invocation if changed == words else _with_arguments(invocation, [Argument("", changed, False)], children)


def in_ld_words(words: list[str], paths: dict[str, str]) -> list[list[str]]:
    """Return, for each argument of GNU ld, the words that take its place."""
    replacements = [[word] for word in words]
    for name, value, _, end in ld.split_words(words):
        if value in paths and (not name or name in ld.READS_FILE):
            replacements[end - 1] = [words[end - 1].removesuffix(value) + paths[value]]
        elif not name and value.startswith("@"):  # behind a compiler driver, the linker expands it
            inside = all_words(ResponseFiles().expand([value], GNU))
            if inside != [value]:
                changed = joined(in_ld_words(inside, paths))
                replacements[end - 1] = [value] if changed == inside else changed
    return replacements


def _in_link_exe_words(words: list[str], paths: dict[str, str]) -> list[list[str]]:
    """Return, for each argument of link.exe, the words that take its place."""
    replacements = []
    for word in words:
        option_length = len(_WHOLE_ARCHIVE) + 1 if word[1:].lower().startswith(_WHOLE_ARCHIVE) else 0
        path = word[option_length:]
        replacements.append([word[:option_length] + paths.get(path, path)])
    return replacements


def _in_driver_option(option: list[str], paths: dict[str, str]) -> list[str]:
    """Replace the path in one of a compiler driver's own arguments, which is given with its value if it has one."""
    if option[0] in paths:
        return [paths[option[0]]]
    script = "".join(option).removeprefix("-T")
    return ["-T", paths[script]] if option[0].startswith("-T") and script in paths else option


def with_options_first(invocation: Invocation, options: list[str], children: Children) -> Invocation:
    """Return the invocation with these options of GNU ld before the user's arguments."""
    if not options:
        return invocation
    words = []
    for option in options:
        # A driver puts its own -L before any that is addressed to the linker.
        words += for_linker([option]) if invocation.dialect.name == CC and not option.startswith("-L") else [option]
    given = as_given(invocation.arguments)
    if given[:1] == ["-flavor"]:  # it has to stay first
        given = all_words(invocation.arguments)
        return _with_arguments(invocation, [Argument("", [*given[:2], *words, *given[2:]], False)], children)
    return _with_arguments(invocation, [*(Argument(word, [word]) for word in words), *invocation.arguments], children)


def _with_arguments(invocation: Invocation, arguments: list[Argument], children: Children) -> Invocation:
    """Return the invocation with other arguments, and with the command parsed again from them."""
    command = invocation.dialect.read(invocation.linker, all_words(arguments), children)
    return invocation._replace(arguments=arguments, command=command._replace(container=invocation.command.container))
