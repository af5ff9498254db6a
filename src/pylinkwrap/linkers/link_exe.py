"""Microsoft's link.exe."""

from __future__ import annotations

from pylinkwrap.cmdline.line import HostLine
from pylinkwrap.linkers.coff_linker import CoffLinker


class LinkExe(CoffLinker):
    def verbose_options(self, line: HostLine) -> tuple[str, ...]:
        return ("/verbose",)


LINKER = LinkExe()
