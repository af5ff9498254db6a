"""GNU gold."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import HostLine
from pylinkwrap.inputs.archives import Place
from pylinkwrap.linkers.base import Trial
from pylinkwrap.linkers.elf_linker import ElfLinker
from pylinkwrap.linkers.members import defined_symbols

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.linkers.base import Ask

_NO_SUCH_LIBRARY = "pylinkwrap-no-such-library"


class Gold(ElfLinker):
    name = "ld.gold"

    def builtin_dirs(self, line: HostLine, ask: Ask) -> list[str]:
        """They are in its code, and show when it fails to find a library."""
        attempts = ask(["--verbose", "-l" + _NO_SUCH_LIBRARY, "-o", os.devnull]).split("Attempt to open ")
        ending = f"/lib{_NO_SUCH_LIBRARY}.a failed"
        return ["=" + text.partition(ending)[0][1:] for text in attempts if ending in text and text.startswith("//")]

    def marks(self, trial: Trial) -> dict[Place, list[str]]:
        """It does not trace the members that a plugin claims."""
        of_all = {place: defined_symbols(place) for place in trial.wanted} if trial.inputs.has_lto else {}
        return of_all | super().marks(trial)


LINKER = Gold()
