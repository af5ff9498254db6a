"""This module describes any linker that takes GNU ld's options.

Under `--trace` and `--trace-symbol` they print:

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
TO_THE_END = "--unresolved-symbols=ignore-all"  # lets a trial finish without the runtime that we have yet to add
# The libraries whose functions LTO may add calls to.
_CALLED_BY_COMPILERS = ("libc.", "libm.", "libm-", "libgcc", "libclang_rt.builtins")
_FAR_ADDRESS = 1 << 32
_LONGEST_LABEL = 1 << 13  # a longer line of a trace is not read as an object's name


class ElfLinker(Linker):
    """What all ELF linkers do alike."""

    def extracted_members(self, trial: Trial) -> TrialResult:
        return self.traced_members(trial)

    def traced_members(self, trial: Trial, *options: str) -> TrialResult:
        """Run the trial with these extra options, and return the objects that its trace shows as loaded."""
        markers = self.markers(trial)
        trace = self.run_traced(trial, markers, *options)
        positions = {}
        for host_object in trial.inputs.objects:
            object_id = host_object.id
            if object_id in markers:
                positions[object_id] = trace.defined_at(object_id, markers[object_id])
            else:
                positions[object_id] = trace.loaded_at(object_id)
        return TrialResult(in_order(positions))

    def run_traced(self, trial: Trial, markers: dict[ObjectId, list[str]], *options: str) -> Trace:
        """Run the trial, tracing the files that it loads and the definitions of the marker symbols."""
        stop = Additions(options=(TO_THE_END,)) if trial.runs_lto else self.early_stop(trial)
        symbols: set[str] = set()
        for names in markers.values():
            symbols.update(names)
        options += ("--trace", "--trace", "--no-demangle", *(f"--trace-symbol={symbol}" for symbol in sorted(symbols)))

        finished = trial.run(stop._replace(options=options + stop.options))
        return Trace(trial_log(finished), trial.wanted)

    def markers(self, trial: Trial) -> dict[ObjectId, list[str]]:
        """Map each member that the trace of files does not identify to the symbols to trace instead."""
        return markers_for_duplicate_names(trial.wanted, trial.inputs)

    def early_stop(self, trial: Trial) -> Additions:
        """Return additions that end the trial with an error once symbols are resolved.

        GCC's plugin obeys `-nop`. LLVM's plugin does not know it, and gives up.
        """
        uses_plugin = trial.inputs.has_lto and trial.inputs.command.has_plugin
        return Additions(options=("-plugin-opt=-nop",) if uses_plugin else ())

    def needs_lto_to_tell(self, loaded: TrialResult, trial: Trial) -> bool:
        """Tell whether a member that was not extracted defines a function of the C library or the compiler's.

        LTO may add calls to those functions, and the linker would then extract that member.
        """
        extracted = set(loaded.extracted)
        names: set[str] = set()
        for object_id in trial.wanted:
            if object_id not in extracted:
                names.update(defined_symbols(object_id))

        files = [file for file in trial.inputs.files if os.path.basename(file.path).startswith(_CALLED_BY_COMPILERS)]
        return bool(trial.inputs.symbols.defined(names, files))

    def keep_entries(self, command: LinkCommand, objects: list[HostObject]) -> list[str]:
        """Undo -z start-stop-gc, since nothing refers to an entry but the bounds of its section."""
        return KEEP_BOUNDED_SECTIONS if command.has_start_stop_gc else []

    def make_room(self, sections: dict[str, int]) -> Room:
        """Place the large sections above the code and its data, since code reaches data only within 2 GiB."""
        if self.places_large_sections:
            return Room([], [])
        options = []
        address = _FAR_ADDRESS
        for name, size in sections.items():
            options.append(f"--section-start={name}={address:#x}")
            address = align(address + size, _FAR_ADDRESS)
        return Room(options, [])

    def add_library(self, line: LinkCommand, library: Library) -> list[str]:
        options = ["--push-state", "-Bdynamic", "--as-needed", *library.paths, "--pop-state"]
        if library.search_dir:
            options.append(f"-L{library.search_dir}")
        return options + [f"-rpath={folder}" for folder in library.rpaths]


def in_order(lines: dict[ObjectId, int | None]) -> list[ObjectId]:
    """Return the objects that have a line number in the trace, in the order of those lines."""
    named = {object_id: line for object_id, line in lines.items() if line is not None}
    return sorted(named, key=named.__getitem__)


def _split_at_parentheses(name: str) -> list[str]:
    """Split a name such as `libk.a(k.o)`, because linkers differ in how they join an archive and its member."""
    return name.replace(")", "(").split("(")


def _with_newlines_hidden(text: str, wanted: list[ObjectId]) -> str:
    """Replace each newline in a file's name by a NUL, so that the trace can be split into lines."""
    parts: set[str] = set()
    for object_id in wanted:
        for name in object_id.label.split("/"):
            if "\n" in name:
                parts.update(part for part in _split_at_parentheses(name) if "\n" in part)

    for part in parts:
        text = text.replace(part, part.replace("\n", "\0"))
    return text


