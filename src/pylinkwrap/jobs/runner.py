"""Defines `Runner`, which carries out everything that makes a file, on this machine.

`partial.py` has the runners that make no output, and `distributed.py` the one that uses a cluster.
"""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, get_ident

from pylinkwrap.formats import response
from pylinkwrap.formats.binary import ByteRange, write_ranges
from pylinkwrap.jobs.cache import NO_SLOT, Cache, Slot
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics, as_comment
from pylinkwrap.system.identity import file_identity
from pylinkwrap.system.places import listed_folders
from pylinkwrap.system.process import ENGLISH, Children, Finished
from pylinkwrap.system.quoting import shell_line
from pylinkwrap.system.workspace import Workspace, remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from pylinkwrap.jobs.cache import Input, Value
    from pylinkwrap.jobs.job import Job, Outcome, Program
    from pylinkwrap.jobs.keys import Keys
    from pylinkwrap.jobs.results import Results


class Timing(Record):
    """When one tool ran, for the time trace."""

    tool: str
    thread: int
    start: float
    end: float
    files: tuple[str, ...] = ()


class Ran(Record):
    """How a job's tool ended, and the worker that ran it if that was another machine."""

    finished: Finished
    worker: str = ""


class RunHere(Exception):
    """A job that was to run elsewhere has to wait for one of this machine's cores after all."""


