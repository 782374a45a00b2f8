"""The user's functions with the options on how to call them, and the choice of the fastest way that those allow."""

import math
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastevo._native.threads import thread_team
from fastevo.es.problem.constraints import Constraints
from fastevo.es.problem.variables import Variables
from fastevo.es.running.fused_loop import CompiledObjective, InterpretedObjective, is_compiled
from fastevo.es.running.job import Job, as_value, as_values, call_with

if TYPE_CHECKING:
    from fastevo.es.running.evaluators import Evaluator

_COUNT = int | np.integer
_FLAG_OR_COUNT = _COUNT | np.bool_

# It never changes the points, and the objective sees only copies. Only a deadline makes it return fewer values.
type Vectorised = Callable[[np.ndarray], np.ndarray]


class Objective(NamedTuple):
    """The arguments of `minimize` that concern evaluation."""

    fun: Callable[..., Any]
    args: tuple[Any, ...] = ()
    batched: bool = False
    workers: Any = 1
    constraints: Constraints | None = None  # if any has a function to call
    variables: Variables | None = None
    asynchronous: bool | int = False
    eval_timeout: float | None = None

    def check(self) -> None:
        """Refuse options that are wrong, or do not go together."""
        workers, timeout = self.workers, self.eval_timeout
        is_count = isinstance(workers, _COUNT) and (workers >= 1 or workers == -1)
        if not (is_count or isinstance(workers, Executor) or callable(workers)):
            raise ValueError(f"workers must be a positive count, -1, a map or an Executor, not {workers!r}")
        if timeout is not None and not (isinstance(timeout, Real) and timeout > 0):
            raise ValueError(f"eval_timeout must be a positive number of seconds, not {timeout!r}")
        if not isinstance(self.asynchronous, _FLAG_OR_COUNT) or self.asynchronous < 0:
            raise ValueError(f"asynchronous must be True, False or a count of workers, not {self.asynchronous!r}")
        if (self.asynchronous or timeout) and not is_count and not isinstance(workers, Executor):
            option = "asynchronous" if self.asynchronous else "eval_timeout"
            raise ValueError(f"{option} needs workers to be a count or an Executor: a map gives no hold on one task")

    def is_vectorisable(self) -> bool:
        """Whether `fun` is all there is to call, on vectors, in this process."""
        if self.constraints or self.variables or self.eval_timeout:
            return False
        return self.workers == 1 or (self._is_compiled() and not self.asynchronous)

    def _is_compiled(self) -> bool:
        takes_vector = not (self.batched or self.variables)
        return takes_vector and is_compiled(self.fun) and isinstance(self.workers, _COUNT)

    def compiled(self) -> CompiledObjective | None:
        """The objective for compiled code to call, if it is jitted, takes one point and runs here."""
        return CompiledObjective(self.fun, self.args) if self._is_compiled() else None

    def interpreted(self) -> InterpretedObjective:
        """The objective for the compiled loop to call through Python, one point at a time."""
        return InterpretedObjective(self._with_args(), as_value)

    def _with_args(self) -> Callable[[Any], Any]:
        return partial(call_with, self.fun, self.args) if self.args else self.fun

    def _worker_count(self) -> int:
        if self.workers == -1:
            from joblib import cpu_count  # it knows of affinity and container limits

            return cpu_count()
        return int(self.workers)

    def in_turn(self, points: np.ndarray) -> np.ndarray:
        """The values from calling the objective from Python, one point after another."""
        fun, args = self.fun, self.args
        return as_values([fun(x, *args) for x in points.copy()], len(points))

    def vectorised(
        self, resources: ExitStack, deadline: float = math.inf, compiled: CompiledObjective | None = None
    ) -> Vectorised:
        """The objective as a function of a matrix of points. Its threads last as long as `resources`."""
        fun = self._with_args()
        if compiled := compiled or self.compiled():
            count = self._worker_count()
            team = resources.enter_context(thread_team(count)) if count > 1 else lambda task: task(0)
            return partial(_on_threads, compiled, team, count, deadline)
        if self.batched:
            return lambda points: as_values(fun(points.copy()), len(points))
        return partial(_until, deadline, fun) if deadline < math.inf else self.in_turn

    def evaluator(self, resources: ExitStack, deadline: float) -> Evaluator:
        """An evaluator, whose threads or processes last as long as `resources`."""
        from fastevo.es.running.evaluators import ExecutorPool, MapEvaluator, PoolEvaluator

        job = Job(self._with_args(), self.batched, self.constraints, self.variables)
        workers, timeout = self.workers, self.eval_timeout or math.inf
        if isinstance(workers, Executor):
            is_count = not isinstance(self.asynchronous, bool | np.bool_)
            pool = ExecutorPool(workers, job, int(self.asynchronous) or None if is_count else None)
            if timeout < math.inf:
                pool.warm_up()
            return PoolEvaluator(pool, math.inf, timeout)
        if callable(workers):
            return MapEvaluator(workers, job, math.inf, deadline)
        count = self._worker_count()
        most_tasks = count if self.batched else math.inf
        if timeout == math.inf and count == 1:
            return MapEvaluator(map, job, most_tasks, deadline)
        if timeout == math.inf and (compiled := self.compiled()):
            threads = ThreadPoolExecutor(count)
            resources.callback(threads.shutdown, cancel_futures=True)
            job.fun = partial(_without_gil, compiled)
            return PoolEvaluator(ExecutorPool(threads, job, count), most_tasks, timeout)
        from fastevo.es.running.processes import Processes  # loky is slow to import

        processes = Processes(job, count)
        resources.callback(processes.close)
        return PoolEvaluator(processes, most_tasks, timeout)


def _until(deadline: float, fun: Callable[..., Any], points: np.ndarray) -> np.ndarray:
    results = []
    for x in points.copy():
        results.append(fun(x))
        if time.monotonic() >= deadline:
            break
    return as_values(results, len(results))


def _without_gil(objective: CompiledObjective, x: np.ndarray) -> float:
    value = np.empty(1)
    objective.evaluate(x[None], value)
    return value.item()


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
