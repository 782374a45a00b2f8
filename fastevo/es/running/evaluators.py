"""Evaluators: they take points with their tickets, and give back reports as the evaluations finish."""

import itertools
import math
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, Future, wait
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fastevo.es.running.job import Failure, Job, Report, Task

_POLL = 0.05  # seconds between looks at the clock, and at whether a worker has started
_CAPACITY_LIFETIME = 5.0  # seconds for which a cluster's count of workers is trusted
_STUCK_TIMEOUTS = 10  # of `eval_timeout`, for which all of an executor's workers may be lost to overdue evaluations


class Evaluator(ABC):
    """Evaluations are started in the order in which they are submitted, and may finish in any."""

    def __init__(self, most_tasks: float) -> None:
        """Points that are submitted together are split into up to `most_tasks` tasks."""
        self.points: dict[int, np.ndarray] = {}  # by ticket: submitted, and neither collected nor cancelled
        self._most_tasks = most_tasks
        self._queue: deque[Task] = deque()
        self._finished: list[Report] = []
        self._id = uuid.uuid4().hex
        self._own_tickets = itertools.count(-1, -1)

    def capacity(self) -> int | None:
        """How many tasks it can run at once, if that is known."""
        return None

    def submit(self, tickets: Sequence[int], points: np.ndarray) -> None:
        tickets, points = list(tickets), points.copy()
        self.points.update(zip(tickets, points, strict=True))
        count = int(min(self._most_tasks, len(tickets)))
        for task in range(count):
            rows = slice(len(tickets) * task // count, len(tickets) * (task + 1) // count)
            self._queue.append(Task(tickets[rows], points[rows], self._id))

    def collect(self, until: float = math.inf) -> list[tuple[np.ndarray, Report]]:
        """The points that have finished, with their reports. It waits for one, but not beyond the time `until`."""
        if self.points and not self._finished:
            self._wait(until)
        return self.take_finished()

    def take_finished(self) -> list[tuple[np.ndarray, Report]]:
        """Like `collect`, but without waiting or evaluating."""
        reports, self._finished = self._finished, []
        return [(self.points.pop(report.ticket), report) for report in reports]

    @abstractmethod
    def _wait(self, until: float) -> None:
        """Add to `_finished`."""

    def cancel(self) -> None:
        """Drop the points whose evaluation has not begun."""
        while self._queue:
            self._drop(self._queue.pop())

    def _drop(self, task: Task) -> None:
        for ticket in task.tickets:
            self.points.pop(ticket, None)

    def evaluate(self, point: np.ndarray) -> Report:
        """One evaluation, while no other is under way."""
        self.submit([next(self._own_tickets)], point[None])
        while not (finished := self.collect()):
            pass
        return finished[0][1]


class MapEvaluator(Evaluator):
    """Evaluates through a function like `map`, which with `map` itself means here and in turn."""

    def __init__(self, mapper: Callable[..., Any], job: Job, most_tasks: float, deadline: float) -> None:
        super().__init__(most_tasks)
        self._mapper = mapper
        self._job = job
        self._deadline = deadline
        self._tasks: dict[int, Task] = {}  # by first ticket: handed to the mapper, and not yet answered
        self._answers: Iterator[Any] = iter(())
        self._is_lazy = True

    def capacity(self) -> int | None:
        return 1 if self._mapper is map else None

    def _wait(self, until: float) -> None:
        pause = min(until, time.monotonic() + _POLL)
        if not self._tasks:
            self._tasks = {task.tickets[0]: task for task in self._queue}
            self._queue.clear()
            answers = self._mapper(self._job, list(self._tasks.values()))
            self._answers, self._is_lazy = iter(answers), isinstance(answers, Iterator)
        while self._tasks:
            reports = self._next_answer()
            self._finished += reports
            if self._is_lazy and (reports[0].failure or time.monotonic() >= pause):
                break

    def _next_answer(self) -> list[Report]:
        answer: Any = next(self._answers, None)
        if hasattr(answer, "result"):  # Dask's `client.map` gives futures
            answer = answer.result()
        match answer:
            case [Report(ticket=ticket), *_] if self._tasks.pop(ticket, None):
                return list(answer)
        raise ValueError(f"workers(function, tasks) must give function(task) for each task, but it gave {answer!r}")

    def cancel(self) -> None:
        """Another's map cannot be stopped, so its results are taken for as long as there is time."""
        super().cancel()
        if self._mapper is map or (self._is_lazy and time.monotonic() >= self._deadline):
            while self._tasks:
                self._drop(self._tasks.popitem()[1])


class Pool(Protocol):
    """Workers that run a job's tasks."""

    queues_tasks: bool  # whether it takes more tasks than its capacity

    def capacity(self) -> int | None: ...

    def submit(self, task: Task) -> Future[Any]: ...

    def has_begun(self, future: Future[Any]) -> bool:
        """Whether the task's worker has started up, so that its time counts."""

    def release(self, future: Future[Any]) -> None:
        """The task has finished, or is given up."""


class ExecutorPool:
    """An `Executor`. Its workers cannot be ended, so one is lost for as long as a task that was given up runs."""

    queues_tasks = True

    def __init__(self, executor: Executor, job: Job, size: int | None) -> None:
        self._executor = executor
        self._job = job
        self._given_size = self._size = size
        self._counted_at = -math.inf
        self.abandoned: set[Future[Any]] = set()

    def capacity(self) -> int | None:
        if self._given_size is None and time.monotonic() > self._counted_at + _CAPACITY_LIFETIME:
            self._size = _worker_count(self._executor)
            self._counted_at = time.monotonic()
        self.abandoned = {future for future in self.abandoned if not future.done()}
        return None if self._size is None else max(self._size - len(self.abandoned), 0)

    def warm_up(self) -> None:
        """Have the workers start and load the job, which must not count against an evaluation's time."""
        wait([self._executor.submit(isinstance, (self._job, uuid.uuid4()), Job) for _ in range(self.capacity() or 1)])

    def submit(self, task: Task) -> Future[Any]:
        return self._executor.submit(self._job, task)

    def has_begun(self, future: Future[Any]) -> bool:
        return True

    def release(self, future: Future[Any]) -> None:
        if not future.done():
            self.abandoned.add(future)
        elif not future.cancelled() and isinstance(error := future.exception(), BrokenExecutor):
            error.add_note("This executor takes no more tasks. With workers=count, a process that dies is replaced.")
            raise error


def _worker_count(executor: Any) -> int | None:
    """`Executor` has no public way to tell, so this knows those of the standard library, loky, mpi4py and Dask."""
    if hasattr(executor, "_client"):
        return max(sum(executor._client.nthreads().values()), 1)  # a cluster may be waiting for its first worker
    return getattr(executor, "num_workers", None) or getattr(executor, "_max_workers", None)


@dataclass
class _Running:
    task: Task
    began: float | None = None


class PoolEvaluator(Evaluator):
    """Evaluates on a pool, and gives up on a task after `eval_timeout` seconds."""

    def __init__(self, pool: Pool, most_tasks: float, eval_timeout: float) -> None:
        super().__init__(most_tasks)
        self._pool = pool
        self._eval_timeout = eval_timeout
        self._running: dict[Future[Any], _Running] = {}
        self._stuck_since = math.inf

    def capacity(self) -> int | None:
        return self._pool.capacity()

    def submit(self, tickets: Sequence[int], points: np.ndarray) -> None:
        super().submit(tickets, points)
        self._start_tasks()

    def _start_tasks(self) -> None:
        """A task's time counts from here, so with a limit on it none may wait in the pool's own queue."""
        may_queue = self._pool.queues_tasks and self._eval_timeout == math.inf
        capacity = None if may_queue else self._pool.capacity()
        while self._queue and (capacity is None or len(self._running) < capacity):
            future = self._pool.submit(self._queue[0])
            self._running[future] = _Running(self._queue.popleft())

    def _wait(self, until: float) -> None:
        while True:
            self._start_tasks()
            now = time.monotonic()
            self._check_for_workers(now)
            seconds = min(max(min(until, self._next_look(now)) - now, 0), threading.TIMEOUT_MAX)
            if self._running:
                wait(self._running, seconds, FIRST_COMPLETED)
            else:
                time.sleep(min(seconds, _POLL))
            self._check_running()
            if self._finished or time.monotonic() >= until:
                return

    def _check_for_workers(self, now: float) -> None:
        self._stuck_since = math.inf if self._running else min(self._stuck_since, now)
        if now > self._stuck_since + _STUCK_TIMEOUTS * self._eval_timeout:
            raise TimeoutError(
                "every worker of the executor is stuck in an evaluation that has passed eval_timeout. "
                "With workers=count, such a process is ended and replaced."
            )

    def _next_look(self, now: float) -> float:
        """The time by which a task may be overdue, or may have begun."""
        soonest = math.inf
        for future, running in self._running.items():
            if running.began is None and self._pool.has_begun(future):
                running.began = now
            soonest = min(soonest, now + _POLL if running.began is None else running.began + self._eval_timeout)
        return soonest

    def _check_running(self) -> None:
        now = time.monotonic()
        for future, running in list(self._running.items()):
            seconds = 0.0 if running.began is None else now - running.began
            if future.done():
                reports = _reports(future, running.task, seconds)
            elif seconds >= self._eval_timeout:
                error = TimeoutError(f"an evaluation took more than eval_timeout={self._eval_timeout:g} seconds")
                reports = running.task.failed(Failure(error, is_timeout=True), seconds)
            else:
                continue
            del self._running[future]
            try:
                self._pool.release(future)
            except BaseException:
                self._drop(running.task)
                raise
            self._finished += reports

    def cancel(self) -> None:
        super().cancel()
        # Dask would also cancel tasks that are running. Those are the earliest.
        unfinished = [future for future in self._running if not future.done()]
        for future in reversed(unfinished[self._pool.capacity() or 1 :]):
            if future.cancel():
                self._drop(self._running.pop(future).task)


def _reports(future: Future[Any], task: Task, seconds: float) -> list[Report]:
    """The job reports the objective's own exceptions. Any other means that the task or its worker was lost."""
    error = CancelledError("the evaluation was cancelled") if future.cancelled() else future.exception()
    if isinstance(error, KeyboardInterrupt):
        raise error
    return task.failed(Failure(error), seconds) if error else future.result()
