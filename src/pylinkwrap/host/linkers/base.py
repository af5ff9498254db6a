"""This module defines the questions that we ask about every real linker, and the values in the answers."""

from __future__ import annotations

from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.host.arguments.line import Additions, LinkCommand
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.inputs.objects import HostObject
from pylinkwrap.host.inputs.search import SearchRules
from pylinkwrap.jobs.failures import read_complaints
from pylinkwrap.record import Record
from pylinkwrap.system.process import Finished
from pylinkwrap.system.workspace import Workspace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pylinkwrap.formats.data_object import DataSection

    Ask = Callable[[list[str]], str]  # returns what the linker prints when run with just these arguments


STOP = "pylinkwrap-stop-here"  # the name of any file or symbol that we add to end a trial link early
DEFINITIONS = (": definition of ", ": common definition of ")  # as --trace-symbol prints them


class Trial(Record):
    """A link into a scratch file, to learn which of the `wanted` lazy objects the linker extracts."""

    wanted: list[ObjectId]
    inputs: Inputs
    workspace: Workspace
    run: Callable[[Additions], Finished]
    runs_lto: bool = False  # the trial runs host LTO, rather than stopping before it


class TrialResult(Record):
    """What a trial link showed."""

    # the wanted objects that it extracted, and any others that it named, in the order of loading
    extracted: list[ObjectId]
    preempted: tuple[tuple[ObjectId, str], ...] = ()  # weak definitions that lose although the order favours them
    is_guess: bool = False  # the trial stopped before LTO, so the output has to confirm the result


class Library(Record):
    """The files of a runtime library that we add to the command line."""

    paths: list[str]
    search_dir: str = ""  # a folder for -L, if the command line names the library without its folder
    rpaths: tuple[str, ...] = ()


class Room(Record):
    """What a linker needs to place very large sections away from the program's code and data."""

    options: list[str]
    sections: list[DataSection]  # sections to add to an object of ours, which the options refer to
    script: str = ""  # the text of a linker script to add


class Linker:
    """One flavour of real linker. Each subclass overrides what its linker does differently."""

    name = "ld"
    search_rules = SearchRules()
    ranks_by_position = False  # among weak definitions the first on the command line wins, not the first loaded
    prefers_weak_to_common = False
    # its LTO plugin may load members that are not extracted, whose entries and constructors then reach the output
    shows_unextracted_members_to_lto = False
    # it puts unusual read-only sections first, where patchelf takes them for tables that it may move
    puts_unusual_sections_first = False
    separates_writable_sections = False  # it does not merge a writable section with a read-only one of the same name
    wraps_defined_symbols = False  # --wrap also redirects calls within the object that defines the symbol
    goes_by_first_mention = False  # the first mention of a library decides whether --as-needed applies to it
    places_large_sections = True  # by itself, it keeps large sections from coming between code and its data

    def program(self, line: LinkCommand) -> str:
        """Return the name of a program that would accept this command line on another machine."""
        return self.name

    def builtin_dirs(self, line: LinkCommand, ask: Ask) -> list[str]:
        """Return the folders that the linker searches for libraries without being told."""
        return []

    def keeps_wrapped_references_weak(self, ask: Ask) -> bool:
        """Tell whether under --wrap=f a weak reference to __real_f gives a weak reference to f."""
        return True

    def extracted_members(self, trial: Trial) -> TrialResult:
        """Run the trial link, and return the objects that the linker extracted."""
        raise NotImplementedError

    def needs_lto_to_tell(self, loaded: TrialResult, trial: Trial) -> bool:
        """Tell whether LTO is likely to change what a trial without it showed, or may change it in a way that no output
        shows.
        """
        return False

    def keep_entries(self, line: LinkCommand, objects: list[HostObject]) -> list[str]:
        """Return the options without which the linker would drop the objects' entries."""
        raise NotImplementedError

    def make_room(self, sections: dict[str, int]) -> Room:
        """Return what the linker needs to place very large sections, which are given by name and size."""
        return Room([], [])

    def add_library(self, line: LinkCommand, library: Library) -> list[str]:
        """Return the options that link a runtime library."""
        raise NotImplementedError


def trial_log(finished: Finished, progress: tuple[str, ...] = DEFINITIONS) -> str:
    """Return what a trial link printed.

    Raise ToolFailed if the linker gave up before it resolved any symbol, since the real link would fail in the same
    way. A line that contains one of the `progress` phrases is a trace, not an error.
    """
    messages = [line for line in finished.stderr.splitlines() if STOP not in line]

    def is_error(line: str) -> bool:
        return ": " in line and not any(phrase in line for phrase in progress)

    is_only_errors = all(map(is_error, messages))
    if finished.status and messages and not finished.stdout and is_only_errors:
        complaints = read_complaints("\n".join(messages))
        if not complaints.undefined and not complaints.duplicate:
            raise ToolFailed("\n".join(messages), finished.exit_status)
    return finished.stdout + "\n" + finished.stderr


def has_resolved_symbols(finished: Finished) -> bool:
    """Tell whether a trial link surely resolved its symbols: it succeeded, met our stop, or reported undefined ones."""
    if not finished.status or STOP in finished.stderr or "Unknown command line argument '-nop'" in finished.stderr:
        return True
    return bool(read_complaints(finished.stderr).undefined)
