"""Defines the runner that sends the partitions of an incremental link to a cluster.

All other jobs run on this machine, and so does any partition that fails on the cluster.
"""

from __future__ import annotations

import time
from _thread import get_ident
from collections.abc import Callable
from typing import Any

from pylinkwrap import __version__
from pylinkwrap.formats.binary import ByteRange, write_ranges
from pylinkwrap.jobs.cluster import Cluster
from pylinkwrap.jobs.hidden_inputs import settings_of_tools
from pylinkwrap.jobs.job import Job
from pylinkwrap.jobs.runner import Ran, RunHere, Runner, Timing
from pylinkwrap.system.process import Finished

_FEWEST_SLOTS = 8


def _can_leave(job: Job) -> bool:
    """Tell whether a job may run on another machine, which gets only the job's own input files."""
    return job.is_partition and not job.stays_here and not job.reads


class DistributedRunner(Runner):
    """A runner that sends the jobs that can run elsewhere to the workers of a Dask cluster."""

    open_cluster: Callable[[], Cluster]
    _cluster: Cluster | None = None

    @property
    def cluster(self) -> Cluster:
        """Return the cluster, opening it on first use. That happens on the main thread, before any partition runs."""
        self._cluster = self._cluster or self.open_cluster()
        return self._cluster

    def slots_elsewhere(self, job: Job) -> int:
        """Return twice the number of the workers' threads, so that no worker waits for its next job to arrive."""
        if not _can_leave(job) or self.cluster.is_lost:
            return 0
        return max(2 * self.cluster.thread_count, _FEWEST_SLOTS)

    def _execute(self, job: Job, argv: list[str]) -> Ran:
        """Run a job on a worker if it can leave this machine. Raise RunHere if no worker gives a result."""
        if not _can_leave(job):
            return super()._execute(job, argv)
        if self.keys.misses_inputs_of(job):
            raise RunHere
        request = self._request(job, argv)
        start = time.time()
        while (answer := self.cluster.call(request)) and answer["refusal"]:
            self.cluster.refuse(answer["worker"], answer["refusal"])
        if not answer or answer["output"] is None:
            raise RunHere  # if the fault is the code's, it will show here too
        write_ranges(self.workspace.path(job.output), [ByteRange.of_bytes(answer["output"])])
        self.timings.append(
            Timing(f"{job.program.role} on {answer['worker']}", get_ident(), start, time.time(), job.files)
        )
        return Ran(Finished(0, answer["printed"]), answer["worker"])

    def _request(self, job: Job, argv: list[str]) -> dict[str, Any]:
        """Return the message that asks a worker to run a job. `commands/worker.py` describes its fields."""
        program = job.program
        return {
            "pylinkwrap": __version__,
            "role": program.role,
            "program": [program.path, program.version, list(program.parts)],
            "key": self.keys.of_program(program),
            "settings": settings_of_tools(self.children.environment),
            "folder": self.workspace.path(),
            "arguments": argv[1:],
            "inputs": {file.name: bytes(file.content.view()) for file in job.inputs},
            "output": job.output,
        }
