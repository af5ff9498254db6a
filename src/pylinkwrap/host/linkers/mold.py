"""mold."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ObjectId, decode, read_file
from pylinkwrap.formats.data_object import HIDDEN, DataSection
from pylinkwrap.host.inputs.members import defined_symbols
from pylinkwrap.host.inputs.search import SearchRules
from pylinkwrap.host.linkers.base import Room, Trial, TrialResult
from pylinkwrap.host.linkers.elf_linker import ElfLinker, Trace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_STEP = 1 << 28  # room for the host's own sections before and between the large ones


class Mold(ElfLinker):
    name = "ld.mold"
    habits = SearchRules(looks_beside_scripts_first=False)
    ranks_by_position = True
    prefers_weak_to_common = True
    goes_by_first_mention = True
    places_large_sections = False

    def extracted_members(self, trial: Trial) -> TrialResult:
        """After LTO it resolves again, and lets go of the members that only dead code needed. Its map has the rest."""
        if not trial.runs_lto:
            return self.traced_members(trial)
        map_path = trial.workspace.scratch("trial.map")
        loaded = self.traced_members(trial, f"-Map={map_path}")
        if not os.path.isfile(map_path):
            return loaded
        rows = (row.rpartition(":(")[0].split(None, 3) for row in decode(read_file(map_path)).split("\n"))
        kept = Trace("\n".join(dict.fromkeys(label for *_, label in filter(None, rows))), trial.wanted)
        compiled = {
            host_object.id for host_object in trial.inputs.objects if host_object.lazy and not host_object.is_bitcode
        }
        dropped = {
            object_id for object_id in loaded.extracted if object_id in compiled and kept.loaded_at(object_id) is None
        }
        places = [object_id for object_id in loaded.extracted if object_id not in dropped]
        return TrialResult(places, preempted=tuple(_preempted_by(dropped, set(places), trial)) if dropped else ())

    def needs_lto_to_tell(self, loaded: TrialResult, trial: Trial) -> bool:
        """That it let go of a member shows in the output only if the member has an entry that no other object has."""
        taken, holders = set(loaded.extracted), dict[str, int]()
        for entry in (entry for host_object in trial.inputs.objects for entry in host_object.entries):
            holders[entry.name] = holders.get(entry.name, 0) + 1
        compiled = (
            host_object
            for host_object in trial.inputs.objects
            if host_object.lazy and not host_object.is_bitcode and host_object.id in taken
        )
        would_show = all(any(holders[entry.name] == 1 for entry in host_object.entries) for host_object in compiled)
        return not would_show or super().needs_lto_to_tell(loaded, trial)

    def make_room(self, sections: dict[str, int]) -> Room:
        """It sorts sections by name, and goes on from the address of a placed one. So the next has to lead back."""
        options, followers = super().make_room(sections).options, []
        for number, name in enumerate(sorted(sections), 1):
            follower, symbol = DataSection(f"{name}."), f"__pylinkwrap_after_large_section_{number}"
            follower.label(symbol, HIDDEN)
            follower.add_words(0)
            followers.append(follower)
            options += [f"--section-start={follower.name}={number * _STEP:#x}", f"--undefined={symbol}"]
        return Room(options, followers)

    def marks(self, trial: Trial) -> dict[ObjectId, list[str]]:
        """It traces the members that it skips too. One symbol each will do, as it reports every definition."""
        marks = {object_id: defined_symbols(object_id) for object_id in trial.wanted} | super().marks(trial)
        return {object_id: symbols[:1] for object_id, symbols in marks.items()}


def _preempted_by(dropped: set[ObjectId], taken: set[ObjectId], trial: Trial) -> Iterator[tuple[ObjectId, str]]:
    """LTO has deleted the weak definitions that lost to a member which is now gone."""
    winning: set[str] = set()
    for host_object in trial.inputs.objects:
        if host_object.id in dropped:
            winning.update(defined_symbols(host_object.id))
        elif host_object.is_bitcode and (host_object.id in taken or not host_object.lazy):
            yield from ((host_object.id, name) for name in winning.intersection(defined_symbols(host_object.id)))


LINKER = Mold()
