"""What the linkers for Windows do alike. Under `/verbose` they print, with names cut to their last component:

Loaded ARCHIVE(MEMBER)[ for SYMBOL]
Reading FILE
"""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import Place
from pylinkwrap.host.arguments.line import LINK, Additions, HostLine
from pylinkwrap.host.inputs.index import reader_of, symbols_of
from pylinkwrap.host.inputs.members import defined_symbols, members_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.linkers.base import Library, Linker, Loaded, Trial, trial_log

ENTRY_SYMBOLS = (".offloading.entry.", ".omp_offloading.entry.")


class CoffLinker(Linker):
    links_incrementally = True

    def program(self, line: HostLine) -> str:
        return "lld-link" if line.syntax == LINK else "ld.lld"

    def taken_members(self, trial: Trial) -> Loaded:
        finished = trial.run(Additions(options=self.verbose_options(trial.inputs.line)))
        return Loaded(_Log(trial_log(finished, (": Reading ", ": Loaded ")), trial).taken())

    def verbose_options(self, line: HostLine) -> tuple[str, ...]:
        return ("/verbose", "/demangle:no") if line.syntax == LINK else ("--verbose", "--no-demangle")

    def keep_entries(self, line: HostLine, objects: list[HostObject]) -> list[str]:
        """LTO drops an entry unless the line names its symbol. An incremental link puts padding between entries."""
        bitcode = [host for host in objects if host.is_bitcode]
        options = [self.require_option(line) + symbol for symbol in symbols_starting(ENTRY_SYMBOLS, bitcode)]
        return [*options, "/incremental:no"] if self.links_incrementally and line.syntax == LINK else options

    def require_option(self, line: HostLine) -> str:
        return "/include:" if line.syntax == LINK else "--undefined="

    def add_library(self, line: HostLine, library: Library) -> list[str]:
        main, *_ = library.paths
        return [f"/defaultlib:{main}" if line.syntax == LINK else main]


def symbols_starting(prefixes: tuple[str, ...], objects: list[HostObject]) -> list[str]:
    readers = (reader_of(host.place.extent.view()) for host in objects if host.entries)
    names = (symbol.name for reader in readers for symbol in symbols_of(reader))
    return list(dict.fromkeys(name for name in names if name.startswith(prefixes)))


class _Log:
    def __init__(self, text: str, trial: Trial) -> None:
        self._trial = trial
        self._loaded_for: dict[str, list[str]] = {}
        self._times_read: dict[str, int] = {}
        for line in text.splitlines():
            if "Loaded " in line:
                label, _, symbol = line.partition("Loaded ")[2].rpartition(" for ")
                self._loaded_for.setdefault(label or symbol, []).append(symbol if label else "")
            elif "Reading " in line:
                path = os.path.realpath(line.partition("Reading ")[2])
                self._times_read[path] = self._times_read.get(path, 0) + 1
        self._loaded_files = set(map(os.path.realpath, self._loaded_for))

    def taken(self) -> list[Place]:
        names = {_last_component(place.archive) for place in self._trial.wanted}
        archives = [file.path for file in self._trial.inputs.files if file.kind == identify.ARCHIVE]
        namesakes: dict[str, list[Place]] = {}
        for place in members_of({path for path in archives if _last_component(path) in names}, self._trial.inputs):
            namesakes.setdefault(_label(place), []).append(place)
        taken = [place for place in self._trial.wanted if self._is_taken(place, namesakes.get(_label(place), []))]
        positions = {label: position for position, label in enumerate(self._loaded_for)}
        loose = [host.place for host in self._trial.inputs.objects if not host.lazy]  # these are read first
        return loose + sorted(taken, key=lambda place: positions.get(_label(place), len(positions)))

    def _is_taken(self, place: Place, namesakes: list[Place]) -> bool:
        if not place.archive:  # between /start-lib and /end-lib: read once to be offered, again when taken
            return self._times_read.get(os.path.realpath(place.path), 0) > 1
        if _label(place) not in self._loaded_for:
            return place.offset == 0 and os.path.realpath(place.path) in self._loaded_files
        if len(namesakes) == 1:
            return True
        for symbol in self._loaded_for[_label(place)]:
            if next((rival for rival in namesakes if symbol in defined_symbols(rival)), place) == place:
                return True
        return False


def _last_component(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _label(place: Place) -> str:
    return f"{_last_component(place.archive)}({_last_component(place.member)})"


LINKER = CoffLinker()
