"""Telling archive members apart by the symbols that they define."""

from __future__ import annotations

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import contents_of, reader_of, symbols_of


def defined_symbols(object_id: ObjectId) -> list[str]:
    """The surest marks of the member come first."""
    defined = [symbol for symbol in symbols_of(reader_of(object_id.byte_range.view())) if symbol.defined]
    defined.sort(key=lambda symbol: ("@" in symbol.name, symbol.weak))
    return [symbol.name for symbol in defined if not symbol.name.startswith("llvm.")]


def members_of(archives: set[str], inputs: Inputs) -> list[ObjectId]:
    files = [file for file in inputs.files if file.file_type == identify.ARCHIVE and file.path in archives]
    return [object_id for file in files for object_id, _ in contents_of(file)]


def marks_among_namesakes(wanted: list[ObjectId], inputs: Inputs) -> dict[ObjectId, list[str]]:
    """For each member that shares its name in its archive, symbols whose definition shows that it was taken."""
    namesakes: dict[tuple[str, str], list[ObjectId]] = {}
    for object_id in members_of(
        {object_id.archive for object_id in wanted} & inputs.archives_with_duplicate_names, inputs
    ):
        namesakes.setdefault((object_id.archive, object_id.member), []).append(object_id)
    marks = {}
    for key in {(object_id.archive, object_id.member) for object_id in wanted}:
        if len(namesakes.get(key, ())) > 1:
            marks.update(_marks(namesakes[key]))
    return marks


def _marks(group: list[ObjectId]) -> dict[ObjectId, list[str]]:
    """Best is a symbol that only this member defines; next, one that it is the first to define."""
    defined = {object_id: defined_symbols(object_id) for object_id in group}
    definers: dict[str, list[ObjectId]] = {}
    for object_id in group:
        for name in defined[object_id]:
            definers.setdefault(name, []).append(object_id)
    marks = {}
    for object_id in group:
        first = [name for name in defined[object_id] if definers[name][0] == object_id]
        marks[object_id] = [name for name in first if len(definers[name]) == 1] or first
    return marks
