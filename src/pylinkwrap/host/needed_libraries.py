"""Keeping libraries among those that the output loads, although its host code may use nothing of them."""

from __future__ import annotations

import os

from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.inputs.index import open_elf, symbols_of
from pylinkwrap.inputs.search import InputFile
from pylinkwrap.linkers.base import Linker


def keeping_options(libraries: list[InputFile], inputs: Inputs, linker: Linker) -> list[str]:
    options, uses = [], []
    for file in libraries:
        folder, name = os.path.split(file.path)
        options += [f"-L{folder}", f"-l:{name}"] if file.searched else [file.path]
        if linker.goes_by_first_mention:  # so it has to see a use
            uses += [f"--undefined={symbol}" for symbol in _own_symbol(file, inputs)]
    return ["--push-state", "-Bdynamic", "--no-as-needed", *options, "--pop-state", *uses] if options else []


def _own_symbol(library: InputFile, inputs: Inputs) -> list[str]:
    """One that no other input defines, if it has any."""
    others = [file for file in inputs.files if file is not library]
    exported = (symbol.name for symbol in symbols_of(open_elf(library.path)) if symbol.defined and not symbol.weak)
    return next(([name] for name in exported if not inputs.symbols.defined({name}, others)), [])
