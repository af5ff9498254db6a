"""Gets a job's outcome from the cache, or else runs the job and stores the outcome if that is safe."""

from __future__ import annotations

import os

from pylinkwrap.errors import JobFailed, Undefined
from pylinkwrap.formats.binary import ByteRange, read_file, write_ranges
from pylinkwrap.jobs.cache import Cache
from pylinkwrap.jobs.cache_folder import SCANS
from pylinkwrap.jobs.failures import may_lack_memory, ran_out, typed_failure
from pylinkwrap.jobs.hidden_inputs import asks_for_side_effects
from pylinkwrap.jobs.job import Job, Outcome
from pylinkwrap.jobs.keys import Keys
from pylinkwrap.jobs.messages import with_labels, without_paths
from pylinkwrap.system.digests import make_key
from pylinkwrap.system.identity import file_identity
from pylinkwrap.system.process import Finished
from pylinkwrap.system.workspace import Workspace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # Runs a job. Returns how the tool ended, the worker that ran it, and whether it wrote other files too.
    Run = Callable[[Job, str], tuple[Finished, str, bool]]


class Results:
    """Stands between the jobs of a link and the cache."""

    def __init__(self, cache: Cache, workspace: Workspace, environment: dict[str, str], *, uses_cache: bool) -> None:
        self._cache = cache
        self._workspace = workspace
        self._uses_cache = uses_cache and not asks_for_side_effects(environment)
        self.keys = Keys(cache, environment)

    def outcome(self, job: Job, output: str, run: Run) -> Outcome:
        """Return the outcome of a job, with its result at the path `output`. Raise JobFailed if the tool fails."""
        is_cacheable = job.cacheable and self._uses_cache
        identities = _identities(job) if is_cacheable else []
        key = self.keys.of_job(job) if is_cacheable else ""
        if key and (remembered := self._recalled(job, key, output)):
            return remembered

        if any(file.make for file in job.inputs):
            job = job.with_inputs_made()
            identities = _identities(job)
        if is_cacheable and self.keys.misses_inputs_of(job):
            key = ""
            job = job._replace(unkeyed=())  # the tool's own cache would be stale too

        finished, worker, has_side_files = run(job, output)
        printed = without_paths(finished.printed, job, [self._workspace.path(), self._workspace.scratch()])
        is_portable = not any(path in printed for path in job.reads)  # such a message would be wrong elsewhere
        is_keyed = bool(key) and not has_side_files and identities == _identities(job)
        if finished.status or not os.path.exists(output):
            failure = _failure(job, finished, printed)
            if is_keyed and job.may_fail and not ran_out(finished) and isinstance(failure, Undefined):
                self._cache.remember(_failure_key(job, key), printed)
            raise failure

        content = ByteRange.of_file(output)
        if is_keyed and is_portable:
            self._cache.store(key, [content], printed)
            if job.output_folder:
                self._cache.remember(_folder_key(key), _files_in(job.output_folder), SCANS)
        return Outcome(content, with_labels(printed, job), worker=worker)

    def has(self, job: Job) -> bool:
        """Tell whether the cache has the result of a job."""
        return job.cacheable and self._uses_cache and self._cache.has(self.keys.of_job(job))

    def derive(self, job: Job, earlier_key: str, edit: Callable[[ByteRange], ByteRange | None]) -> None:
        """Store a result for a job without running it, by editing the result that is stored under `earlier_key`.

        Nothing is stored if that result is gone, or if `edit` returns None.
        """
        path = self._workspace.scratch("earlier-" + job.output)
        printed = self._cache.fetch(earlier_key, path)
        content = None if printed is None else edit(ByteRange.of_file(path))
        if printed is None or content is None:
            return

        key = self.keys.of_job(job)
        self._cache.store(key, [content], printed)
        if job.output_folder:
            self._cache.remember(_folder_key(key), self._cache.recall(_folder_key(earlier_key), SCANS), SCANS)

    def _restore_folder(self, job: Job, key: str) -> bool:
        """Write the stored files of a job's output folder again, and tell whether that was possible."""
        files = self._cache.recall(_folder_key(key), SCANS)
        if files is None:
            return False
        for name, content in files.items():
            os.makedirs(job.output_folder, exist_ok=True)
            write_ranges(os.path.join(job.output_folder, name), [ByteRange.of_bytes(content)])
        return True

    def _recalled(self, job: Job, key: str, output: str) -> Outcome | None:
        """Return the cached outcome of a job, or None. If the cache has the job's failure, raise that."""
        if job.may_fail and (complaint := self._cache.recall(_failure_key(job, key))):
            raise _failure(job, Finished(1), complaint)
        if job.output_folder and not self._restore_folder(job, key):
            return None
        printed = self._cache.fetch(key, output)
        return None if printed is None else Outcome(ByteRange.of_file(output), with_labels(printed, job), cached=True)


def _identities(job: Job) -> list[str]:
    """Return the stat signatures of a job's input files.

    If one changes while the tool runs, the result is not cached.
    """
    input_paths = dict.fromkeys(file.content.path for file in job.inputs)
    return [file_identity(path) for path in (*job.reads, *input_paths) if path]


def _folder_key(key: str) -> str:
    """Return the key of the files in a job's output folder, given the job's key."""
    return make_key("output folder", [("job", key)])


def _files_in(folder: str) -> dict[str, bytes]:
    """Return the contents of the .dwo files in a folder, by their names."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {name: bytes(read_file(os.path.join(folder, name))) for name in names if name.endswith(".dwo")}


def _failure_key(job: Job, key: str) -> str:
    """Return the key of a job's failure. It includes the paths that the job reads, since an error may name them."""
    return make_key("failure", [("job", key), *(("path", path) for path in job.reads)])


def _failure(job: Job, finished: Finished, printed: str) -> JobFailed:
    """Return the error for a job whose tool failed or wrote nothing. It names the user's files, not our copies."""
    ending = finished.ending if finished.status else "wrote no output"
    headline = f"{job.subject} failed: {os.path.basename(job.program.path)} {ending}"
    failure = typed_failure(headline, finished.exit_status or 1, with_labels(printed, job))
    failure.program = job.program.path
    failure.may_lack_memory = may_lack_memory(finished)
    return failure
