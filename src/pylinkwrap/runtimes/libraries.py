"""The runtime libraries that registration calls, where the line does not supply them."""

from __future__ import annotations

import os

from pylinkwrap.context import Context
from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import read_file
from pylinkwrap.formats.elf import machine_of
from pylinkwrap.formats.object_file import COFF
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.linkers.base import Library
from pylinkwrap.runtimes.rpath import rpaths_for
from pylinkwrap.runtimes.table import RUNTIMES, runtime_for


def is_supplied(kind: str, inputs: Inputs) -> bool:
    """A file's name only says where to look first."""
    wanted, names = {RUNTIMES[kind].register_function}, runtime_for(kind).libraries[:1]
    likely = [file for file in inputs.files if any(name in os.path.basename(file.path) for name in names)]
    likely += [file for file in inputs.files if file.kind == identify.SHARED]
    return bool(inputs.symbols.defined(wanted, likely) or inputs.symbols.defined(wanted))


def runtime_library(kind: str, machine: str, inputs: Inputs, context: Context) -> Library | None:
    runtime, container = runtime_for(kind), inputs.line.container
    folders = runtime.library_dirs(context.toolchain, context.options) + inputs.search_dirs
    main = find_library(runtime.libraries[0], folders, container, machine) if runtime.libraries else ""
    if not main:
        return None
    folders.insert(0, os.path.dirname(main))  # the others have to be of the same installation
    paths = [main, *filter(None, (find_library(name, folders, container, machine) for name in runtime.libraries[1:]))]
    return Library(
        paths,
        search_dir=os.path.dirname(os.path.abspath(main)) if _is_named_without_folder(kind, inputs) else "",
        rpaths=() if container == COFF else rpaths_for(paths, machine, inputs, context),
    )


def missing_library_advice(kind: str, context: Context) -> str:
    runtime = runtime_for(kind)
    return (
        f"{RUNTIMES[kind].register_function} comes from the library {''.join(runtime.libraries[:1])}, which is neither"
        f" on the line nor in the toolchain {context.toolchain.name}; install it ({runtime.package}),"
        " or name its folder in a profile"
    )


def folders_the_line_lacks(inputs: Inputs, context: Context) -> list[str]:
    """Those of runtimes that the line names without saying where they are."""
    kinds = [kind for kind in RUNTIMES if inputs.missing and _is_named_without_folder(kind, inputs)]
    return [folder for kind in kinds for folder in runtime_for(kind).library_dirs(context.toolchain, context.options)]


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


def _is_named_without_folder(kind: str, inputs: Inputs) -> bool:
    return any(f"-l{name}" in inputs.missing for name in runtime_for(kind).libraries)
