"""This module describes lld for Windows: lld-link, and ld.lld with MinGW's options."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import LINK, LinkCommand
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.search import SearchRules
from pylinkwrap.host.linkers.coff_linker import CoffLinker


class LldCoff(CoffLinker):
    """LLVM's linker for COFF, with the options of either link.exe or MinGW."""

    search_rules = SearchRules(passes_over_other_machines=False, knows_prefixed_lib_files=False)
    wraps_defined_symbols = True
    links_incrementally = False

    def keep_entries(self, command: LinkCommand, objects: list[HostObject]) -> list[str]:
        options = super().keep_entries(command, objects)
        names = []
        for host_object in objects:
            names += [entry.name for entry in host_object.entries]
        if command.syntax == LINK and len(set(names)) < len(names):
            options.append("/lld-allow-duplicate-weak")  # a template's kernel has an entry in each object that uses it
        return options

    def require_option(self, command: LinkCommand) -> str:
        return "/include:" if command.syntax == LINK else "--require-defined="


LINKER = LldCoff()
