"""Finds the runtime libraries that the registration calls, where the command line does not name them."""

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


def runtimes_to_add(
    runtimes: set[str], own_runtimes: tuple[OwnRuntime, ...], link: Link
) -> tuple[list[str], list[str]]:
    """Return the linker options that add the libraries of these runtimes, and notes to print if the link fails.

    There is a note for each runtime that we cannot add. `own_runtimes` are a compiler's own builds, such as Intel's.
    """
    vendor_builds = {build.runtime: build for build in own_runtimes}
    options = []
    advice = []
    for runtime in sorted(runtimes & RUNTIMES.keys()):
        if is_supplied(runtime, link.inputs):
            continue
        machine = host_platform(link.inputs, link.options.host_triple).machine
        if link.command.is_static_program:
            function = RUNTIMES[runtime].register_function
            advice.append(f"{link.inputs.output} is linked statically, so a static library has to supply {function}")
        elif library := _runtime_library(runtime, machine, vendor_builds, link):
            options += link.linker.add_library(library)
        else:
            advice.append(_missing_library_advice(runtime, link))
    return options, advice


def _runtime_library(runtime: str, machine: str, vendor_builds: dict[str, OwnRuntime], link: Link) -> Library | None:
    """Return the files of a runtime with the rpath that they need, or None if it is not installed."""
    container = link.command.container
    vendor_build = vendor_builds.get(runtime)
    if vendor_build:
        names = vendor_build.libraries
        folders = [vendor_build.folder]
    else:
        names = runtime_for(runtime).libraries
        folders = runtime_for(runtime).library_dirs(link.toolchain, link.options)
    folders = folders + link.inputs.search_dirs + _folders_of_indirect_libraries(link.inputs)

    main = find_library(names[0], folders, container, machine) if names else None
    if not main:
        return None

    folders.insert(0, os.path.dirname(main))  # the other libraries have to be of the same installation
    paths = [main]
    for name in names[1:]:
        if path := find_library(name, folders, container, machine):
            paths.append(path)

    # One rpath serves all the runtimes of a folder, so what any of them needs from there has to come from there.
    neighbours = []
    for other in vendor_builds.values():
        if vendor_build and other.folder == vendor_build.folder:
            neighbours.append(find_library(other.libraries[0], folders[:1], container, machine))
    return Library(
        paths,
        search_dir=os.path.dirname(os.path.abspath(main)) if is_named_without_folder(runtime, link.inputs) else "",
        rpaths=() if container == COFF else rpaths_for([*paths, *filter(None, neighbours)], machine, link),
    )


def _folders_of_indirect_libraries(inputs: Inputs) -> list[str]:
    """Return the folders of the libraries that the libraries with shared device code need.

    A program that only imports device code may not name the runtime, but those libraries show where it is.
    """
    folders = []
    for path in inputs.sharing_libraries:
        if library := open_elf(path):
            needed = Loader([]).libraries_of(library, path).values()
            folders += [os.path.dirname(needed_path) for needed_path in needed if needed_path]
    return folders


def _missing_library_advice(name: str, link: Link) -> str:
    """Return the note that says how to install a runtime whose library was not found."""
    runtime = runtime_for(name)
    return (
        f"{RUNTIMES[name].register_function} comes from the library {''.join(runtime.libraries[:1])}, which is neither"
        f" on the command line nor in the toolchain {link.toolchain.name}; install it ({runtime.package}),"
        " or name its folder in a profile"
    )


def find_library(name: str, folders: list[str], container: str, machine: str) -> str | None:
    """Return the first shared or import library of this name that is for the machine, or None if there is none."""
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
    return None
