"""This module describes GNU ld."""

from __future__ import annotations

from pylinkwrap.formats import script
from pylinkwrap.formats.binary import encode
from pylinkwrap.host.arguments.line import Additions, LinkCommand
from pylinkwrap.host.linkers.base import STOP, Trial
from pylinkwrap.host.linkers.elf_linker import ElfLinker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.host.linkers.base import Ask


class GnuLd(ElfLinker):
    """The linker of GNU binutils, also called ld.bfd."""

    name = "ld.bfd"
    places_large_sections = False
    shows_unextracted_members_to_lto = True

    def builtin_dirs(self, line: LinkCommand, ask: Ask) -> list[str]:
        """Return the SEARCH_DIR folders of the default script, which `--verbose` prints."""
        emulation = [f"-m{line.emulation}"] if line.emulation else []
        commands = script.read_script(encode(ask([*emulation, "--verbose"]).partition("=====")[2]))
        return [command.name for command in commands if command.action == script.SEARCH_DIR]

    def early_stop(self, trial: Trial) -> Additions:
        """Name a missing file last, so that the linker fails once it has read the real inputs."""
        return Additions(options=(trial.workspace.scratch(STOP),))


LINKER = GnuLd()
