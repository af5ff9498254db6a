"""Any linker that takes GNU ld's options. Under `--trace` and `--trace-symbol` they print:

GNU ld     (ARCHIVE)MEMBER, or a thin member's path
gold, lld  ARCHIVE(MEMBER)
all        [PROGRAM: ]OBJECT: [common ]definition of SYMBOL
"""

from __future__ import annotations

import os

from pylinkwrap.formats.binary import ObjectId, align, encode
from pylinkwrap.host.arguments.line import Additions, LinkCommand
from pylinkwrap.host.inputs.members import defined_symbols, markers_for_duplicate_names
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.linkers.base import DEFINITIONS, Library, Linker, Room, Trial, TrialResult, trial_log

KEEP_BOUNDED_SECTIONS = ["-z", "nostart-stop-gc"]
TO_THE_END = "--unresolved-symbols=ignore-all"  # a trial lacks the runtime that we have yet to add
_CALLED_BY_COMPILERS = ("libc.", "libm.", "libm-", "libgcc", "libclang_rt.builtins")
_FAR_ADDRESS = 1 << 32
_LONGEST_LABEL = 1 << 13


class ElfLinker(Linker):
    def extracted_members(self, trial: Trial) -> TrialResult:
        return self.traced_members(trial)

    def traced_members(self, trial: Trial, *options: str) -> TrialResult:
        marks = self.marks(trial)
        trace = self.run_traced(trial, marks, *options)
        lines = {
            object_id: trace.defined_at(object_id, marks[object_id])
            if object_id in marks
            else trace.loaded_at(object_id)
            for object_id in (host_object.id for host_object in trial.inputs.objects)
        }
        return TrialResult(in_order(lines))

    def run_traced(self, trial: Trial, marks: dict[ObjectId, list[str]], *options: str) -> Trace:
        stop = Additions(options=(TO_THE_END,)) if trial.runs_lto else self.early_stop(trial)
        symbols = sorted({symbol for own in marks.values() for symbol in own})
        options += ("--trace", "--trace", "--no-demangle", *(f"--trace-symbol={symbol}" for symbol in symbols))
        return Trace(trial_log(trial.run(stop._replace(options=options + stop.options))), trial.wanted)

    def marks(self, trial: Trial) -> dict[ObjectId, list[str]]:
        """For the members that the trace of files does not identify, the symbols to trace instead."""
        return markers_for_duplicate_names(trial.wanted, trial.inputs)

    def early_stop(self, trial: Trial) -> Additions:
        """An error that ends the trial once symbols are resolved. GCC's plugin obeys this option; LLVM's gives up."""
        is_plugged = trial.inputs.has_lto and trial.inputs.command.has_plugin
        return Additions(options=("-plugin-opt=-nop",) if is_plugged else ())

    def needs_lto_to_tell(self, loaded: TrialResult, trial: Trial) -> bool:
        """LTO may add calls to the C library's functions, and a member that was left may have its own."""
        taken = set(loaded.extracted)
        names = {name for object_id in trial.wanted if object_id not in taken for name in defined_symbols(object_id)}
        files = [file for file in trial.inputs.files if os.path.basename(file.path).startswith(_CALLED_BY_COMPILERS)]
        return bool(trial.inputs.symbols.defined(names, files))

    def keep_entries(self, command: LinkCommand, objects: list[HostObject]) -> list[str]:
        """Nothing refers to an entry but the section's bounds."""
        return KEEP_BOUNDED_SECTIONS if command.has_start_stop_gc else []

    def make_room(self, sections: dict[str, int]) -> Room:
        """Code reaches its data only within 2 GiB, so they go above both."""
        options, address = [], _FAR_ADDRESS
        for name, size in sections.items() if not self.places_large_sections else ():
            options.append(f"--section-start={name}={address:#x}")
            address = align(address + size, _FAR_ADDRESS)
        return Room(options, [])

    def add_library(self, line: LinkCommand, library: Library) -> list[str]:
        options = ["--push-state", "-Bdynamic", "--as-needed", *library.paths, "--pop-state"]
        if library.search_dir:
            options.append(f"-L{library.search_dir}")
        return options + [f"-rpath={folder}" for folder in library.rpaths]


def in_order(lines: dict[ObjectId, int | None]) -> list[ObjectId]:
    """The objects that have a line in the trace."""
    named = {object_id: line for object_id, line in lines.items() if line is not None}
    return sorted(named, key=named.__getitem__)


def _with_true_names(text: str, wanted: list[ObjectId]) -> str:
    """mold 3 prints a replacement character for each byte of a name that is not UTF-8."""
    names = {
        name for object_id in wanted for name in (*object_id.label.split("/"), object_id.member) if not name.isascii()
    }
    pieces = {piece for name in names for piece in name.replace(")", "(").split("(")}
    for piece in sorted(pieces, key=len, reverse=True) if "\ufffd" in text else ():
        text = text.replace(encode(piece).decode(errors="replace"), piece)
    return text


class Trace:
    def __init__(self, text: str, wanted: list[ObjectId]) -> None:
        names = {part for object_id in wanted for part in object_id.label.split("/") if "\n" in part}
        for part in {piece for name in names for piece in name.replace(")", "(").split("(") if "\n" in piece}:
            text = text.replace(part, part.replace("\n", "\0"))
        text = _with_true_names(text, wanted)
        self._real_paths: dict[str, str] = {}
        self._loaded: dict[tuple[str, str], int] = {}  # with the line that first names it
        self._definers: dict[str, list[tuple[int, str]]] = {}
        for position, line in enumerate(text.split("\n")):
            line = line.replace("\0", "\n")
            separator = next((phrase for phrase in DEFINITIONS if phrase in line), None)
            if separator:
                definer, _, symbol = line.rpartition(separator)
                self._definers.setdefault(symbol, []).append((position, definer))
            elif len(line) < _LONGEST_LABEL:
                for reading in self._readings(line):
                    self._loaded.setdefault(reading, position)

    def loaded_at(self, object_id: ObjectId) -> int | None:
        """The line that says so, if any does."""
        lines = (self._loaded[spelling] for spelling in self._spellings(object_id) if spelling in self._loaded)
        return min(lines, default=None)

    def defined_at(self, object_id: ObjectId, marks: list[str]) -> int | None:
        """The first line on which the object defines one of these symbols."""
        spellings = self._spellings(object_id)
        lines = []
        for position, definer in (found for mark in marks for found in self._definers.get(mark, ())):
            labels = (definer, definer.partition(": ")[2])  # after the program's name
            is_named = any(not spellings.isdisjoint(self._readings(label)) for label in labels)
            if is_named or f"{object_id.member} (symbol from plugin)" in labels:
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

    def _spellings(self, object_id: ObjectId) -> set[tuple[str, str]]:
        spellings = {(self._real(object_id.path), object_id.member if object_id.offset else "")}
        if object_id.archive:
            spellings.add((self._real(object_id.archive), object_id.member))
        return spellings


LINKER = ElfLinker()
