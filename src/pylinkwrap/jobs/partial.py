"""Defines the runners of `--wrapper-prepare` and `--dry-run`, which leave the user's files alone.

Both run the device jobs, because what one job finds often decides the next command. Neither runs a command that
writes the output, so a trial link stands in for the host link.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from pylinkwrap.formats.binary import ByteRange
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.job import Job, Outcome
from pylinkwrap.jobs.runner import Ran, Runner
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.process import NO_REPORTS, Children, Finished
from pylinkwrap.system.workspace import Workspace


class PreparingRunner(Runner):
    """Makes the intermediate files, and skips every command that would write the output."""

    writes_output = False

    def run_for_output(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
        return Finished(0)

    def edit_output(self, path: str, edit: Callable[[str], None]) -> None:
        edit(path)  # its commands go to `run_for_output`

    def remove_output(self, path: str) -> None:
        pass


class DryRun(NamedTuple):
    """What a dry run has to know about the link."""

    folder: str  # where the printed commands keep their intermediate files
    preparation: list[str]  # the command that fills that folder
    without_side_files: Callable[[Job, list[str]], list[str]]  # removes the options that write files of the user's


class DryRunner(PreparingRunner):
    """Works in a temporary folder, and at the end prints the commands that led to the result.

    A command that failed, or whose output a later one replaced, is left out. So all that are printed work.
    """

    def __init__(
        self, workspace: Workspace, cache: Cache, children: Children, echo: Diagnostics, dry_run: DryRun
    ) -> None:
        super().__init__(workspace, cache, children, echo)
        self._dry_run = dry_run
        self._commands: dict[str, list[str]] = {}  # by the output of a job, or by the program that edits the output
        self._needs_preparation = False

    @property
    def runs_every_step(self) -> bool:
        return True

    def perform(self, job: Job) -> Outcome:
        self._commands.pop(job.output, None)
        outcome = self._outcome_of(job)
        self._commands[job.output] = self.command_of(job)
        return outcome

    def _run(self, job: Job, output: str) -> tuple[Finished, str, bool]:
        """Run the job without its side files. If it would have written some, its result is not for the cache."""
        finished, worker, has_side_files = super()._run(job, output)
        argv = self.command_of(job)
        return finished, worker, has_side_files or self._dry_run.without_side_files(job, argv) != argv

    def _execute(self, job: Job, argv: list[str]) -> Ran:
        return super()._execute(job, self._dry_run.without_side_files(job, argv))

    def _tool_variables(self) -> dict[str, str | None]:
        return {**super()._tool_variables(), **NO_REPORTS}

    def _keep_side_file(self, path: str, destination: str) -> None:
        pass

    def show(self, argv: list[str], remark: str = "") -> None:
        pass

    def run_for_output(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
        self._commands.pop(argv[0], None)
        self._commands[argv[0]] = argv
        return Finished(0)

    def write_output(self, path: str, parts: list[ByteRange]) -> None:
        self._needs_preparation = True

    def finish(self) -> None:
        """Print the commands. No other tool writes our own files, so the preparation comes first."""
        folder = self._dry_run.folder
        if self._needs_preparation or self._our_names or self.workspace.origins:
            remark = f"extracts the device code and writes the registration in {folder}"
            super().show(self._dry_run.preparation, remark)
        for argv in self._commands.values():
            super().show(self.workspace.moved_to(folder, argv))
