"""Giving each object's kernel its own name, where different ones share a name.

An OpenMP kernel's name begins with numbers that stand for its source file. They mean nothing to the runtime, so a copy
of the object gets other digits there, on the host and on the device alike. Nothing moves, since the length stays.
"""

from __future__ import annotations

from pylinkwrap.linking.checks.duplicates import Clash
from pylinkwrap.context import Context
from pylinkwrap.formats.binary import Extent, Place, contains, encode
from pylinkwrap.symbols.mangling import TARGET_REGION, openmp_region
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.model.selection import Selection
from pylinkwrap.linking.read import Attempt, with_members_edited
from pylinkwrap.system.digests import digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def with_kernels_renamed(attempt: Attempt, clashes: list[Clash], selection: Selection, context: Context) -> Attempt:
    """As far as that can be done. The next attempt refuses what still clashes."""
    renamed: dict[Place, dict[str, str]] = {}
    known = {entry.name for host in attempt.inputs.objects for entry in host.entries}
    for clash in (clash for clash in clashes if openmp_region(clash.name)):
        holders = [host for host in selection.taken if any(entry.name == clash.name for entry in host.entries)]
        others = holders if clash.is_offered else sorted(holders, key=_can_be_edited)[1:]
        if others and all(map(_can_be_edited, others)):
            for host in others:
                known.add(new_name := _unused_name(clash.name, known))
                renamed.setdefault(host.place, {})[clash.name] = new_name
            context.diagnostics.warn(f"{clash.problem}. They were renamed, so that each object runs its own")
    edits = {place: _renaming(names) for place, names in renamed.items()}
    return with_members_edited(attempt._replace(may_rename=False), edits, context)


def _can_be_edited(host: HostObject) -> bool:
    """Host bitcode does not keep its strings in whole bytes, and a thin archive's member is not named on the line."""
    is_thin_member = bool(host.place.archive) and not host.place.offset
    return not host.is_bitcode and not is_thin_member and not contains(host.place.extent.view(), b".llvm.lto\0")


def _unused_name(name: str, known: set[str]) -> str:
    device, file, rest = name.removeprefix(TARGET_REGION).split("_", 2)
    seed = name
    while name in known:
        seed = digest(Extent.of_bytes(encode(seed)))
        name = f"{TARGET_REGION}{seed[: len(device)]}_{seed[-len(file) :]}_{rest}"
    return name


def _renaming(names: dict[str, str]) -> Callable[[memoryview], None]:
    def edit(content: memoryview) -> None:
        for old, new in sorted(names.items(), reverse=True):  # the name for line 50 begins with that for line 5
            content[:] = bytes(content).replace(encode(old), encode(new))

    return edit
