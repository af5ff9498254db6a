"""This module tells archive members with duplicate names apart by the symbols that they define."""

from __future__ import annotations

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import contents_of, reader_of, symbols_of


def defined_symbols(object_id: ObjectId) -> list[str]:
    """Return the symbols that an object defines. The surest markers come first: unversioned, and then strong."""
    defined = [symbol for symbol in symbols_of(reader_of(object_id.byte_range.view())) if symbol.defined]
    defined.sort(key=lambda symbol: ("@" in symbol.name, symbol.weak))
    return [symbol.name for symbol in defined if not symbol.name.startswith("llvm.")]


def members_of(archives: set[str], inputs: Inputs) -> list[ObjectId]:
    """Return the ids of all members of these archives."""
    members = []
    for file in inputs.files:
        if file.file_type == identify.ARCHIVE and file.path in archives:
            members += [object_id for object_id, _ in contents_of(file)]
    return members


def markers_for_duplicate_names(wanted: list[ObjectId], inputs: Inputs) -> dict[ObjectId, list[str]]:
    """Map each member that shares a wanted member's name to symbols whose definition shows that it was extracted."""
    archives = {object_id.archive for object_id in wanted} & inputs.archives_with_duplicate_names
    by_name: dict[tuple[str, str], list[ObjectId]] = {}
    for object_id in members_of(archives, inputs):
        by_name.setdefault((object_id.archive, object_id.member), []).append(object_id)

    markers = {}
    wanted_names = {(object_id.archive, object_id.member) for object_id in wanted}
    for key in wanted_names:
        if len(by_name.get(key, ())) > 1:
            markers.update(_markers(by_name[key]))
    return markers


def _markers(group: list[ObjectId]) -> dict[ObjectId, list[str]]:
    """Map each member to the symbols that only it defines, or else to those that it is the first to define."""
    defined = {object_id: defined_symbols(object_id) for object_id in group}
    definers: dict[str, list[ObjectId]] = {}
    for object_id in group:
        for name in defined[object_id]:
            definers.setdefault(name, []).append(object_id)
    markers = {}
    for object_id in group:
        first = [name for name in defined[object_id] if definers[name][0] == object_id]
        markers[object_id] = [name for name in first if len(definers[name]) == 1] or first
    return markers
