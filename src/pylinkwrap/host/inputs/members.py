"""Telling archive members apart by the symbols that they define."""

from __future__ import annotations

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import Place
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import contents_of, reader_of, symbols_of


def defined_symbols(place: Place) -> list[str]:
    """The surest marks of the member come first."""
    defined = [symbol for symbol in symbols_of(reader_of(place.extent.view())) if symbol.defined]
    defined.sort(key=lambda symbol: ("@" in symbol.name, symbol.weak))
    return [symbol.name for symbol in defined if not symbol.name.startswith("llvm.")]


def members_of(archives: set[str], inputs: Inputs) -> list[Place]:
    files = [file for file in inputs.files if file.kind == identify.ARCHIVE and file.path in archives]
    return [place for file in files for place, _ in contents_of(file)]


def marks_among_namesakes(wanted: list[Place], inputs: Inputs) -> dict[Place, list[str]]:
    """For each member that shares its name in its archive, symbols whose definition shows that it was taken."""
    namesakes: dict[tuple[str, str], list[Place]] = {}
    for place in members_of({place.archive for place in wanted} & inputs.has_twins, inputs):
        namesakes.setdefault((place.archive, place.member), []).append(place)
    marks = {}
    for key in {(place.archive, place.member) for place in wanted}:
        if len(namesakes.get(key, ())) > 1:
            marks.update(_marks(namesakes[key]))
    return marks


def _marks(group: list[Place]) -> dict[Place, list[str]]:
    """Best is a symbol that only this member defines; next, one that it is the first to define."""
    defined = {place: defined_symbols(place) for place in group}
    definers: dict[str, list[Place]] = {}
    for place in group:
        for name in defined[place]:
            definers.setdefault(name, []).append(place)
    marks = {}
    for place in group:
        first = [name for name in defined[place] if definers[name][0] == place]
        marks[place] = [name for name in first if len(definers[name]) == 1] or first
    return marks
