"""This module describes mold."""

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
    """The mold linker."""

    name = "ld.mold"
    search_rules = SearchRules(looks_beside_scripts_first=False)
    ranks_by_position = True
    prefers_weak_to_common = True
    goes_by_first_mention = True
    places_large_sections = False
    separates_writable_sections = True

    def extracted_members(self, trial: Trial) -> TrialResult:
        """Return the objects that the trace shows as extracted, without those that mold dropped after LTO.

        After LTO mold resolves symbols again, and drops the members that only dead code needed. Its map file lists
        the members that remain.
        """
        if not trial.runs_lto:
            return self.traced_members(trial)
        map_path = trial.workspace.scratch("trial.map")
        loaded = self.traced_members(trial, f"-Map={map_path}")
        if not os.path.isfile(map_path):
            return loaded

        rows = (row.rpartition(":(")[0].split(None, 3) for row in decode(read_file(map_path)).split("\n"))
        labels = dict.fromkeys(columns[-1] for columns in rows if columns)
        in_map = Trace("\n".join(labels), trial.wanted)
        compiled = {
            host_object.id for host_object in trial.inputs.objects if host_object.lazy and not host_object.is_bitcode
        }
        dropped = {
            object_id for object_id in compiled.intersection(loaded.extracted) if in_map.loaded_at(object_id) is None
        }
        extracted = [object_id for object_id in loaded.extracted if object_id not in dropped]
        preempted = tuple(_preempted_by(dropped, set(extracted), trial)) if dropped else ()
        return TrialResult(extracted, preempted=preempted)

    def needs_lto_to_tell(self, loaded: TrialResult, trial: Trial) -> bool:
        """Tell whether mold could drop a member after LTO without the output showing that.

        The output shows it only if the member has an entry that no other object has.
        """
        entry_counts: dict[str, int] = {}
        for host_object in trial.inputs.objects:
            for entry in host_object.entries:
                entry_counts[entry.name] = entry_counts.get(entry.name, 0) + 1

        extracted = set(loaded.extracted)
        for host_object in trial.inputs.objects:
            may_be_dropped = host_object.lazy and not host_object.is_bitcode and host_object.id in extracted
            if may_be_dropped and not any(entry_counts[entry.name] == 1 for entry in host_object.entries):
                return True
        return super().needs_lto_to_tell(loaded, trial)

    def make_room(self, sections: dict[str, int]) -> Room:
        """Place the large sections high, each followed by a tiny section that is placed low again.

        mold sorts sections by name, and continues from the address of a placed one. So the next has to lead back.
        """
        options = super().make_room(sections).options
        followers = []
        for number, name in enumerate(sorted(sections), 1):
            follower = DataSection(f"{name}.")
            symbol = f"__pylinkwrap_after_large_section_{number}"
            follower.label(symbol, HIDDEN)
            follower.add_words(0)
            followers.append(follower)
            options += [f"--section-start={follower.name}={number * _STEP:#x}", f"--undefined={symbol}"]
        return Room(options, followers)

    def markers(self, trial: Trial) -> dict[ObjectId, list[str]]:
        """Map every wanted member to one symbol, because mold's trace also lists the members that it skips.

        One symbol is enough, since mold reports every definition.
        """
        markers = {object_id: defined_symbols(object_id) for object_id in trial.wanted} | super().markers(trial)
        return {object_id: symbols[:1] for object_id, symbols in markers.items()}


def _preempted_by(dropped: set[ObjectId], extracted: set[ObjectId], trial: Trial) -> Iterator[tuple[ObjectId, str]]:
    """Yield each bitcode object's weak definitions that lost to a dropped member. LTO has deleted those."""
    winning: set[str] = set()
    for host_object in trial.inputs.objects:
        if host_object.id in dropped:
            winning.update(defined_symbols(host_object.id))
        elif host_object.is_bitcode and (host_object.id in extracted or not host_object.lazy):
            yield from ((host_object.id, name) for name in winning.intersection(defined_symbols(host_object.id)))


LINKER = Mold()
