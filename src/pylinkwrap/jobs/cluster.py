"""Runs a function on a Dask cluster. If anything goes wrong there, the caller gets None and does the work itself."""

from __future__ import annotations

import logging
import os
import threading
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from pylinkwrap.errors import UsageError
from pylinkwrap.system.diagnostics import Diagnostics

_CONNECTING_SECONDS = 5
_SILENT_SECONDS = 5  # ten of a worker's heartbeats; Dask slows those down in a large cluster
_POLL_SECONDS = 0.25


class Cluster:
    """A connection to a Dask scheduler. It is made on first use, so a link that finds all in the cache never connects.

    Any of Dask's calls can block for ever once its peer has stopped. So helper threads make those calls, and the link
    only waits for as long as the heartbeats go on.
    """

    def __init__(self, address: str, function: Callable[[Any], Any], diagnostics: Diagnostics) -> None:
        if find_spec("distributed") is None:
            raise UsageError("--device-workers needs Dask; install pylinkwrap with its extra [dask]")
        self._address = address
        self._function = function
        self._diagnostics = diagnostics
        self._client: Any = None
        self._threads: dict[str, int] = {}  # of each worker that is alive and not paused
        self._holders: dict[str, list[str]] = {}  # of each of our tasks, the workers that have it
        self._tasks: set[str] = set()
        self._heartbeats: dict[str, tuple[float, float]] = {}  # each worker's last, by its clock and by ours
        self._refused: set[str] = set()
        self._last_heard: float | None = None  # of the scheduler; None while Dask is being imported
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._starting = threading.Lock()
        self._complaining = threading.Lock()
        self._has_answered = threading.Event()
        self.is_lost = False

    @property
    def thread_count(self) -> int:
        """Return how many jobs the usable workers can run at once."""
        return sum(self._threads.get(worker, 0) for worker in self._workers())

    def _workers(self) -> list[str]:
        """Return the addresses of the workers that have not refused our jobs."""
        return sorted(self._threads.keys() - self._refused)

    def refuse(self, worker: str, reason: str) -> None:
        """Send no more work to this worker, and warn once."""
        with self._complaining:
            if worker not in self._refused:
                self._diagnostics.warn(f"the worker {worker} is refused: {reason}")
            self._refused.add(worker)

    def give_up(self, reason: str) -> None:
        """Send no more work to the cluster, and warn once. `reason` continues "the cluster ..."."""
        with self._complaining:
            if not self.is_lost:
                self._diagnostics.warn(f"the cluster at {self._address} {reason}; the link goes on locally")
            self.is_lost = True

    def call(self, argument: Any) -> Any:
        """Return what the function returns on one of the workers, or None.

        If a worker falls silent, another gets the call.
        """
        with self._starting:
            if self._listener.ident is None:
                self._listener.start()
        while not self._has_answered.wait(_POLL_SECONDS) and self._is_alive():
            pass
        while self._is_alive():
            if not (workers := self._workers()):
                self.give_up("has no worker that can do the work")
            elif answers := self._try_on(workers, argument):
                return answers[0]
        return None

    def _is_alive(self) -> bool:
        """Tell whether the scheduler still answers. Give up if it has been silent for too long."""
        patience = _SILENT_SECONDS + (0 if self._has_answered.is_set() else _CONNECTING_SECONDS)
        if self._last_heard is not None and time.monotonic() - self._last_heard > patience:
            self.give_up("does not answer")
        return not self.is_lost

    def _try_on(self, workers: list[str], argument: Any) -> list[Any]:
        """Run the function on one of these workers, and return a list with its answer.

        The list is empty if that worker has died. A long job on a live worker is waited for.
        """
        answers: list[Any] = []
        task = f"pylinkwrap-{os.urandom(16).hex()}"
        is_abandoned = threading.Event()
        self._tasks.add(task)
        asking = threading.Thread(target=self._ask, args=(task, argument, workers, answers, is_abandoned), daemon=True)
        asking.start()
        while asking.is_alive() and self._is_alive() and self._has_live_worker(task, workers):
            asking.join(_POLL_SECONDS)
        is_abandoned.set()
        self._tasks.discard(task)
        return answers[:1]

    def _has_live_worker(self, task: str, workers: list[str]) -> bool:
        """Tell whether the worker that has the task is alive, or if none has it yet, any that may get it."""
        return not self._threads.keys().isdisjoint(self._holders.get(task) or workers)

    def _listen(self) -> None:
        """Connect to the scheduler, and keep asking it for the state of its workers.

        This runs on a thread of its own.
        """
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
        try:
            from distributed import Client  # it takes most of a second

            self._last_heard = time.monotonic()
            location = {"scheduler_file" if os.path.isfile(self._address) else "address": self._address}
            connect: Any = Client
            self._client = connect(**location, timeout=_CONNECTING_SECONDS, set_as_default=False)
            while not self.is_lost:
                self._note(*self._client.run_on_scheduler(survey, list(self._tasks)))
                self._has_answered.set()
                time.sleep(_POLL_SECONDS)
        except BaseException as error:  # asyncio's cancellation is no Exception
            self.give_up("was lost" if self._has_answered.is_set() else f"cannot be reached ({_first_line(error)})")

    def _note(self, workers: dict[str, tuple[int, float]], holders: dict[str, list[str]]) -> None:
        """Record the scheduler's answer. A worker counts as alive while its heartbeat keeps changing."""
        now = self._last_heard = time.monotonic()
        for worker, (_, heartbeat) in workers.items():
            if self._heartbeats.get(worker, (None,))[0] != heartbeat:
                self._heartbeats[worker] = heartbeat, now
        earliest = now - _SILENT_SECONDS - len(workers) / 10
        self._threads = {
            name: threads for name, (threads, _) in workers.items() if self._heartbeats[name][1] > earliest
        }
        self._holders = holders

    def _ask(
        self, task: str, argument: Any, workers: list[str], answers: list[Any], is_abandoned: threading.Event
    ) -> None:
        """Submit a task, and add its result to `answers`, or None if it fails. This runs on a thread of its own."""
        try:
            future = self._client.submit(self._function, argument, key=task, workers=workers)
            is_done = threading.Event()
            future.add_done_callback(lambda _: is_done.set())
            while not is_done.wait(_POLL_SECONDS):
                if is_abandoned.is_set():
                    future.cancel()
                    return
            answers.append(future.result())
        except BaseException as error:
            answers.append(None)
            if self._client.status != "running":
                self.give_up("was lost")
            elif type(error).__name__ != "KilledWorker" and not is_abandoned.is_set():  # that is only one job's fate
                self.give_up(f"cannot run the jobs ({_first_line(error)})")


def survey(tasks: list[str], dask_scheduler: Any) -> tuple[dict[str, tuple[int, float]], dict[str, list[str]]]:
    """Return the thread count and the last heartbeat of each running worker, and the workers that have each task.

    Dask runs this function on the scheduler.
    """
    workers = {}
    for worker in dask_scheduler.workers.values():
        if worker.status.name == "running":
            workers[worker.address] = worker.nthreads, worker.last_seen

    holders = {}
    for task in filter(None, map(dask_scheduler.tasks.get, tasks)):
        holders[task.key] = [worker.address for worker in (task.processing_on, *(task.who_has or ())) if worker]
    return workers, holders


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
