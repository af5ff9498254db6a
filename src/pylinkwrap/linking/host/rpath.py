"""Chooses the rpath for a runtime library that we add to the link.

We add none if the loader finds the runtime anyway, and none that would hide one of the user's libraries.
"""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import found_by_default, found_in, loader_name, needed_by, with_origin
from pylinkwrap.model.link import Link


def rpaths_for(libraries: list[str], machine: str, link: Link) -> tuple[str, ...]:
    """Return the folders to add to the output's rpath, in order, so that the loader finds these runtime libraries."""
    if link.options.no_runtime_rpath or not hasattr(os, "uname") or os.uname().machine != machine:
        return ()
    users_rpath = link.command.run_path(link.environment)
    searched = with_origin(users_rpath, link.inputs.output)
    names = {loader_name(path): path for path in libraries}
    not_found = [path for name, path in names.items() if not _is_same_file(_loaded_file(name, searched, machine), path)]
    if not not_found:
        return ()

    # The folders of the user's libraries that the runtime's folder would hide have to come before it.
    folder = os.path.dirname(os.path.abspath(not_found[0]))
    runtime_names = set(names)
    for path in libraries:
        runtime_names.update(needed_by(open_elf(path)))
    hidden = _hidden_by(folder, runtime_names, searched, machine, link.inputs)
    ahead = list(dict.fromkeys(os.path.dirname(os.path.abspath(path)) for path in hidden))

    # Those folders must not in turn hide one of the runtime's libraries.
    for name in runtime_names:
        runtime_file = found_in([folder], name, machine)
        users_file = found_in(ahead, name, machine)
        if runtime_file and users_file and not _is_same_file(runtime_file, users_file):
            link.diagnostics.warn(
                f"{link.inputs.output} gets no rpath to {folder}, which would replace {hidden[0]} with the file of"
                f" that name there. Let the loader find {loader_name(not_found[0])} in a folder of its own"
            )
            return ()

    # Any -rpath option makes GNU ld ignore LD_RUN_PATH, so that variable's folders have to be repeated.
    repeated = () if link.command.rpaths else users_rpath
    return (*repeated, *ahead, folder)


def _hidden_by(folder: str, exempt: set[str], searched: list[str], machine: str, inputs: Inputs) -> list[str]:
    """Return the user's libraries that an rpath to `folder` would replace by a different file of the same name.

    The `exempt` names do not count, because the runtime needs its own copies of those.
    """
    hidden = []
    for file in inputs.files:
        if file.file_type != identify.SHARED:
            continue
        name = loader_name(file.path)
        if name in exempt or found_in(searched, name, machine):
            continue
        rival = found_in([folder], name, machine)
        if rival and not _is_same_file(rival, file.path):
            installed = found_by_default(name, machine)
            hidden.append(installed if installed and _is_same_file(installed, file.path) else file.path)
    return hidden


def _loaded_file(name: str, searched: list[str], machine: str) -> str | None:
    """Return the file that the loader would find for a name, or None if it would find none."""
    return found_in(searched, name, machine) or found_by_default(name, machine)


def _is_same_file(one: str | None, other: str) -> bool:
    return one is not None and os.path.samefile(one, other)
