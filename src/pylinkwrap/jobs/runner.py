"""Runners carry out everything that makes a file. This one does it on this machine; `partial.py` has the others."""

from __future__ import annotations

import os
import time
from _thread import allocate_lock, get_ident

from pylinkwrap.errors import JobFailed, Undefined
from pylinkwrap.formats import response
from pylinkwrap.formats.binary import Extent, write_extents
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.failures import typed_failure
from pylinkwrap.jobs.hidden_inputs import asks_for_side_effects
from pylinkwrap.jobs.job import Argument, Extracted, Job, Located, Outcome, Output
from pylinkwrap.jobs.keys import Keys
from pylinkwrap.jobs.messages import with_labels, without_paths
from pylinkwrap.record import Record
from pylinkwrap.system.diagnostics import Diagnostics
from pylinkwrap.system.digests import file_identity, make_key
from pylinkwrap.system.places import listed_folders
from pylinkwrap.system.process import ENGLISH, Children, Finished
from pylinkwrap.system.quoting import shell_line
from pylinkwrap.system.workspace import Workspace, remove_quietly

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Timing(Record):
    tool: str
    thread: int
    start: float
    end: float


class Ran(Record):
    finished: Finished
    worker: str = ""


class RunHere(Exception):
    """A job that was to run elsewhere has to wait for one of this machine's cores after all."""


