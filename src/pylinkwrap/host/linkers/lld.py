"""This module describes ld.lld for ELF."""

from __future__ import annotations

from pylinkwrap.formats.binary import write_ranges
from pylinkwrap.formats.data_object import HIDDEN, DataSection
from pylinkwrap.formats.elf_writer import MACHINES, write_elf
from pylinkwrap.host.arguments.line import Additions, LinkCommand
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.search import SearchRules
from pylinkwrap.host.linkers.base import STOP, Room, Trial
from pylinkwrap.host.linkers.elf_linker import KEEP_BOUNDED_SECTIONS, ElfLinker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.host.linkers.base import Ask

_FIRST_WITH_WEAK_REAL = 19


class Lld(ElfLinker):
    """LLVM's linker for ELF."""

    name = "ld.lld"
    search_rules = SearchRules(passes_over_other_machines=False, reads_dependent_libraries=True)
    wraps_defined_symbols = True
    puts_unusual_sections_first = True

    def early_stop(self, trial: Trial) -> Additions:
        """Add one object twice, so that the trial ends with a duplicate definition."""
        machine = next((host_object.machine for host_object in trial.inputs.objects if host_object.machine), "")
        if machine not in MACHINES:
            return Additions()
        section = DataSection(".rodata")
        path = trial.workspace.scratch(STOP + ".o")
        section.label(STOP, HIDDEN)
        write_ranges(path, write_elf(machine, [section]))
        return Additions(objects=(path, path))

    def keeps_wrapped_references_weak(self, ask: Ask) -> bool:
        """Tell whether lld is new enough.

        Older versions give f the binding of the references that now go to __wrap_f.
        """
        major = ask(["--version"]).partition("LLD ")[2].partition(".")[0]
        return major.isdecimal() and int(major) >= _FIRST_WITH_WEAK_REAL

    def keep_entries(self, line: LinkCommand, objects: list[HostObject]) -> list[str]:
        """Make the references to a section's bounds keep that section, which in lld they do not by default."""
        return KEEP_BOUNDED_SECTIONS

    def make_room(self, sections: dict[str, int]) -> Room:
        """Return a script that puts the large sections after .bss.

        lld would put them between the code and its constants. A script that only inserts keeps the usual layout.
        """
        described = "".join(f"{name} : {{ *({name}) }} " for name in sections)
        return Room([], [], f"SECTIONS {{ {described}}} INSERT AFTER .bss;\n")


LINKER = Lld()
