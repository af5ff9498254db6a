"""This module describes GNU ld for Windows, which searches and traces as it does for ELF."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.linkers import coff_linker
from pylinkwrap.host.linkers.gnu_ld import GnuLd


class MingwLd(GnuLd):
    """GNU ld for Windows, which keeps entries as the other COFF linkers do."""

    def keep_entries(self, command: LinkCommand, objects: list[HostObject]) -> list[str]:
        options = coff_linker.LINKER.keep_entries(command, objects)
        if command.collects_garbage:  # --gc-sections drops an entry unless the command line names its symbol
            weak_names = tuple(".weak." + prefix for prefix in coff_linker.ENTRY_SYMBOLS)
            compiled = [host_object for host_object in objects if not host_object.is_bitcode]
            options += [f"--undefined={symbol}" for symbol in coff_linker.symbols_starting(weak_names, compiled)]
        return options


LINKER = MingwLd()
