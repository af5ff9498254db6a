"""Running recipes: any jobs that are ready run side by side, within the cores, the user's limit and the jobserver."""

from __future__ import annotations

import os
import time
from _queue import Empty, SimpleQueue  # `queue` and `threading` would add to every link's start-up
from _thread import start_new_thread

from pylinkwrap.jobs import jobserver
from pylinkwrap.jobs.job import Job, Outcome
from pylinkwrap.jobs.runner import RunHere, Runner
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe
    from pylinkwrap.system.progress import Progress

_SAME_FAULT_SECONDS = 1.0
_POLL_SECONDS = 0.02  # for tokens, and because Windows delivers no Ctrl-C during an endless wait


class _Turn(Record):
    recipe: int
    place: int  # among the jobs that the recipe yielded together
    job: Job
    is_elsewhere: bool = False
    is_stored: bool = False  # a part that the cache has; fetching it is quicker than starting a thread


def run_recipes(
    recipes: list[Recipe], runner: Runner, limit: int = 0, progress: Progress | None = None
) -> list[Outcome]:
    """Their outcomes, in order. The first to fail stops the rest. A limit of 0 means the cores."""
    if runner.is_verbose:
        limit = 1  # printed commands must come in a usable order
    return _Schedule(recipes, runner, limit or _cores(), progress).run()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Schedule:
    """Recipes advance on the calling thread. Only jobs run on others."""

    def __init__(self, recipes: list[Recipe], runner: Runner, limit: int, progress: Progress | None) -> None:
        self._recipes, self._runner, self._limit, self._progress = recipes, runner, limit, progress
        self._ready: list[_Turn] = []
        self._awaited = [0] * len(recipes)
        self._answers: list[dict[int, Outcome | Exception]] = [{} for _ in recipes]
        self._outcomes: dict[int, Outcome] = {}
        self._failures: dict[int, Exception] = {}
        self._running = 0
        self._elsewhere = 0  # of those, how many take none of this machine's cores
        self._finished: SimpleQueue[tuple[_Turn, Outcome | Exception]] = SimpleQueue()
        self._begun: SimpleQueue[None] = SimpleQueue()
        self._tokens = jobserver.Tokens(runner.children.environment)

    def run(self) -> list[Outcome]:
        try:
            for position in range(len(self._recipes)):
                self._advance(position, None)
            while len(self._outcomes) < len(self._recipes) and not self._failures:
                self._step()
            if self._failures:
                self._await_earlier_failures()
                raise self._failures[min(self._failures)]
        finally:
            self._stop_the_rest()
        return [self._outcomes[position] for position in range(len(self._recipes))]

    def _step(self) -> None:
        self._send_away()
        stored = [turn for turn in self._ready if turn.is_stored]
        here = [turn for turn in self._ready if not turn.is_elsewhere and not turn.is_stored]
        if here and not stored and not self._running and (len(here) == 1 or self._limit == 1):
            self._do(here[0])
            return
        for turn in here:
            busy = self._running - self._elsewhere
            if busy >= self._limit or not self._tokens.cover(busy + 1):
                break
            self._start(turn)
        self._tokens.release_beyond(self._running - self._elsewhere)
        for turn in stored:
            if turn in self._ready:  # unless its recipe has failed
                self._do(turn)
        if not stored:
            self._collect()

    def _do(self, turn: _Turn) -> None:
        self._ready.remove(turn)
        self._settle(turn, self._attempt(turn.job))

    def _send_away(self) -> None:
        for turn in [turn for turn in self._ready if turn.is_elsewhere]:
            slots = self._runner.slots_elsewhere(turn.job)
            if not slots:
                self._ready[self._ready.index(turn)] = _for_this_machine(turn)
            elif self._elsewhere < slots:
                self._start(turn)
            else:
                if self._running - self._elsewhere < self._limit and all(each.is_elsewhere for each in self._ready):
                    self._ready[-1] = _for_this_machine(self._ready[-1])  # the cluster is full, and a core here is not
                return

    def _start(self, turn: _Turn) -> None:
        self._ready.remove(turn)
        self._running += 1
        self._elsewhere += turn.is_elsewhere
        start_new_thread(self._work, (turn,))
        self._begun.get()  # Python counts a thread only from then on, and `startup.py` relies on that count

    def _work(self, turn: _Turn) -> None:
        self._begun.put(None)
        self._finished.put((turn, self._attempt(turn.job)))

    def _attempt(self, job: Job) -> Outcome | Exception:
        try:
            return self._runner.perform(job)
        except Exception as error:
            return error

    def _collect(self) -> None:
        try:
            turn, answer = self._finished.get(timeout=_POLL_SECONDS)
        except Empty:
            return
        self._running -= 1
        self._elsewhere -= turn.is_elsewhere
        self._settle(turn, answer)

    def _settle(self, turn: _Turn, answer: Outcome | Exception) -> None:
        if isinstance(answer, RunHere):
            self._ready.append(_for_this_machine(turn))
        else:
            self._record(turn, answer)

    def _record(self, turn: _Turn, answer: Outcome | Exception) -> None:
        position, answers = turn.recipe, self._answers[turn.recipe]
        answers[turn.place] = answer
        if self._progress:
            self._progress.jobs_done += 1
        if isinstance(answer, Exception):
            others = [waiting for waiting in self._ready if waiting.recipe != position]
            self._awaited[position] -= len(self._ready) - len(others)
            self._ready = others
        if len(answers) == self._awaited[position]:
            self._advance(position, [answers.pop(place) for place in sorted(answers)])

    def _advance(self, position: int, answers: list[Outcome | Exception] | None) -> None:
        try:
            jobs = _resume(self._recipes[position], answers)
            while not jobs:
                jobs = self._recipes[position].send([])
        except StopIteration as end:
            self._outcomes[position] = end.value
            if self._progress:
                self._progress.finish(position)
        except Exception as error:
            self._failures[position] = error
        else:
            self._awaited[position] = len(jobs)
            if self._progress:
                self._progress.jobs_known += len(jobs)
            self._ready += [self._turn(position, place, job) for place, job in enumerate(jobs)]
            self._ready.sort(key=lambda turn: turn.recipe)

    def _turn(self, position: int, place: int, job: Job) -> _Turn:
        if job.is_part and self._limit > 1 and self._runner.has_stored(job):
            return _Turn(position, place, job, is_stored=True)
        return _Turn(position, place, job, is_elsewhere=bool(self._runner.slots_elsewhere(job)))

    def _await_earlier_failures(self) -> None:
        """An earlier recipe often has the same fault, and which one is reported should not be a race."""
        deadline = time.monotonic() + _SAME_FAULT_SECONDS
        while self._running and time.monotonic() < deadline:
            if all(position in self._outcomes for position in range(min(self._failures))):
                return
            self._collect()

    def _stop_the_rest(self) -> None:
        if self._running:
            self._runner.children.stop()
            deadline = time.monotonic() + _SAME_FAULT_SECONDS
            while self._finished.qsize() < self._running and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if self._finished.qsize() >= self._running:
                self._runner.children.resume()
        self._tokens.release_beyond(0)


def _for_this_machine(turn: _Turn) -> _Turn:
    return turn._replace(job=turn.job._replace(stays_here=True), is_elsewhere=False, is_stored=False)


def _resume(recipe: Recipe, answers: list[Outcome | Exception] | None) -> list[Job]:
    if answers is None:
        return next(recipe)
    outcomes = []
    for answer in answers:
        if isinstance(answer, Exception):
            return recipe.throw(answer)
        outcomes.append(answer)
    return recipe.send(outcomes)
