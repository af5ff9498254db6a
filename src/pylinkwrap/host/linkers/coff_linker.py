"""This module describes what the linkers for Windows do alike.

Under `/verbose` they print, with names cut to their last component:

Loaded ARCHIVE(MEMBER)[ for SYMBOL]
Reading FILE
"""

from __future__ import annotations

import os

from pylinkwrap.formats import identify
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.arguments.line import LINK, Additions, LinkCommand
from pylinkwrap.host.inputs.index import reader_of, symbols_of
from pylinkwrap.host.inputs.members import defined_symbols, members_of
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.linkers.base import Library, Linker, Trial, TrialResult, trial_log

ENTRY_SYMBOLS = (".offloading.entry.", ".omp_offloading.entry.")


class CoffLinker(Linker):
    """What link.exe and lld for Windows have in common."""

    links_incrementally = True

    def program(self, command: LinkCommand) -> str:
        return "lld-link" if command.syntax == LINK else "ld.lld"

    def extracted_members(self, trial: Trial) -> TrialResult:
        finished = trial.run(Additions(options=self.verbose_options(trial.inputs.command)))
        return TrialResult(_Log(trial_log(finished, (": Reading ", ": Loaded ")), trial).extracted())

    def verbose_options(self, command: LinkCommand) -> tuple[str, ...]:
        """Return the options that make the linker print what it loads, with mangled names."""
        return ("/verbose", "/demangle:no") if command.syntax == LINK else ("--verbose", "--no-demangle")

    def keep_entries(self, command: LinkCommand, objects: list[HostObject]) -> list[str]:
        """Return the options that keep the entries, and keep them together.

        LTO drops an entry unless the command line names its symbol. An incremental link puts padding between entries.
        """
        bitcode = [host_object for host_object in objects if host_object.is_bitcode]
        options = [self.require_option(command) + symbol for symbol in symbols_starting(ENTRY_SYMBOLS, bitcode)]
        return [*options, "/incremental:no"] if self.links_incrementally and command.syntax == LINK else options

    def require_option(self, command: LinkCommand) -> str:
        """Return the option that, followed by a symbol's name, makes the linker keep that symbol."""
        return "/include:" if command.syntax == LINK else "--undefined="

    def add_library(self, command: LinkCommand, library: Library) -> list[str]:
        main, *_ = library.paths
        return [f"/defaultlib:{main}" if command.syntax == LINK else main]


def symbols_starting(prefixes: tuple[str, ...], objects: list[HostObject]) -> list[str]:
    """Return the names with one of these prefixes among the symbols of the objects that have entries."""
    names = []
    for host_object in objects:
        if host_object.entries:
            reader = reader_of(host_object.id.byte_range.view())
            names += [symbol.name for symbol in symbols_of(reader) if symbol.name.startswith(prefixes)]
    return list(dict.fromkeys(names))


class _Log:
    """The parsed output of `/verbose`."""

    def __init__(self, text: str, trial: Trial) -> None:
        self._trial = trial
        self._loaded_for: dict[str, list[str]] = {}  # for each label, the symbols that it was loaded for
        self._times_read: dict[str, int] = {}
        for line in text.splitlines():
            if "Loaded " in line:
                label, _, symbol = line.partition("Loaded ")[2].rpartition(" for ")
                self._loaded_for.setdefault(label or symbol, []).append(symbol if label else "")
            elif "Reading " in line:
                path = os.path.realpath(line.partition("Reading ")[2])
                self._times_read[path] = self._times_read.get(path, 0) + 1
        self._loaded_files = set(map(os.path.realpath, self._loaded_for))

    def extracted(self) -> list[ObjectId]:
        """Return the objects that the linker loaded, in order. It reads those that are not lazy first."""
        inputs = self._trial.inputs
        names = {_last_component(object_id.archive) for object_id in self._trial.wanted}
        archives = [file.path for file in inputs.files if file.file_type == identify.ARCHIVE]
        by_label: dict[str, list[ObjectId]] = {}
        for object_id in members_of({path for path in archives if _last_component(path) in names}, inputs):
            by_label.setdefault(_label(object_id), []).append(object_id)

        extracted = []
        for object_id in self._trial.wanted:
            if self._is_extracted(object_id, by_label.get(_label(object_id), [])):
                extracted.append(object_id)
        positions = {label: position for position, label in enumerate(self._loaded_for)}
        extracted.sort(key=lambda object_id: positions.get(_label(object_id), len(positions)))
        return [host_object.id for host_object in inputs.objects if not host_object.lazy] + extracted

    def _is_extracted(self, object_id: ObjectId, same_label: list[ObjectId]) -> bool:
        """Tell whether a lazy object was extracted. `same_label` are all members that the log would name alike.

        Among those, the linker extracts the first that defines the symbol in the log.
        """
        if not object_id.archive:  # between /start-lib and /end-lib: read once as lazy, and again if extracted
            return self._times_read.get(os.path.realpath(object_id.path), 0) > 1
        if _label(object_id) not in self._loaded_for:
            return object_id.offset == 0 and os.path.realpath(object_id.path) in self._loaded_files
        if len(same_label) == 1:
            return True
        for symbol in self._loaded_for[_label(object_id)]:
            if next((rival for rival in same_label if symbol in defined_symbols(rival)), object_id) == object_id:
                return True
        return False


def _last_component(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _label(object_id: ObjectId) -> str:
    """Return `ARCHIVE(MEMBER)` without folders, as the linker's log names a member."""
    return f"{_last_component(object_id.archive)}({_last_component(object_id.member)})"


LINKER = CoffLinker()
