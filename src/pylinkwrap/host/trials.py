"""This module runs trial links: the real linker writes a scratch file, so that we learn what only it can tell.

The main use is to learn which archive members the host link extracts.
"""

from __future__ import annotations

from pylinkwrap.errors import ToolFailed
from pylinkwrap.formats.binary import ObjectId
from pylinkwrap.formats.object_file import ELF
from pylinkwrap.host.arguments.line import RELOCATABLE, Additions
from pylinkwrap.host.arguments.side_files import variables_without_side_files, without_side_files
from pylinkwrap.host.inputs.collect import Inputs
from pylinkwrap.host.linkers.base import Linker, Trial, TrialResult, has_resolved_symbols
from pylinkwrap.host.real import RealLinker
from pylinkwrap.host.trial_memory import remembered_trial
from pylinkwrap.jobs.failures import ran_out
from pylinkwrap.system.process import ENGLISH, Finished
from pylinkwrap.system.workspace import remove_quietly


def extracted_members(
    wanted: list[ObjectId],
    inputs: Inputs,
    linker: RealLinker,
    search_dirs: list[str],
    *,
    may_guess: bool,
) -> TrialResult:
    """Return which of the `wanted` archive members the linker extracts, from the cache or from a trial link.

    `search_dirs` are the library folders that the command line needs from us to link at all. With `may_guess`, the
    trial may stop before host LTO, and the real link's output then has to confirm the answer.
    """

    def run_trial() -> tuple[TrialResult, bool]:
        trial_linker = TrialLinker(linker, search_dirs)
        trial = Trial(wanted, inputs, linker.runner.workspace, trial_linker.run)
        return _run_trials(linker.flavour, trial, may_guess=may_guess), trial_linker.has_resolved_symbols

    return remembered_trial(inputs, linker, run_trial, may_guess=may_guess)


def _run_trials(flavour: Linker, trial: Trial, *, may_guess: bool) -> TrialResult:
    """Return the extracted members. With `may_guess`, first try to do without host LTO, which is slow."""
    command = trial.inputs.command
    if not trial.inputs.has_lto:
        return flavour.extracted_members(trial)
    if may_guess and command.container == ELF and command.output_kind != RELOCATABLE:
        loaded = flavour.extracted_members(trial)
        if not flavour.needs_lto_to_tell(loaded, trial):
            return loaded._replace(is_guess=True)
    return flavour.extracted_members(trial._replace(runs_lto=True))


class TrialLinker:
    """Runs the user's link so that it writes the file `output` in our scratch folder, and none of the user's files."""

    def __init__(self, linker: RealLinker, search_dirs: list[str], unwanted: tuple[str, ...] = ()) -> None:
        """Prepare the command line. `unwanted` are the names of more linker options to leave out."""
        self._workspace = linker.runner.workspace
        self._children = linker.runner.children
        self._invocation = without_side_files(linker.invocation, self._workspace.scratch(), unwanted)
        self._options = [f"-L{folder}" for folder in search_dirs]
        self.output = self._workspace.scratch("trial.exe")
        self.has_resolved_symbols = True  # every run got far enough to be believed next time

    def run(self, additions: Additions) -> Finished:
        """Link with these additions, and return what the linker printed, in English."""
        workspace = self._workspace
        all_additions = additions._replace(options=(*self._options, *additions.options), output=self.output)
        argv = self._invocation.argv_with(all_additions, lambda text: workspace.write_scratch("trial.rsp", text))
        variables = {
            **variables_without_side_files(self._children.environment),
            **ENGLISH,
            "TMPDIR": workspace.scratch(),
        }
        remove_quietly(self.output)
        finished = self._children.run(argv, capture=True, variables=variables)
        if ran_out(finished):  # what it traced until then is only a part
            headline = f"{self._invocation.linker} {finished.ending} while it chose archive members"
            raise ToolFailed("\n".join([headline, *finished.stderr.splitlines()[-3:]]), finished.exit_status)
        self.has_resolved_symbols = self.has_resolved_symbols and has_resolved_symbols(finished)
        return finished
