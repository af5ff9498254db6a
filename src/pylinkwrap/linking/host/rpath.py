"""The rpath for a runtime that we add: none if the loader finds it anyway, and none that hides a user's library."""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import found_by_default, found_in, loader_name, needed_by, with_origin
from pylinkwrap.model.link import Link


def rpaths_for(libraries: list[str], machine: str, link: Link) -> tuple[str, ...]:
    if link.options.no_runtime_rpath or not hasattr(os, "uname") or os.uname().machine != machine:
        return ()
    of_the_user = link.command.run_path(link.environment)
    searched = with_origin(of_the_user, link.inputs.output)
    names = {loader_name(path): path for path in libraries}
    lost = [path for name, path in names.items() if not _is_same(_found(name, searched, machine), path)]
    if not lost:
        return ()
    folder = os.path.dirname(os.path.abspath(lost[0]))
    of_the_runtime = {*names, *(name for path in libraries for name in needed_by(open_elf(path)))}
    hidden = _hidden_by(folder, of_the_runtime, searched, machine, link.inputs)
    ahead = list(dict.fromkeys(os.path.dirname(os.path.abspath(path)) for path in hidden))
    for name in of_the_runtime:
        ours, rival = found_in([folder], name, machine), found_in(ahead, name, machine)
        if ours and rival and not _is_same(ours, rival):
            link.diagnostics.warn(
                f"{link.inputs.output} gets no rpath to {folder}, which would replace {hidden[0]} with the file of"
                f" that name there. Let the loader find {loader_name(lost[0])} in a folder of its own"
            )
            return ()
    # An option makes GNU ld ignore LD_RUN_PATH, so its folders have to be repeated.
    return (*(() if link.command.rpaths else of_the_user), *ahead, folder)


def _hidden_by(folder: str, exempt: set[str], searched: list[str], machine: str, inputs: Inputs) -> list[str]:
    """The user's libraries that have a namesake there. The runtime needs its own copies of the `exempt`."""
    hidden = []
    for path in (file.path for file in inputs.files if file.file_type == identify.SHARED):
        name = loader_name(path)
        namesake = "" if name in exempt or found_in(searched, name, machine) else found_in([folder], name, machine)
        if namesake and not _is_same(namesake, path):
            installed = found_by_default(name, machine)
            hidden.append(installed if _is_same(installed, path) else path)
    return hidden


def _found(name: str, searched: list[str], machine: str) -> str:
    return found_in(searched, name, machine) or found_by_default(name, machine)


def _is_same(one: str, other: str) -> bool:
    return bool(one and other) and os.path.samefile(one, other)
