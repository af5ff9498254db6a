"""GNU gold."""

from __future__ import annotations

import os

from pylinkwrap.cmdline.line import HostLine
from pylinkwrap.formats.binary import decode, read_file
from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.collect import Inputs
from pylinkwrap.linkers.base import Loaded, Trial
from pylinkwrap.linkers.elf_linker import ElfLinker, in_order
from pylinkwrap.linkers.members import defined_symbols, members_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from pylinkwrap.linkers.base import Ask

_NO_SUCH_LIBRARY = "pylinkwrap-no-such-library"


class Gold(ElfLinker):
    name = "ld.gold"
    places_large_sections = False

    def builtin_dirs(self, line: HostLine, ask: Ask) -> list[str]:
        """They are in its code, and show when it fails to find a library."""
        attempts = ask(["--verbose", "-l" + _NO_SUCH_LIBRARY, "-o", os.devnull]).split("Attempt to open ")
        ending = f"/lib{_NO_SUCH_LIBRARY}.a failed"
        return ["=" + text.partition(ending)[0][1:] for text in attempts if ending in text and text.startswith("//")]

    def taken_members(self, trial: Trial) -> Loaded:
        """Its trace has no bitcode file, and gives a bitcode member's symbols to the archive. Its map says more."""
        if not trial.inputs.has_lto:
            return super().taken_members(trial)
        map_path, places = trial.workspace.scratch("trial.map"), [host.place for host in trial.inputs.objects]
        marks = {place: defined_symbols(place) for place in places} | self.marks(trial)
        trace = self.run_traced(trial, marks, f"-Map={map_path}")
        lines = {place: trace.defined_at(place, marks[place]) for place in places}
        for place, symbol in _nameless_members(map_path, trial.inputs):
            if place in lines:
                lines[place] = trace.defined_at(Place(place.archive, 0, 0), [symbol]) or 0
        for host in trial.inputs.objects:
            if lines[host.place] is None and not host.lazy:  # a member of a whole archive
                lines[host.place] = trace.defined_at(Place(host.place.archive, 0, 0), marks[host.place][:1])
        return Loaded(in_order(lines))


def _nameless_members(map_path: str, inputs: Inputs) -> Iterator[tuple[Place, str]]:
    """The map has `ARCHIVE  USER (SYMBOL)` or `ARCHIVE  -u SYMBOL` for each: the first member that defines it."""
    text = decode(read_file(map_path)) if os.path.isfile(map_path) else ""
    listing = text.partition("because of file (symbol)\n\n")[2].partition("\n\n")[0].replace("\n ", "  ")
    archives = {file.identity: file.path for file in inputs.files}
    first_definers: dict[str, dict[str, Place]] = {}
    for line in listing.split("\n"):
        named = (line[:end] for end, character in enumerate(line) if character == " " and os.path.isfile(line[:end]))
        if status := next(map(os.stat, named), None):
            path = archives.get((status.st_dev, status.st_ino), "")
            if path not in first_definers:
                members = reversed(members_of({path}, inputs))
                first_definers[path] = {name: place for place in members for name in defined_symbols(place)}
            symbol = line.rpartition(" ")[2].removeprefix("(").removesuffix(")")
            if symbol in first_definers[path]:
                yield first_definers[path][symbol], symbol


LINKER = Gold()
