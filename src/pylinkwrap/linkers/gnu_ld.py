"""GNU ld."""

from __future__ import annotations

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.line import Additions, HostLine
from pylinkwrap.formats import script
from pylinkwrap.linkers.base import Trial
from pylinkwrap.linkers.elf_linker import ElfLinker
from pylinkwrap.linkers.trace import STOP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.linkers.base import Ask


class GnuLd(ElfLinker):
    name = "ld.bfd"

    def builtin_dirs(self, line: HostLine, ask: Ask) -> list[str]:
        """They are in its default script."""
        emulation = [f"-m{word.value}" for word in ld.split_words(line.words) if word.name == "m"]
        commands = script.read_script(ask([*emulation, "--verbose"]).partition("=====")[2])
        return [command.name for command in commands if command.action == script.SEARCH_DIR]

    def early_stop(self, trial: Trial) -> Additions:
        if trial.inputs.has_lto:  # after LTO it searches the archives again
            return Additions()
        return Additions(options=(trial.workspace.scratch(STOP),))  # a missing file


LINKER = GnuLd()
