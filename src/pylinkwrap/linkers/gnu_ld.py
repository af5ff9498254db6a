"""GNU ld."""

from __future__ import annotations

from itertools import islice

from pylinkwrap.cmdline import ld
from pylinkwrap.cmdline.line import Additions, HostLine
from pylinkwrap.formats import script
from pylinkwrap.formats.binary import decode, encode
from pylinkwrap.inputs.index import contents_of, open_elf
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.linkers.base import TRIAL_OUTPUT, Loaded, Trial
from pylinkwrap.linkers.elf_linker import ElfLinker
from pylinkwrap.linkers.trace import STOP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.linkers.base import Ask


class GnuLd(ElfLinker):
    name = "ld.bfd"
    places_large_sections = False

    def builtin_dirs(self, line: HostLine, ask: Ask) -> list[str]:
        """They are in its default script."""
        emulation = [f"-m{word.value}" for word in ld.split_words(line.words) if word.name == "m"]
        commands = script.read_script(encode(ask([*emulation, "--verbose"]).partition("=====")[2]))
        return [command.name for command in commands if command.action == script.SEARCH_DIR]

    def taken_members(self, trial: Trial) -> Loaded:
        """LLVM's plugin compiles parts of any member that ld merely looks at.

        ld looks at the first member of each -l archive, and at those that may define a common symbol.
        """
        loaded = super().taken_members(trial)
        taken, objects = set(loaded.places), trial.inputs.objects
        suspects = _left_bitcode(loaded, trial)
        if not suspects or not trial.runs_lto:
            return loaded
        names = _entry_names(trial.workspace.scratch(TRIAL_OUTPUT))
        names -= {entry.name for host in objects if host.place in taken or not host.lazy for entry in host.entries}
        stowaways = (host.place for host in suspects if any(entry.name in names for entry in host.entries))
        return loaded._replace(stowaways=tuple(stowaways))

    def early_stop(self, trial: Trial) -> Additions:
        return Additions(options=(trial.workspace.scratch(STOP),))  # a missing file

    def needs_lto_to_tell(self, loaded: Loaded, trial: Trial) -> bool:
        searched = (file for file in trial.inputs.files if file.searched)
        looked_at = {place for file in searched for place, _ in islice(contents_of(file), 1)}
        has_stowaway = any(host.entries and host.place in looked_at for host in _left_bitcode(loaded, trial))
        return has_stowaway or super().needs_lto_to_tell(loaded, trial)


def _left_bitcode(loaded: Loaded, trial: Trial) -> list[HostObject]:
    taken = set(loaded.places)
    return [host for host in trial.inputs.objects if host.lazy and host.is_bitcode and host.place not in taken]


def _entry_names(path: str) -> set[str]:
    """Among other strings. Before LLVM 20 they have no section of their own."""
    output = open_elf(path)
    sections = (output.sections_named(".llvm.rodata.offloading") or output.sections_named(".rodata")) if output else []
    return {name for section in sections for name in decode(section).split("\0")}


LINKER = GnuLd()