def _with_true_names(text: str, wanted: list[ObjectId]) -> str:
    """Restore the file names in a trace. mold 3 prints a replacement character for each byte that is not UTF-8."""
    if "\ufffd" not in text:
        return text

    parts = set()
    for object_id in wanted:
        for name in (*object_id.label.split("/"), object_id.member):
            if not name.isascii():
                parts.update(_split_at_parentheses(name))

    for part in sorted(parts, key=len, reverse=True):
        text = text.replace(encode(part).decode(errors="replace"), part)
    return text


class Trace:
    """The parsed output of `--trace` and `--trace-symbol`."""

    def __init__(self, text: str, wanted: list[ObjectId]) -> None:
        text = _with_newlines_hidden(text, wanted)
        text = _with_true_names(text, wanted)

        self._real_paths: dict[str, str] = {}
        self._loaded: dict[tuple[str, str], int] = {}  # the first line that names each (file, member)
        self._definers: dict[str, list[tuple[int, str]]] = {}  # each symbol's (line number, defining object)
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
        """Return the number of the first line that names the object as loaded, or None."""
        lines = (self._loaded[spelling] for spelling in self._spellings(object_id) if spelling in self._loaded)
        return min(lines, default=None)

    def defined_at(self, object_id: ObjectId, markers: list[str]) -> int | None:
        """Return the number of the first line on which the object defines one of these symbols, or None."""
        spellings = self._spellings(object_id)
        definitions = []
        for marker in markers:
            definitions += self._definers.get(marker, [])

        lines = []
        for position, definer in definitions:
            labels = (definer, definer.partition(": ")[2])  # the linker may print its own name first
            is_named = any(not spellings.isdisjoint(self._readings(label)) for label in labels)
            if is_named or f"{object_id.member} (symbol from plugin)" in labels:
                lines.append(position)
        return min(lines, default=None)

    def _real(self, path: str) -> str:
        """Return a file's real path, or "" if there is no such file."""
        if path not in self._real_paths:
            self._real_paths[path] = os.path.realpath(path) if os.path.isfile(path) else ""
        return self._real_paths[path]

    def _readings(self, label: str) -> set[tuple[str, str]]:
        """Return the (file, member) pairs that a label can mean. Parentheses may be a part of either name."""
        pairs = [(label, "")]
        if label.endswith(")"):
            pairs += [(label[:at], label[at + 1 : -1]) for at, character in enumerate(label) if character == "("]
        if label.startswith("("):
            pairs += [(label[1:at], label[at + 1 :]) for at, character in enumerate(label) if character == ")"]
        readings = {(self._real(path), member) for path, member in pairs if self._real(path)}
        # gold and mold give a thin member by its path from the working directory
        return readings | {(self._real(member), "") for _, member in readings if member and self._real(member)}

    def _spellings(self, object_id: ObjectId) -> set[tuple[str, str]]:
        """Return the (file, member) pairs by which a linker may name this object."""
        spellings = {(self._real(object_id.path), object_id.member if object_id.offset else "")}
        if object_id.archive:
            spellings.add((self._real(object_id.archive), object_id.member))
        return spellings


LINKER = ElfLinker()