class Runner:
    def __init__(self, workspace: Workspace, cache: Cache, children: Children, echo: Diagnostics | None = None) -> None:
        """Each command is printed to `echo`."""
        self.workspace, self.children = workspace, children
        self.timings: list[Timing] = []
        self._cache, self._echo = cache, echo
        self.keys = Keys(cache, children.environment)
        self._our_names: set[str] = set()
        self._written: dict[str, tuple[Extent, str]] = {}  # jobs that run side by side may share an input
        self._writing = allocate_lock()

    @property
    def is_verbose(self) -> bool:
        return self._echo is not None

    @property
    def uses_cache(self) -> bool:
        """Kept files should be those that the tools really wrote."""
        return self._cache.reuses_results and not self.workspace.kept_in

    def write(self, name: str, parts: list[Extent]) -> str:
        """An intermediate file."""
        path = self._prepared_path(name)
        write_extents(path, parts)
        return path

    def slots_elsewhere(self, job: Job) -> int:
        """How many such jobs other machines take at once; 0 if it runs here."""
        return 0

    def perform(self, job: Job) -> Outcome:
        output, environment = self._prepared_path(job.output), self.children.environment
        is_cacheable = job.cacheable and self.uses_cache and not asks_for_side_effects(environment)
        identities = _identities(job) if is_cacheable else []
        key = self.keys.of_job(job) if is_cacheable else ""
        if key and (remembered := self._recalled(job, key, output)):
            return remembered
        if is_cacheable and self.keys.misses_inputs_of(job):
            key, job = "", job._replace(unkeyed=())  # the tool's own cache would be stale too
        try:
            finished, worker = self._run(job, output)
        finally:
            side_files = self._hand_over_side_files(job)
        printed = without_paths(finished.printed, job, [self.workspace.path(), self.workspace.scratch()])
        is_portable = not any(path in printed for path in job.reads)  # such a message would be wrong elsewhere
        is_keyed = bool(key) and not side_files and identities == _identities(job)
        if finished.status or not os.path.exists(output):
            failure = _failure(job, finished, printed)
            if is_keyed and job.may_fail and finished.status == 1 and isinstance(failure, Undefined):
                self._cache.remember(_failure_key(job, key), printed)
            raise failure
        content = Extent.of_file(output)
        if is_keyed and is_portable:
            self._cache.store(key, content, printed, evicts=not job.is_part)  # the link of the parts will
        return Outcome(content, with_labels(printed, job), worker=worker)

    def _recalled(self, job: Job, key: str, output: str) -> Outcome | None:
        if job.may_fail and (complaint := self._cache.recall(_failure_key(job, key))):
            raise _failure(job, Finished(1), complaint)
        printed = self._cache.fetch(key, output)
        if printed is None:
            return None
        if self._echo:
            self.show(self.command_of(job), "the result of this command came from the cache")
        return Outcome(Extent.of_file(output), with_labels(printed, job), cached=True)

    def _run(self, job: Job, output: str) -> Ran:
        argv = self.command_of(job)
        self.show(argv)
        remove_quietly(output)
        return self._execute(job, argv)

    def _execute(self, job: Job, argv: list[str]) -> Ran:
        self._write_inputs(job)
        return Ran(self._timed(self._within_limits(argv, job), capture=True, variables=self._tool_variables()))

    def _write_inputs(self, job: Job) -> None:
        with self._writing:
            for file in job.inputs:
                path = self.workspace.path(file.name)
                if file.content.path != path and self._written.get(path) != (file.content, file_identity(path)):
                    self.write(file.name, [file.content])
                    self._written[path] = file.content, file_identity(path)

    def _hand_over_side_files(self, job: Job) -> list[str]:
        """Those that the user's options made the tool write next to our files, where they would be lost."""
        if not job.side_files or self.workspace.kept_in:
            return []
        beginnings = (job.output, *(file.name + "." for file in job.inputs))
        others = (name for name in os.listdir(self.workspace.path()) if name not in self._our_names)
        names = [name for name in others if name.startswith(beginnings) and not name.startswith(job.output + ".tmp")]
        for name in names:
            if os.path.isfile(path := self.workspace.path(name)):
                write_extents(job.side_files + name, [Extent.of_file(path)])
                remove_quietly(path)
        return names

    def run_for_output(
        self, argv: list[str], *, capture: bool, variables: dict[str, str] | None = None
    ) -> Finished | None:
        """A command that writes the user's own files. None if this runner leaves those alone."""
        self.show(argv)
        return self._timed(argv, capture=capture, variables=variables)

    def write_output(self, path: str, parts: list[Extent]) -> None:
        write_extents(path, parts)

    def edit_output(self, path: str, edit: Callable[[str], None]) -> None:
        """Under another name, so that it does not look finished before it is."""
        draft = f"{path}.{os.getpid()}.draft"
        try:
            os.replace(path, draft)
            edit(draft)
            os.replace(draft, path)
        finally:
            remove_quietly(draft)

    def remove_output(self, path: str) -> None:
        remove_quietly(path)

    def command_of(self, job: Job) -> list[str]:
        return [job.program.path, *(self._spell(argument, job) for argument in job.arguments), *job.unkeyed]

    def show(self, argv: list[str], remark: str = "") -> None:
        if self._echo:
            self._echo.write("".join(f"# {line}\n" for line in remark.splitlines()) + shell_line(argv) + "\n")

    def _prepared_path(self, name: str) -> str:
        self._our_names.add(name)
        if self.workspace.kept_in:
            os.makedirs(self.workspace.kept_in, exist_ok=True)
        return self.workspace.path(name)

    def _spell(self, argument: Argument, job: Job) -> str:
        if isinstance(argument, Extracted):
            return argument.prefix + self.workspace.path(argument.name) + argument.suffix
        if isinstance(argument, Output):
            return argument.prefix + self.workspace.path(job.output)
        return argument.text if isinstance(argument, Located) else argument

    def _within_limits(self, argv: list[str], job: Job) -> list[str]:
        if response.command_size(argv) <= response.MAX_COMMAND:
            return argv
        program, *words = argv
        path = self.write(job.output + ".rsp", [Extent.of_bytes(response.render(words, response.NATIVE))])
        return [program, *job.response_option, path] if job.response_option else [program, "@" + path]

    def _tool_variables(self) -> dict[str, str]:
        """Their temporary files go where we clean up, and they start nothing from the working directory."""
        path = os.pathsep.join(listed_folders("PATH"))
        return {**ENGLISH, "TMPDIR": os.path.dirname(self.workspace.scratch()), "PATH": path}

    def _timed(self, argv: list[str], *, capture: bool, variables: dict[str, str] | None) -> Finished:
        start = time.time()
        finished = self.children.run(argv, capture=capture, variables=variables)
        self.timings.append(Timing(os.path.basename(argv[0]), get_ident(), start, time.time()))
        return finished


def _identities(job: Job) -> list[str]:
    """Of the files behind the key. If one changes while the tool runs, the result belongs to no key."""
    return [
        file_identity(path) for path in (*job.reads, *dict.fromkeys(file.content.path for file in job.inputs)) if path
    ]


def _failure_key(job: Job, key: str) -> str:
    """A complaint may name the files that the job reads by their paths."""
    return make_key("failure", [("job", key), *(("path", path) for path in job.reads)])


def _failure(job: Job, finished: Finished, printed: str) -> JobFailed:
    ending = finished.ending if finished.status else "wrote no output"
    headline = f"{job.subject} failed: {os.path.basename(job.program.path)} {ending}"
    return typed_failure(headline, finished.exit_status or 1, with_labels(printed, job))
