"""Runs recipes.

All jobs that are ready run side by side, as far as the cores, the memory, the user's limit and the jobserver allow.
"""

from __future__ import annotations

import time
from _queue import Empty, SimpleQueue  # `queue` and `threading` would add to every link's start-up
from _thread import start_new_thread

from pylinkwrap.cores import usable_cores
from pylinkwrap.errors import JobFailed
from pylinkwrap.jobs import jobserver
from pylinkwrap.jobs.job import Job, Outcome
from pylinkwrap.jobs.memory import MemoryBudget
from pylinkwrap.jobs.runner import RunHere, Runner
from pylinkwrap.record import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pylinkwrap.jobs.job import Recipe
    from pylinkwrap.system.progress import Progress

_NEEDS_MEMORY = (
    "it may have run out of memory, although this link ran no other job beside it. Run fewer links at once, or use"
    " --device-lto=incremental, which compiles the code in smaller parts"
)
_SAME_FAULT_SECONDS = 1.0
_POLL_SECONDS = 0.02  # for tokens, and because Windows delivers no Ctrl-C during an endless wait


class _Task(Record):
    """A job that is ready to run."""

    recipe: int  # the position of its recipe
    position: int  # among the jobs that the recipe yielded together
    job: Job
    is_elsewhere: bool = False  # it is meant for the cluster
    is_stored: bool = False  # the cache has it, and fetching it is quicker than starting a thread


def run_recipes(
    recipes: list[Recipe], runner: Runner, limit: int = 0, progress: Progress | None = None
) -> list[Outcome]:
    """Run the recipes, and return their outcomes in order. The first failure stops the rest.

    `limit` is the most jobs to run at once on this machine. 0 stands for the number of cores.
    """
    # Printed commands must come in a usable order. --wrapper-prepare must take the same steps as the dry run that
    # printed it, even if a failed job stops the other recipes early.
    if runner.is_verbose or not runner.writes_output:
        limit = 1
    return _Schedule(recipes, runner, limit or usable_cores(), progress).run()


