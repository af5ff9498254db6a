"""This module describes Microsoft's link.exe."""

from __future__ import annotations

from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.host.linkers.coff_linker import CoffLinker


class LinkExe(CoffLinker):
    """Microsoft's linker."""

    def verbose_options(self, line: LinkCommand) -> tuple[str, ...]:
        return ("/verbose",)


LINKER = LinkExe()
