"""Decides whether one more job fits into memory beside those that are running."""

from __future__ import annotations

import os

from pylinkwrap.jobs.cache import Cache, Slot, key_of
from pylinkwrap.jobs.job import Job
from pylinkwrap.system.memory import available_memory

# A tool needs about this much to start. For a smaller peak, nothing is recorded.
_SMALL_JOB = 128 << 20
# The first guess for a job that has not run before. LTO takes about this many times the size of its bitcode.
_BYTES_FOR_EACH_INPUT_BYTE = 20
_ROOM_TO_GROW = 1.1


def record_peak(job: Job, peak: int, cache: Cache) -> None:
    """Remember how many bytes of memory a job has needed, for the next link."""
    if peak > _SMALL_JOB:
        _slot_for(job, cache).save(peak)


def expected_peak(job: Job, cache: Cache) -> int:
    """Return a little more memory than a job needed the last time, or else a guess from the size of its inputs."""
    if recorded := _slot_for(job, cache).load():
        return int(recorded * _ROOM_TO_GROW)
    return _SMALL_JOB + _BYTES_FOR_EACH_INPUT_BYTE * sum(file.content.size for file in job.inputs)


def _slot_for(job: Job, cache: Cache) -> Slot:
    """Return the place for a job's peak. The key has names and no contents, so that it outlasts an edit."""
    labels = [file.label for file in job.inputs]
    return Slot(cache, key_of("peak memory", [os.getcwd(), job.program.path, job.output, labels[:1], labels[-1:]], []))


class MemoryBudget:
    """The memory that the running jobs of one link may share.

    A job that has just started does not use its memory yet. So each job counts with its expected peak, against the
    memory that was available when no job was running.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._peaks: dict[str, int] = {}  # by the name of each job's output
        self._total: int | None = None

    def has_room(self, job: Job, running: list[Job]) -> bool:
        """Tell whether a job may start now. The first one always may."""
        if not running:
            self._total = available_memory()
            return True
        if self._total is None:
            return True

        needed = self._peak_of(job)
        if needed + sum(map(self._peak_of, running)) > self._total:
            return False
        return needed <= (available_memory() or 0)  # another link of the build may have taken some meanwhile

    def _peak_of(self, job: Job) -> int:
        if job.output not in self._peaks:
            self._peaks[job.output] = expected_peak(job, self._cache)
        return self._peaks[job.output]
