"""What a linker of the GNU family prints under `--trace` and `--trace-symbol`.

GNU ld     (ARCHIVE)MEMBER, or a thin member's path
gold, lld  ARCHIVE(MEMBER)
all        [PROGRAM: ]OBJECT: [common ]definition of SYMBOL
"""

from __future__ import annotations

import os

from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats.binary import Place
from pylinkwrap.jobs.failures import read_complaints
from pylinkwrap.system.process import Finished

STOP = "pylinkwrap-stop-here"  # names whatever we add to end a trial early
_DEFINITIONS = (": definition of ", ": common definition of ")
_LONGEST_LABEL = 1 << 13


def trial_log(finished: Finished, progress: tuple[str, ...] = _DEFINITIONS) -> str:
    """What a trial link printed. If the linker gave up before it resolved any symbol, that is the link's error."""
    said = [line for line in finished.stderr.splitlines() if STOP not in line]
    is_only_errors = all(": " in line and not any(sign in line for sign in progress) for line in said)
    if finished.status and said and not finished.stdout and is_only_errors:
        complaints = read_complaints("\n".join(said))
        if not complaints.undefined and not complaints.duplicate:
            raise ToolFailed("\n".join(said), finished.exit_status)
    return finished.stdout + "\n" + finished.stderr


def has_resolved_symbols(finished: Finished) -> bool:
    """Whether a trial link surely got that far: it succeeded, met our own stop, or found what is undefined."""
    if not finished.status or STOP in finished.stderr or "Unknown command line argument '-nop'" in finished.stderr:
        return True
    return bool(read_complaints(finished.stderr).undefined)


class Trace:
    def __init__(self, text: str, wanted: list[Place]) -> None:
        names = {part for place in wanted for part in place.label.split("/") if "\n" in part}
        for part in {piece for name in names for piece in name.replace(")", "(").split("(") if "\n" in piece}:
            text = text.replace(part, part.replace("\n", "\0"))
        self._real_paths: dict[str, str] = {}
        self._loaded: dict[tuple[str, str], int] = {}  # with the line that first names it
        self._definers: dict[str, list[tuple[int, str]]] = {}
        for position, line in enumerate(text.split("\n")):
            line = line.replace("\0", "\n")
            separator = next((phrase for phrase in _DEFINITIONS if phrase in line), None)
            if separator:
                definer, _, symbol = line.rpartition(separator)
                self._definers.setdefault(symbol, []).append((position, definer))
            elif len(line) < _LONGEST_LABEL:
                for reading in self._readings(line):
                    self._loaded.setdefault(reading, position)

    def loaded_at(self, place: Place) -> int | None:
        """The line that says so, if any does."""
        lines = (self._loaded[spelling] for spelling in self._spellings(place) if spelling in self._loaded)
        return min(lines, default=None)

    def defined_at(self, place: Place, marks: list[str]) -> int | None:
        """The first line on which the object defines one of these symbols."""
        spellings = self._spellings(place)
        lines = []
        for position, definer in (found for mark in marks for found in self._definers.get(mark, ())):
            labels = (definer, definer.partition(": ")[2])  # after the program's name
            is_named = any(not spellings.isdisjoint(self._readings(label)) for label in labels)
            if is_named or f"{place.member} (symbol from plugin)" in labels:
                lines.append(position)
        return min(lines, default=None)

    def _real(self, path: str) -> str:
        if path not in self._real_paths:
            self._real_paths[path] = os.path.realpath(path) if os.path.isfile(path) else ""
        return self._real_paths[path]

    def _readings(self, label: str) -> set[tuple[str, str]]:
        """The (file, member) pairs that a label can mean; parentheses may be part of either name."""
        pairs = [(label, "")]
        if label.endswith(")"):
            pairs += [(label[:at], label[at + 1 : -1]) for at, character in enumerate(label) if character == "("]
        if label.startswith("("):
            pairs += [(label[1:at], label[at + 1 :]) for at, character in enumerate(label) if character == ")"]
        readings = {(self._real(path), member) for path, member in pairs if self._real(path)}
        # gold and mold give a thin member by its path from the working directory
        return readings | {(self._real(member), "") for _, member in readings if member and self._real(member)}

    def _spellings(self, place: Place) -> set[tuple[str, str]]:
        spellings = {(self._real(place.path), place.member if place.offset else "")}
        if place.archive:
            spellings.add((self._real(place.archive), place.member))
        return spellings
