"""A Dask cluster, as far as a link needs one. Whatever goes wrong there, the answer is only "not here"."""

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
_SILENT_SECONDS = 30  # after which a scheduler counts as lost
_POLL_SECONDS = 0.5


class Cluster:
    """Connects when it is first given work, so a link that finds all in the cache never does."""

    def __init__(self, address: str, function: Callable[[Any], Any], diagnostics: Diagnostics) -> None:
        if find_spec("distributed") is None:
            raise UsageError("--device-workers needs Dask; install pylinkwrap with its extra [dask]")
        self._address, self._function, self._diagnostics = address, function, diagnostics
        self._client: Any = None
        self._threads: dict[str, int] = {}  # of each worker
        self._refused: set[str] = set()
        self._last_heard = time.monotonic()
        self._connecting, self._complaining = threading.Lock(), threading.Lock()
        self.is_lost = False

    @property
    def thread_count(self) -> int:
        return sum(self._threads.get(worker, 0) for worker in self._workers())

    def _workers(self) -> list[str]:
        return sorted(self._threads.keys() - self._refused)

    def refuse(self, worker: str, reason: str) -> None:
        with self._complaining:
            if worker not in self._refused:
                self._diagnostics.warn(f"the worker {worker} is refused: {reason}")
            self._refused.add(worker)

    def give_up(self, reason: str) -> None:
        with self._complaining:
            if not self.is_lost:
                self._diagnostics.warn(f"the cluster at {self._address} {reason}; the link goes on here")
            self.is_lost = True

    def call(self, argument: Any) -> Any:
        """What the function returns on one of the workers, or None."""
        with self._connecting:
            if self._client is None and not self.is_lost:
                self._connect()
        workers = self._workers()
        if not workers:
            self.give_up("has no worker that can do the work")
        if self.is_lost:
            return None
        answers: list[Any] = []
        # Any of Dask's calls can block for minutes once its peer is gone, so none is made on the thread that waits.
        asking = threading.Thread(target=self._ask, args=(argument, workers, answers), daemon=True)
        asking.start()
        while asking.is_alive() and not self.is_lost and self._threads.keys() & set(workers):
            asking.join(_POLL_SECONDS)
            if time.monotonic() - self._last_heard > _SILENT_SECONDS:
                self.give_up("does not answer")
        if not self._workers():
            self.give_up("has no worker left")
        return next(iter(answers), None)

    def _connect(self) -> None:
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")
        try:
            from distributed import Client  # it takes most of a second

            place = {"scheduler_file" if os.path.isfile(self._address) else "address": self._address}
            connect: Any = Client
            self._client = connect(**place, timeout=_CONNECTING_SECONDS, set_as_default=False)
            self._listen()
        except Exception as error:
            self.give_up(f"cannot be reached ({_first_line(error)})")
        else:
            threading.Thread(target=self._keep_listening, daemon=True).start()

    def _listen(self) -> None:
        self._threads = self._client.nthreads()
        self._last_heard = time.monotonic()

    def _keep_listening(self) -> None:
        try:
            while not self.is_lost:
                time.sleep(_POLL_SECONDS)
                self._listen()
        except BaseException:  # asyncio's cancellation is no Exception
            self.give_up("was lost")

    def _ask(self, argument: Any, workers: list[str], answers: list[Any]) -> None:
        try:
            answers.append(self._client.submit(self._function, argument, workers=workers, pure=False).result())
        except BaseException as error:
            if self._client.status != "running":
                self.give_up("was lost")
            elif type(error).__name__ != "KilledWorker":  # that is one job's fate, as when it needs too much memory
                self.give_up(f"cannot run our jobs ({_first_line(error)})")


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
