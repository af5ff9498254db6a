"""The runtime libraries that registration calls, where the line does not supply them."""

from __future__ import annotations

import os

from pylinkwrap.device_link.host_platform import host_platform
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import machine_of
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import open_elf
from pylinkwrap.host.inputs.loader import Loader
from pylinkwrap.host.linkers.base import Library
from pylinkwrap.linking.host.rpath import rpaths_for
from pylinkwrap.model.link import Link
from pylinkwrap.producers.base import OwnRuntime
from pylinkwrap.runtimes.table import RUNTIMES, is_named_without_folder, is_supplied, runtime_for


def runtimes_to_add(kinds: set[str], own_runtimes: tuple[OwnRuntime, ...], link: Link) -> tuple[list[str], list[str]]:
    """The options that add them, and for those that cannot be added, what to say if the link fails."""
    own = {runtime.runtime: runtime for runtime in own_runtimes}
    options, advice = [], []
    for kind in (kind for kind in sorted(kinds & RUNTIMES.keys()) if not is_supplied(kind, link.inputs)):
        machine = host_platform(link.inputs, link.options.host_triple).machine
        if link.command.is_static_program:
            function = RUNTIMES[kind].register_function
            advice.append(f"{link.inputs.output} is linked statically, so a static library has to supply {function}")
        elif library := _runtime_library(kind, machine, own, link):
            options += link.linker.add_library(library)
        else:
            advice.append(_missing_library_advice(kind, link))
    return options, advice


def _runtime_library(kind: str, machine: str, of_compilers: dict[str, OwnRuntime], link: Link) -> Library | None:
    runtime, container, own = runtime_for(kind), link.command.container, of_compilers.get(kind)
    names = own.libraries if own else runtime.libraries
    folders = [own.folder] if own else runtime.library_dirs(link.toolchain, link.options)
    folders = folders + link.inputs.search_dirs + _folders_behind(link.inputs)
    main = find_library(names[0], folders, container, machine) if names else ""
    if not main:
        return None
    folders.insert(0, os.path.dirname(main))  # the others have to be of the same installation
    paths = [main, *filter(None, (find_library(name, folders, container, machine) for name in names[1:]))]
    # One rpath serves all the runtimes of a folder, so what any of them needs from there has to come from there.
    neighbours = (each.libraries[0] for each in of_compilers.values() if own and each.folder == own.folder)
    beside = filter(None, (find_library(name, folders[:1], container, machine) for name in neighbours))
    return Library(
        paths,
        search_dir=os.path.dirname(os.path.abspath(main)) if is_named_without_folder(kind, link.inputs) else "",
        rpaths=() if container == COFF else rpaths_for([*paths, *beside], machine, link),
    )


def _folders_behind(inputs: Inputs) -> list[str]:
    """A program that only takes libraries in may know nothing of their runtime."""
    files = ((open_elf(path), path) for path in inputs.sharing_libraries)
    found = (each for file, path in files if file for each in Loader([]).libraries_of(file, path).values())
    return [os.path.dirname(path) for path in found if path]


def _missing_library_advice(kind: str, link: Link) -> str:
    runtime = runtime_for(kind)
    return (
        f"{RUNTIMES[kind].register_function} comes from the library {''.join(runtime.libraries[:1])}, which is neither"
        f" on the line nor in the toolchain {link.toolchain.name}; install it ({runtime.package}),"
        " or name its folder in a profile"
    )


def find_library(name: str, folders: list[str], container: str, machine: str) -> str:
    for folder in filter(os.path.isdir, folders):
        if container == COFF:
            files = [f"{name}.lib", f"lib{name}.dll.a", f"lib{name}.lib"]
        elif os.path.exists(os.path.join(folder, f"lib{name}.so")):
            files = [f"lib{name}.so"]
        else:  # wheels and runtime packages have only the versioned file
            files = sorted(file for file in os.listdir(folder) if file.startswith(f"lib{name}.so."))
        for path in filter(os.path.isfile, (os.path.join(folder, file) for file in files)):
            if container == COFF or machine_of(bytes(read_file(path)[:20])) == machine:
                return path
    return ""