class _Schedule:
    """Runs several recipes to their end.

    The recipes advance on the calling thread, and only their jobs run on others.
    """

    def __init__(self, recipes: list[Recipe], runner: Runner, limit: int, progress: Progress | None) -> None:
        self._recipes = recipes
        self._runner = runner
        self._limit = limit
        self._progress = progress
        self._ready: list[_Task] = []
        self._awaited = [0] * len(recipes)  # how many answers each recipe is waiting for
        self._answers: list[dict[int, Outcome | Exception]] = [{} for _ in recipes]
        self._outcomes: dict[int, Outcome] = {}
        self._failures: dict[int, Exception] = {}
        self._running = 0
        self._elsewhere = 0  # of those, how many take none of this machine's cores
        self._running_here: list[Job] = []
        self._not_alone: set[str] = set()  # the outputs of the jobs that have run beside another
        self._memory = MemoryBudget(runner.cache)
        self._finished: SimpleQueue[tuple[_Task, Outcome | Exception]] = SimpleQueue()
        self._begun: SimpleQueue[None] = SimpleQueue()
        self._tokens = jobserver.Tokens(runner.children.environment)

    def run(self) -> list[Outcome]:
        """Run all recipes, and return their outcomes in order. If several fail, raise the error of the first."""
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
        """Start as many ready jobs as may run, and then wait a moment for one to end."""
        self._send_away()
        stored = [task for task in self._ready if task.is_stored]
        here = [task for task in self._ready if not task.is_elsewhere and not task.is_stored]
        if here and not stored and not self._running and (len(here) == 1 or self._limit == 1):
            self._do(here[0])
            return
        for task in here:
            busy = self._running - self._elsewhere
            if busy >= self._limit or not self._memory.has_room(task.job, self._running_here):
                break
            if not self._tokens.cover(busy + 1):
                break
            self._start(task)
        self._tokens.release_beyond(self._running - self._elsewhere)
        for task in stored:
            if task in self._ready:  # unless its recipe has failed
                self._do(task)
        if not stored:
            self._collect()

    def _do(self, task: _Task) -> None:
        """Run a job on the calling thread."""
        self._ready.remove(task)
        self._settle(task, self._attempt(task.job))

    def _send_away(self) -> None:
        """Start the jobs that are meant for the cluster, as far as it has room."""
        for_the_cluster = [task for task in self._ready if task.is_elsewhere]
        for task in for_the_cluster:
            slots = self._runner.slots_elsewhere(task.job)
            if not slots:
                self._ready[self._ready.index(task)] = _for_this_machine(task)
            elif self._elsewhere < slots:
                self._start(task)
            else:
                if self._running - self._elsewhere < self._limit and all(other.is_elsewhere for other in self._ready):
                    self._ready[-1] = _for_this_machine(self._ready[-1])  # the cluster is full, and a core here is not
                return

    def _start(self, task: _Task) -> None:
        """Run a job on a thread of its own."""
        self._ready.remove(task)
        self._running += 1
        self._elsewhere += task.is_elsewhere
        if not task.is_elsewhere:
            self._running_here.append(task.job)
            if len(self._running_here) > 1:
                self._not_alone.update(job.output for job in self._running_here)
        start_new_thread(self._work, (task,))
        self._begun.get()  # Python counts a thread only from then on, and `startup.py` relies on that count

    def _work(self, task: _Task) -> None:
        """Perform one task in a worker thread, and report its start and its result."""
        self._begun.put(None)
        self._finished.put((task, self._attempt(task.job)))

    def _attempt(self, job: Job) -> Outcome | Exception:
        """Perform a job. Return an exception instead of raising it, so that it can pass between threads."""
        try:
            return self._runner.perform(job)
        except Exception as error:
            return error

    def _collect(self) -> None:
        """Wait a moment for a job to end, and handle its result."""
        try:
            task, answer = self._finished.get(timeout=_POLL_SECONDS)
        except Empty:
            return
        self._running -= 1
        self._elsewhere -= task.is_elsewhere
        if not task.is_elsewhere:
            self._running_here.remove(task.job)
        self._settle(task, answer)

    def _settle(self, task: _Task, answer: Outcome | Exception) -> None:
        """Record a job's result, or queue the job again if the cluster has handed it back or memory has run out."""
        if isinstance(answer, RunHere):
            self._ready.append(_for_this_machine(task))
            return

        was_alone = task.job.output not in self._not_alone
        self._not_alone.discard(task.job.output)
        if isinstance(answer, JobFailed) and answer.may_lack_memory:
            if not was_alone:
                self._limit = 1  # for the rest of the link, since our estimates were too low
                self._ready.insert(0, _for_this_machine(task))
                return
            answer.add_explanation(_NEEDS_MEMORY)
        self._record(task, answer)

    def _record(self, task: _Task, answer: Outcome | Exception) -> None:
        """Store a job's result, and advance its recipe once all jobs of the current batch have ended.

        A failure drops the recipe's waiting jobs.
        """
        position = task.recipe
        answers = self._answers[position]
        answers[task.position] = answer
        if self._progress:
            self._progress.jobs_done += 1
        if isinstance(answer, Exception):
            others = [waiting for waiting in self._ready if waiting.recipe != position]
            self._awaited[position] -= len(self._ready) - len(others)
            self._ready = others
        if len(answers) == self._awaited[position]:
            self._advance(position, [answers.pop(index) for index in sorted(answers)])

    def _advance(self, position: int, answers: list[Outcome | Exception] | None) -> None:
        """Give a recipe the results of its jobs, and queue the jobs that it yields next. None starts the recipe."""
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
            self._ready += [self._task(position, index, job) for index, job in enumerate(jobs)]
            self._ready.sort(key=lambda task: task.recipe)

    def _task(self, position: int, index: int, job: Job) -> _Task:
        """Return the task for a job, noting whether its result is stored or the cluster should run it."""
        if job.is_partition and self._limit > 1 and self._runner.has_stored(job):
            return _Task(position, index, job, is_stored=True)
        return _Task(position, index, job, is_elsewhere=bool(self._runner.slots_elsewhere(job)))

    def _await_earlier_failures(self) -> None:
        """Wait a little for the recipes before the one that failed.

        They often have the same fault, and which of them is reported should not depend on a race.
        """
        deadline = time.monotonic() + _SAME_FAULT_SECONDS
        while self._running and time.monotonic() < deadline:
            if all(position in self._outcomes for position in range(min(self._failures))):
                return
            self._collect()

    def _stop_the_rest(self) -> None:
        """End the jobs that are still running, and give back the jobserver's slots."""
        if self._running:
            self._runner.children.stop()
            deadline = time.monotonic() + _SAME_FAULT_SECONDS
            while self._finished.qsize() < self._running and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            if self._finished.qsize() >= self._running:
                self._runner.children.resume()
        self._tokens.release_beyond(0)


def _for_this_machine(task: _Task) -> _Task:
    """Return the task, changed so that it runs here and not on the cluster."""
    return task._replace(job=task.job._replace(stays_here=True), is_elsewhere=False, is_stored=False)


def _resume(recipe: Recipe, answers: list[Outcome | Exception] | None) -> list[Job]:
    """Continue a recipe with the results of its jobs, and return its next jobs.

    The first failure is raised inside it.
    """
    if answers is None:
        return next(recipe)
    outcomes = []
    for answer in answers:
        if isinstance(answer, Exception):
            return recipe.throw(answer)
        outcomes.append(answer)
    return recipe.send(outcomes)
