"""What the linkers that take GNU ld's options do alike."""

from __future__ import annotations

from pylinkwrap.cmdline.line import Additions, HostLine
from pylinkwrap.inputs.archives import Place
from pylinkwrap.inputs.objects import HostObject
from pylinkwrap.linkers.base import Library, Linker, Trial
from pylinkwrap.linkers.members import marks_among_namesakes
from pylinkwrap.linkers.trace import Trace, trial_log

KEEP_BOUNDED_SECTIONS = ["-z", "nostart-stop-gc"]


class ElfLinker(Linker):
    def taken_members(self, trial: Trial) -> set[Place]:
        marks, stop = self.marks(trial), self.early_stop(trial)
        traced = sorted({symbol for symbols in marks.values() for symbol in symbols})
        options = ("--trace", "--trace", "--no-demangle", *(f"--trace-symbol={symbol}" for symbol in traced))
        trace = Trace(trial_log(trial.run(stop._replace(options=options + stop.options))), trial.wanted)
        return {
            place
            for place in trial.wanted
            if (trace.took_definition(place, marks[place]) if place in marks else trace.loaded(place))
        }

    def marks(self, trial: Trial) -> dict[Place, list[str]]:
        """For the members that the trace of files does not identify, the symbols to trace instead."""
        return marks_among_namesakes(trial.wanted, trial.inputs)

    def early_stop(self, trial: Trial) -> Additions:
        """An error that ends the trial once symbols are resolved."""
        return Additions()

    def keep_entries(self, line: HostLine, objects: list[HostObject]) -> list[str]:
        """Nothing refers to an entry but the section's bounds."""
        bounds_do_not_keep = "start-stop-gc" in line.words or "-zstart-stop-gc" in line.words
        return KEEP_BOUNDED_SECTIONS if bounds_do_not_keep else []

    def add_library(self, line: HostLine, library: Library) -> list[str]:
        options = ["--push-state", "-Bdynamic", "--as-needed", *library.paths, "--pop-state"]
        if library.search_dir:
            options.append(f"-L{library.search_dir}")
        if library.rpath:
            options.append(f"-rpath={library.rpath}")
        return options


LINKER = ElfLinker()
