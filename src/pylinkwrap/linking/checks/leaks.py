"""Finds *leaks*: device-only symbols that host code refers to, because device code was compiled for the host too."""

from __future__ import annotations

from pylinkwrap.formats.elf import ElfFile
from pylinkwrap.host.inputs.index import SymbolFinder
from pylinkwrap.linking.checks.leak_families import Families, Leak


def leaks_in_output(output: ElfFile, libraries: SymbolFinder, families: Families) -> list[Leak]:
    """Return the leaks that the loader will have to resolve, and that no linked library defines."""
    imports = {index: name for index, name in output.strong_imports().items() if name.startswith(families.beginnings)}
    if not imports:
        return []
    # lld keeps the symbols of collected code, but not its relocations.
    needed = {symbol for _, _, symbol, _ in output.dynamic_relocations()}
    return _undefined([name for index, name in imports.items() if index in needed], libraries, families)


def leaks_in_inputs(inputs: SymbolFinder, families: Families) -> list[Leak]:
    """Return the leaks that may have made a link fail. Some may be in members that were never extracted."""
    strong_references = []
    for _, _, undefined in inputs.references(families.beginnings):
        strong_references += [symbol.name for symbol in undefined if not symbol.weak]
    return _undefined(strong_references, inputs, families)


def leak_messages(leaks: list[Leak], output: str, inputs: SymbolFinder, in_output: set[str]) -> list[str]:
    """Return a message for each leak, naming its users."""
    if not leaks:
        return []
    from pylinkwrap.linking.checks.leak_report import describe_leaks  # imports lief

    return describe_leaks(leaks, output, inputs, in_output)


def _undefined(names: list[str], files: SymbolFinder, families: Families) -> list[Leak]:
    """Return those of the names that are device-only symbols, and that none of the files defines."""
    leaks = {}
    for name in sorted(names):
        if leak := families.find(name):
            leaks[name] = leak

    defined = files.defined(set(leaks))
    return [leak for leak in leaks.values() if leak.symbol not in defined]
