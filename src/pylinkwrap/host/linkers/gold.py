"""This module describes GNU gold."""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ObjectId, decode, read_file
from pylinkwrap.host.arguments.line import LinkCommand
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.index import reader_of, symbols_of
from pylinkwrap.host.inputs.members import defined_symbols, members_of
from pylinkwrap.host.linkers.base import Trial, TrialResult
from pylinkwrap.host.linkers.elf_linker import ElfLinker, Trace, in_order

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.host.linkers.base import Ask

_NO_SUCH_LIBRARY = "pylinkwrap-no-such-library"


class Gold(ElfLinker):
    """GNU gold, which is called ld.gold."""

    name = "ld.gold"
    places_large_sections = False

    def builtin_dirs(self, line: LinkCommand, ask: Ask) -> list[str]:
        """Return the folders that gold tries for a library that does not exist. They are compiled into it."""
        attempts = ask(["--verbose", "-l" + _NO_SUCH_LIBRARY, "-o", os.devnull]).split("Attempt to open ")
        ending = f"/lib{_NO_SUCH_LIBRARY}.a failed"
        return ["=" + text.partition(ending)[0][1:] for text in attempts if ending in text and text.startswith("//")]

    def extracted_members(self, trial: Trial) -> TrialResult:
        """Return the extracted objects. With LTO, that takes the map file as well as the trace.

        gold's trace lists no bitcode file, and credits a bitcode member's symbols to the archive.
        """
        if not trial.inputs.has_lto:
            return super().extracted_members(trial)
        map_path = trial.workspace.scratch("trial.map")
        object_ids = [host_object.id for host_object in trial.inputs.objects]
        markers = {object_id: defined_symbols(object_id) for object_id in object_ids} | self.markers(trial)
        trace = self.run_traced(trial, markers, f"-Map={map_path}")
        lines = {object_id: trace.defined_at(object_id, markers[object_id]) for object_id in object_ids}

        searches: dict[str, _ArchiveSearch] = {}
        previous = ""
        for archive, symbol in _nameless_members(map_path, trial.inputs):
            if archive not in searches:
                searches[archive] = _ArchiveSearch(archive, trace, set(object_ids), trial.inputs)
            if member := searches[archive].extract(symbol, goes_on=archive == previous):
                lines[member] = trace.defined_at(ObjectId(archive, 0, 0), [symbol]) or 0
            previous = archive

        for host_object in trial.inputs.objects:
            object_id = host_object.id
            if lines[object_id] is None and not host_object.lazy:  # a member of a whole archive
                lines[object_id] = trace.defined_at(ObjectId(object_id.archive, 0, 0), markers[object_id][:1])
        return TrialResult(in_order(lines))


class _ArchiveSearch:
    """Replays gold's search of an archive.

    gold goes round the archive's index, and extracts the next member that defines a missing symbol.
    """

    def __init__(self, archive: str, trace: Trace, traced: set[ObjectId], inputs: Inputs) -> None:
        self._archive = ObjectId(archive, 0, 0)
        self._trace = trace
        self._traced = traced
        self._members = members_of({archive}, inputs)
        self._definers: dict[str, list[int]] = {}
        for number, object_id in enumerate(self._members):
            for name in defined_symbols(object_id):
                self._definers.setdefault(name, []).append(number)
        self._extracted: set[int] = set()
        self._last = -1

    def extract(self, symbol: str, *, goes_on: bool) -> ObjectId | None:
        """Return the member that gold extracts for a symbol. With `goes_on`, the search resumes after the last one."""
        start = self._last if goes_on else -1
        for number in sorted(self._definers.get(symbol, ()), key=lambda number: number <= start):
            if number not in self._extracted and self._agrees_with_trace(self._members[number]):
                self._extracted.add(number)
                self._last = number
                return self._members[number]
        return None

    def _agrees_with_trace(self, object_id: ObjectId) -> bool:
        """Tell whether the trace credits all of the member's strong symbols to the archive."""
        reader = reader_of(object_id.byte_range.view()) if object_id in self._traced else None
        # A weak definition in a group that another object has supplied is traced as a reference.
        strong = (symbol.name for symbol in symbols_of(reader) if symbol.defined and not symbol.weak)
        names = (name for name in strong if "@" not in name and not name.startswith("llvm."))
        return all(self._trace.defined_at(self._archive, [name]) is not None for name in names)


def _nameless_members(map_path: str, inputs: Inputs) -> Iterator[tuple[str, str]]:
    """Yield the archive and the symbol for each extraction that the map lists without a member's name.

    The map has `ARCHIVE  USER (SYMBOL)` or `ARCHIVE  -u SYMBOL` for those.
    """
    text = decode(read_file(map_path)) if os.path.isfile(map_path) else ""
    listing = text.partition("because of file (symbol)\n\n")[2].partition("\n\n")[0].replace("\n ", "  ")
    archives = {file.identity: file.path for file in inputs.files}
    for line in listing.split("\n"):
        named = (line[:end] for end, character in enumerate(line) if character == " " and os.path.isfile(line[:end]))
        if status := next(map(os.stat, named), None):
            symbol = line.rpartition(" ")[2].removeprefix("(").removesuffix(")")
            yield archives.get((status.st_dev, status.st_ino), ""), symbol


LINKER = Gold()
