"""Evaluating a population: in turn, as one batch, on threads, or through the user's workers.

An evaluator takes a matrix of points and returns their values in order. It never changes the matrix, and
the objective only ever sees copies. Only a deadline makes it return fewer values than there are points.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, FIRST_EXCEPTION, Executor, Future, wait
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastevo._native.threads import thread_team
from fastevo.es.running.fused_loop import CompiledObjective, InterpretedObjective, is_compiled

_FLOAT = np.dtype(np.float64)
Evaluator = Callable[[np.ndarray], np.ndarray]


class Objective(NamedTuple):
    """The user's function and how to call it."""

    fun: Callable[..., Any]
    args: tuple[Any, ...] = ()
    batched: bool = False
    workers: Any = 1

    def compiled(self) -> CompiledObjective | None:
        """The objective for compiled code to call, if it is jitted, takes one point and runs here."""
        if self.batched or not is_compiled(self.fun) or not isinstance(self.workers, int | np.integer):
            return None
        return CompiledObjective(self.fun, self.args)

    def interpreted(self) -> InterpretedObjective:
        """The objective for the compiled loop to call through Python, one point at a time."""
        return InterpretedObjective(self._with_args(), _as_value)

    def _with_args(self) -> Callable[[np.ndarray], Any]:
        return partial(_call_with, self.fun, self.args) if self.args else self.fun

    def in_turn(self, points: np.ndarray) -> np.ndarray:
        """The evaluator that calls the objective from Python, one point after another."""
        fun, args = self.fun, self.args
        return as_values([fun(x, *args) for x in points.copy()], len(points))

    def evaluator(self, resources: ExitStack, deadline: float = math.inf) -> Evaluator:
        """An evaluator, whose threads or processes last as long as `resources`."""
        fun, workers = self._with_args(), self.workers
        if isinstance(workers, Executor) or callable(workers):
            return partial(_mapped, _mapper(workers, deadline), fun, math.inf if self.batched else 0)
        count = _worker_count(workers)
        if compiled := self.compiled():
            team = resources.enter_context(thread_team(count)) if count > 1 else lambda task: task(0)
            return partial(_on_threads, compiled, team, count, deadline)
        if count > 1:
            from joblib.externals.loky import ProcessPoolExecutor  # slow to import; it can send lambdas

            pool = ProcessPoolExecutor(count)
            resources.callback(pool.shutdown, kill_workers=True)
            return partial(_mapped, _mapper(pool, deadline, count), fun, count if self.batched else 0)
        if self.batched:
            return lambda points: as_values(fun(points.copy()), len(points))
        if deadline < math.inf:
            return partial(_until, deadline, fun)
        return self.in_turn


def as_values(results: Any, count: int) -> np.ndarray:
    """`count` floats from what an objective returned, or an error that says what is wrong with it."""
    if isinstance(results, np.ma.MaskedArray):
        results = np.where(results.mask, np.nan, results.data)
    try:
        values = np.array(results)
    except ValueError:  # some results are arrays and others are not
        values = np.array([np.squeeze(result) for result in results], dtype=object)
    if values.dtype is _FLOAT and values.shape == (count,):
        return values
    if values.size != count:
        raise ValueError(f"expected one value for each of {count} points, but got shape {values.shape}")
    if isinstance(results, list) and any(map(np.ma.is_masked, results)):
        return np.concatenate([as_values(result, count // len(results)) for result in results])
    try:
        return np.array([float(value) for value in values.ravel().tolist()])
    except (TypeError, ValueError) as error:
        raise ValueError(f"the objective must return one real number for each point: {error}") from error


def _as_value(result: Any) -> float:
    return float(result if type(result) is int else as_values(result, 1)[0])


def _call_with(fun: Callable[..., Any], args: tuple[Any, ...], x: np.ndarray) -> Any:
    return fun(x, *args)


def _worker_count(workers: Any) -> int:
    if not isinstance(workers, int | np.integer) or not (workers >= 1 or workers == -1):
        raise ValueError(f"workers must be a positive count, -1, a map or an Executor, not {workers!r}")
    if workers == -1:
        from joblib import cpu_count  # it knows of affinity and container limits

        return cpu_count()
    return int(workers)


def _until(deadline: float, fun: Callable[..., Any], points: np.ndarray) -> np.ndarray:
    results = []
    for x in points.copy():
        results.append(fun(x))
        if time.monotonic() >= deadline:
            break
    return as_values(results, len(results))


def _mapper(workers: Any, deadline: float, most_at_once: float = math.inf) -> Callable[..., list[Any]]:
    """A `map` that returns a list, which ends early once the deadline has passed."""
    if isinstance(workers, Executor) and deadline < math.inf:
        return partial(_submit_until, deadline, workers, most_at_once)
    return partial(_map_until, deadline, getattr(workers, "map", workers))


def _map_until(deadline: float, mapper: Callable[..., Any], fun: Callable[..., Any], tasks: list[Any]) -> list[Any]:
    answers, results = mapper(fun, tasks), []
    for result in answers:
        results.append(result)
        if isinstance(answers, Iterator) and time.monotonic() >= deadline:  # an eager map has done them all
            return results
    if len(results) != len(tasks):
        raise ValueError(f"workers returned {len(results)} results for {len(tasks)} tasks")
    return results


def _submit_until(
    deadline: float, executor: Executor, most_at_once: float, fun: Callable[..., Any], tasks: list[Any]
) -> list[Any]:
    """A process pool cannot cancel what it has queued for its workers, so `most_at_once` holds tasks back."""
    futures: list[Future[Any]] = []
    running: set[Future[Any]] = set()
    try:
        for task in tasks:
            if len(running) >= most_at_once:
                running = wait(running, return_when=FIRST_COMPLETED).not_done
            if futures and time.monotonic() >= deadline:
                break
            futures.append(executor.submit(fun, task))
            running.add(futures[-1])
        wait(futures, min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX), FIRST_EXCEPTION)
    finally:
        while len(futures) > 1 and futures[-1].cancel():
            futures.pop()
    return [future.result() for future in futures]


def _mapped(mapper: Callable[..., Any], fun: Callable[..., Any], batches: float, points: np.ndarray) -> np.ndarray:
    """Map over the points or, if `batches` is not zero, over up to that many slices of them."""
    if not batches:
        results = mapper(fun, list(points.copy()))
        return as_values(results, len(results))
    parts = np.array_split(points.copy(), int(min(batches, len(points))))
    results = mapper(fun, parts)
    return np.concatenate([as_values(result, len(part)) for result, part in zip(results, parts, strict=False)])


def _on_threads(
    objective: CompiledObjective, team: Any, threads: int, deadline: float, points: np.ndarray
) -> np.ndarray:
    values, done = np.empty(len(points)), 0

    def evaluate_share(member: int) -> None:
        rows = slice(done + count * member // threads, done + count * (member + 1) // threads)
        objective.evaluate(points[rows], values[rows])

    while done < len(points) and (not done or time.monotonic() < deadline):
        objective.quota.evaluations = min(objective.quota.evaluations, -(-(len(points) - done) // threads))
        count = min(objective.quota.evaluations * threads, len(points) - done)
        objective.quota.run(team, evaluate_share)
        done += count
    return values[:done]