class Runner:
    """Runs the jobs and the host linker of one link, and writes its files."""

    writes_output = True

    def __init__(self, workspace: Workspace, cache: Cache, children: Children, echo: Diagnostics | None = None) -> None:
        """Make a runner. If `echo` is given, each command is printed to it."""
        self.workspace = workspace
        self.children = children
        self.timings: list[Timing] = []
        self.cache = cache
        self._echo = echo
        self.shows_plain_links = True
        self._known_results: Results | None = None
        self._our_names: set[str] = set()
        self._written: dict[str, tuple[ByteRange, str]] = {}  # jobs that run side by side may share an input
        self._writing = allocate_lock()

    @property
    def is_verbose(self) -> bool:
        return self._echo is not None

    @property
    def keys(self) -> Keys:
        """Return the maker of cache keys for this runner's jobs."""
        return self._results().keys

    @property
    def runs_every_step(self) -> bool:
        """Tell whether the user wants to see all intermediate files or commands, so that no step may be skipped."""
        return bool(self.workspace.kept_in)

    @property
    def uses_cache(self) -> bool:
        """Tell whether a remembered value may take the place of the steps that would compute it."""
        return self.cache.reuses_results and not self.runs_every_step

    def memo(
        self, purpose: str, inputs: Sequence[Input | ByteRange], tools: list[Program], compute: Callable[[], Value]
    ) -> Value:
        """Return the value that `compute` gets from these inputs and tools, from the cache if `uses_cache` allows.

        A ByteRange among the inputs counts by its content, and so does each tool. So another machine finds the value
        too.
        """
        if not self.uses_cache:
            return NO_SLOT.value_or(compute)
        return self.slot(purpose, inputs, tools).value_or(compute)

    def slot(self, purpose: str, inputs: Sequence[Input | ByteRange], tools: list[Program]) -> Slot:
        """Return the place in the cache that `memo` would use. It stays empty unless `uses_cache` holds."""
        key = self.keys.of_value(purpose, inputs, tools)
        return Slot(self.cache if self.uses_cache else None, key)

    def write(self, name: str, parts: list[ByteRange]) -> str:
        """Write an intermediate file, and return its path."""
        path = self._prepared_path(name)
        write_ranges(path, parts)
        return path

    def link_to(self, target: str, name: str) -> None:
        """Make a symbolic link among the intermediate files."""
        path = self._prepared_path(name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        remove_quietly(path)
        os.symlink(os.path.abspath(target), path)

    def slots_elsewhere(self, job: Job) -> int:
        """Return how many such jobs other machines can take at once, or 0 if the job runs here."""
        return 0

    def perform(self, job: Job) -> Outcome:
        """Return the outcome of a job, from the cache or from a run. Raise JobFailed if the tool fails."""
        outcome = self._outcome_of(job)
        if outcome.cached and self._echo:
            self.show(self.command_of(job), "the result of this command came from the cache")
        return outcome

    def _outcome_of(self, job: Job) -> Outcome:
        """Return a job's outcome, from a stored result if there is one, or else by running its tool."""
        return self._results().outcome(job, self._prepared_path(job.output), self._run)

    def finish(self) -> None:
        """Do what is left when the link has ended, whether it failed or not."""

    def has_stored(self, job: Job) -> bool:
        """Tell whether the cache has the result of a job."""
        return self._results().has(job)

    def derive_result(self, job: Job, earlier_key: str, edit: Callable[[ByteRange], ByteRange | None]) -> None:
        """Put a result for a job into the cache by editing that of an earlier job. See `Results.derive`."""
        self._results().derive(job, earlier_key, edit)

    def _results(self) -> Results:
        """Return the store of job results, which is created on first use."""
        from pylinkwrap.jobs.results import Results  # a plain link has no jobs

        uses_cache = self.cache.reuses_results and not self.workspace.kept_in  # kept files are to be the tools' own
        with self._writing:
            self._known_results = self._known_results or Results(
                self.cache, self.workspace, self.children.environment, uses_cache=uses_cache
            )
        return self._known_results

    def _run(self, job: Job, output: str) -> tuple[Finished, str, bool]:
        """Run a job. Return how the tool ended, the worker that ran it, and whether it wrote side files."""
        argv = self.command_of(job)
        self.show(argv)
        remove_quietly(output)
        try:
            finished, worker = self._execute(job, argv)
        finally:
            side_files = self._hand_over_side_files(job)
        return finished, worker, bool(side_files)

    def _execute(self, job: Job, argv: list[str]) -> Ran:
        """Write a job's inputs, and run its tool."""
        self._write_inputs(job)
        argv = self._within_limits(argv, job)
        variables = self._tool_variables() | dict.fromkeys(job.hidden_variables)
        finished = self._timed(argv, job.files, capture=True, variables=variables)
        if not finished.status:
            from pylinkwrap.jobs.memory import record_peak  # a plain link has no jobs

            record_peak(job, finished.peak_memory, self.cache)
        return Ran(finished)

    def _write_inputs(self, job: Job) -> None:
        """Write a job's input files into the workspace, except those that are already there."""
        with self._writing:
            for file in job.inputs:
                if not self._is_in_place(file.name, file.content):
                    self._written[file.name] = file.content, file_identity(self.write(file.name, [file.content]))

    def _is_in_place(self, name: str, content: ByteRange) -> bool:
        """Tell whether the workspace already has a file of this name with this content."""
        if content.path and content.path == self.workspace.path(name):
            return True
        return name in self._written and self._written[name] == (content, file_identity(self.workspace.path(name)))

    def _hand_over_side_files(self, job: Job) -> list[str]:
        """Move the other files that a tool wrote, such as optimisation remarks, to beside the output. Return their
        names.

        The tool writes them next to our temporary files, where they would be lost.
        """
        if not job.side_files or self.workspace.kept_in:
            return []
        beginnings = (job.output, *(file.name + "." for file in job.inputs))
        others = (name for name in os.listdir(self.workspace.path()) if name not in self._our_names)
        names = [name for name in others if name.startswith(beginnings) and not name.startswith(job.output + ".tmp")]
        for name in names:
            if os.path.isfile(path := self.workspace.path(name)):
                self._keep_side_file(path, job.side_files + name)
                remove_quietly(path)
        return names

    def _keep_side_file(self, path: str, destination: str) -> None:
        """Copy a file that a tool wrote besides its output to where the user asked for it."""
        write_ranges(destination, [ByteRange.of_file(path)])

    def run_for_output(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None) -> Finished:
        """Run a command that writes the user's own files, such as the host link."""
        if self._our_names or self.shows_plain_links:
            self.show(argv)
        return self._timed(argv, (), capture=capture, variables=variables)

    def write_output(self, path: str, parts: list[ByteRange]) -> None:
        """Write the link's output ourselves, as for a fat binary."""
        write_ranges(path, parts)

    def edit_output(self, path: str, edit: Callable[[str], None]) -> None:
        """Let `edit` change the output. Meanwhile the file has another name, so that no build takes it for finished."""
        draft = f"{path}.{os.getpid()}.draft"
        try:
            os.replace(path, draft)
            edit(draft)
            os.replace(draft, path)
        finally:
            remove_quietly(draft)

    def remove_output(self, path: str) -> None:
        """Remove a file that the link has written for the user."""
        remove_quietly(path)

    def command_of(self, job: Job) -> list[str]:
        """Return a job's command line, with the paths that its files have in the workspace."""
        return job.command(self.workspace.path)

    def show(self, argv: list[str], remark: str = "") -> None:
        """Print a command if the user asked to see commands, after `remark` as a comment."""
        if self._echo:
            self._echo.write(as_comment(remark) + shell_line(argv) + "\n")

    def _prepared_path(self, name: str) -> str:
        """Return the path of an intermediate file, and remember that the name is ours."""
        self._our_names.add(name)
        if self.workspace.kept_in:
            os.makedirs(os.path.dirname(self.workspace.path(name)), exist_ok=True)
        return self.workspace.path(name)

    def _within_limits(self, argv: list[str], job: Job) -> list[str]:
        """Return the command, with its arguments in a response file if it would be too long."""
        if response.command_size(argv) <= response.MAX_COMMAND:
            return argv
        program, *words = argv
        path = self.write(job.output + ".rsp", [ByteRange.of_bytes(response.render(words, response.NATIVE))])
        return [program, *job.response_option, path] if job.response_option else [program, "@" + path]

    def _tool_variables(self) -> dict[str, str | None]:
        """Return the variables that put a tool's temporary files into our folder, and keep the working directory off
        its PATH.
        """
        path = os.pathsep.join(listed_folders("PATH"))
        return {**ENGLISH, "TMPDIR": os.path.dirname(self.workspace.scratch()), "PATH": path}

    def _timed(
        self, argv: list[str], files: tuple[str, ...], *, capture: bool, variables: Mapping[str, str | None] | None
    ) -> Finished:
        """Run a command, and record in `timings` when it ran."""
        start = time.time()
        finished = self.children.run(argv, capture=capture, variables=variables)
        self.timings.append(Timing(os.path.basename(argv[0]), get_ident(), start, time.time(), files))
        return finished
