"""mold."""

from __future__ import annotations

from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.search import Habits
from pylinkwrap.linkers.base import Trial
from pylinkwrap.linkers.elf_linker import ElfLinker
from pylinkwrap.linkers.members import defined_symbols


class Mold(ElfLinker):
    name = "ld.mold"
    habits = Habits(looks_beside_scripts_first=False)
    ranks_by_position = True
    prefers_weak_to_common = True
    places_large_sections = False

    def marks(self, trial: Trial) -> dict[Place, list[str]]:
        """It traces the members that it skips too. One symbol each will do, as it reports every definition."""
        marks = {place: defined_symbols(place) for place in trial.wanted} | super().marks(trial)
        return {place: symbols[:1] for place, symbols in marks.items()}


LINKER = Mold()
