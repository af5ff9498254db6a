"""What we need to know of a real linker."""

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

    Ask = Callable[[list[str]], str]  # what the linker prints for those arguments alone


STOP = "pylinkwrap-stop-here"  # names whatever we add to end a trial early
DEFINITIONS = (": definition of ", ": common definition of ")


class Trial(Record):
    """A link into a scratch file, to learn which of the `wanted` lazy objects the linker takes."""

    wanted: list[ObjectId]
    inputs: Inputs
    workspace: Workspace
    run: Callable[[Additions], Finished]
    runs_lto: bool = False  # rather than stopping before it


class TrialResult(Record):
    """What a trial link showed."""

    extracted: list[ObjectId]  # the wanted objects that it took, and any others that it named, in the order of loading
    preempted: tuple[tuple[ObjectId, str], ...] = ()  # weak definitions that lose although the order favours them
    is_guess: bool = False  # LTO has yet to run, and the output has to confirm this


class Library(Record):
    """A runtime's files, to be added to a line."""

    paths: list[str]
    search_dir: str = ""  # for a line that names it without its folder
    rpaths: tuple[str, ...] = ()


class Room(Record):
    options: list[str]
    sections: list[DataSection]  # for an object of ours, which the options refer to
    script: str = ""


class Linker:
    name = "ld"
    habits = SearchRules()
    ranks_by_position = False  # among weak definitions the first on the line wins, not the first loaded
    prefers_weak_to_common = False
    shows_unextracted_members_to_lto = False  # so that their entries and constructors may be in the output
    puts_unusual_sections_first = False  # read-only ones, where patchelf takes them for tables that it may move
    wraps_defined_symbols = False  # --wrap also redirects calls within the object that defines the symbol
    goes_by_first_mention = False  # of a library, for whether it is as-needed
    places_large_sections = True  # so that they do not come between code and its data

    def program(self, line: LinkCommand) -> str:
        """What would take that line on another machine."""
        return self.name

    def builtin_dirs(self, line: LinkCommand, ask: Ask) -> list[str]:
        """Where it looks for libraries without being told."""
        return []

    def keeps_wrapped_references_weak(self, ask: Ask) -> bool:
        """Tell whether under --wrap=f a weak reference to __real_f gives a weak reference to f."""
        return True

    def extracted_members(self, trial: Trial) -> TrialResult:
        raise NotImplementedError

    def needs_lto_to_tell(self, loaded: TrialResult, trial: Trial) -> bool:
        """Whether LTO is likely to change what a trial without it showed, or in a way that no output shows."""
        return False

    def keep_entries(self, line: LinkCommand, objects: list[HostObject]) -> list[str]:
        """The options without which it would drop the objects' entries."""
        raise NotImplementedError

    def make_room(self, sections: dict[str, int]) -> Room:
        """What sections of these sizes need, if they are very large."""
        return Room([], [])

    def add_library(self, line: LinkCommand, library: Library) -> list[str]:
        raise NotImplementedError


def trial_log(finished: Finished, progress: tuple[str, ...] = DEFINITIONS) -> str:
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
