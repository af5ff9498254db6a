"""This module puts our edited copy of an input in the place of the user's file, wherever the link names that file.

A file can be named by its path, on the command line or in a response file; through `-l`; or in a linker script.
`Workspace.origins` leads from each copy back to the user's file, so that messages and map files can name that.
"""

from __future__ import annotations

import os

from pylinkwrap.formats import script
from pylinkwrap.formats.binary import ByteRange, read_file, write_ranges
from pylinkwrap.host.arguments.line import LIBRARY
from pylinkwrap.host.arguments.respelling import with_options_first, with_paths_replaced
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.search import Mention
from pylinkwrap.host.real import RealLinker
from pylinkwrap.system.workspace import Workspace


def substitute(linker: RealLinker, inputs: Inputs, copies: dict[str, str]) -> RealLinker:
    """Return the linker with arguments that lead it to the copies. `copies` maps the paths of inputs to theirs."""
    workspace = linker.runner.workspace
    copy_of = {os.path.realpath(path): copy for path, copy in copies.items()}
    _copy_scripts(inputs.mentions, copy_of, workspace)

    paths = {}
    search_options = []
    for mention in inputs.mentions:
        copy = copy_of.get(os.path.realpath(mention.path))
        if copy is None:
            continue
        if mention.how == LIBRARY:
            search_options.append(f"-L{_folder_for_search(mention, copy, workspace)}")
        elif not mention.script:
            paths[mention.name] = copy

    children = linker.runner.children
    invocation = with_paths_replaced(linker.invocation, paths, children)
    invocation = with_options_first(invocation, list(dict.fromkeys(search_options)), children)
    return RealLinker(invocation, linker.runner)


def _copy_scripts(mentions: list[Mention], copy_of: dict[str, str], workspace: Workspace) -> None:
    """Copy each linker script that names a replaced file or another such script, and add it to `copy_of`."""
    by_script: dict[str, list[Mention]] = {}
    for mention in mentions:
        if mention.script and mention.how != LIBRARY:
            by_script.setdefault(mention.script, []).append(mention)

    changed = []
    while stale := [path for path in by_script if _needs_copy(path, by_script[path], copy_of)]:
        for path in stale:
            copy_of[os.path.realpath(path)] = workspace.path_for_copy(path)
        changed += stale

    for path in changed:
        # The copy is in another folder, so the names of the other files become absolute too.
        files = {mention.name: os.path.abspath(mention.path) for mention in by_script[path]}
        names = {name: copy_of.get(os.path.realpath(file), file) for name, file in files.items()}
        text = script.with_names_replaced(bytes(read_file(path)), names)
        write_ranges(copy_of[os.path.realpath(path)], [ByteRange.of_bytes(text)])


def _needs_copy(path: str, mentions: list[Mention], copy_of: dict[str, str]) -> bool:
    """Tell whether a file has no copy yet, and mentions a file that has one."""
    if os.path.realpath(path) in copy_of:
        return False
    return any(os.path.realpath(mention.path) in copy_of for mention in mentions)


def _folder_for_search(mention: Mention, copy: str, workspace: Workspace) -> str:
    """Return a folder in which the search for this `-l` finds the copy, and nothing else."""
    name = mention.name[1:].lstrip("/") if mention.name.startswith(":") else os.path.basename(mention.path)
    if name == os.path.basename(copy):
        return os.path.dirname(copy)

    depth = os.path.normpath(name).split(os.sep).count(os.pardir)  # so that `..` does not lead out of our folder
    below = os.path.join("", *["up"] * depth, name)
    alias = workspace.path_for_copy(copy, below)
    os.link(copy, alias)
    return alias.removesuffix(os.sep + name)
