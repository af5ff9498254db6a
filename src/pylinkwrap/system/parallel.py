"""Running tasks side by side, within the cores, the user's limit and the build's jobserver."""

from __future__ import annotations

import os
import threading

from pylinkwrap.system import jobserver, process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    Result = TypeVar("Result")

_SAME_FAULT_SECONDS = 1.0


def run_all(tasks: list[Callable[[], Result]], limit: int) -> list[Result]:
    """The results in the tasks' order. The first failure stops the rest. A limit of 0 means the cores."""
    address = jobserver.advertised()
    server = jobserver.connect(address) if address else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    waiting = list(enumerate(tasks))
    results: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    changed = threading.Condition()

    def work() -> None:
        while not failures:
            with changed:
                if not waiting:
                    return
                position, task = waiting.pop(0)
            try:
                results[position] = task()
            except BaseException as error:
                failures[position] = error
            with changed:
                changed.notify_all()

    def work_with_token(server: jobserver.Jobserver) -> None:
        while waiting and not failures:
            if token := server.try_acquire(0.02):
                try:
                    work()
                finally:
                    server.release(token)

    workers = [threading.Thread(target=work, daemon=True)]
    for _ in range(min(limit or cores, len(tasks)) - 1):
        job, arguments = (work_with_token, (server,)) if server else (work, ())
        workers.append(threading.Thread(target=job, args=arguments, daemon=True))
    try:
        for worker in workers:
            worker.start()
        with changed:
            while not failures and len(results) < len(tasks):
                changed.wait(0.2)  # with a timeout, or Windows would not deliver Ctrl-C
            if failures:  # an earlier task often has the same fault; which one is reported should not be a race
                earlier = range(min(failures))
                changed.wait_for(lambda: all(at in results or at in failures for at in earlier), _SAME_FAULT_SECONDS)
    except BaseException as error:
        failures[-1] = error
    first_failure = failures[min(failures)] if failures else None
    if first_failure:
        process.stop_children()
    for worker in workers:
        if worker.ident:
            worker.join()
    if first_failure:
        process.allow_children()
        raise first_failure
    return [results[position] for position in range(len(tasks))]
