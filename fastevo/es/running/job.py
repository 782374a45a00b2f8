"""What runs on a worker: the objective and the constraints, together, once for each point.

Workers import this module, so it must not import Numba.
"""

import copy
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from fastevo.es.problem.constraints import Constraints, Outputs
    from fastevo.es.problem.variables import Variables

_FLOAT = np.dtype(np.float64)
_NUMBER = float | int


class Failure:
    """Why an evaluation has no value. It can be pickled, with the traceback as a note on the error."""

    def __init__(self, error: BaseException, is_timeout: bool = False) -> None:
        self.error = error
        self.is_timeout = is_timeout

    def __str__(self) -> str:
        return f"{type(self.error).__name__}: {self.error}"

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            error = copy.copy(self.error)
        except Exception:  # its class cannot be built from its `args`, and unpickling it would break the pool
            error = RuntimeError(str(self))
        error.add_note("On the worker:\n" + "".join(traceback.format_exception(self.error)).rstrip())
        return Failure, (error, self.is_timeout)


class Report(NamedTuple):
    """What came of evaluating one point."""

    ticket: int
    value: float  # NaN if it failed, or if a `keep_feasible` constraint forbade the call
    outputs: Outputs | None  # of the constraints
    seconds: float
    failure: Failure | None = None


@dataclass
class Task:
    """Points that one worker gets at once: one, unless the objective is batched."""

    tickets: list[int]
    points: np.ndarray
    search_id: str  # with the tickets it makes each task unique, since Dask would merge equal calls

    def failed(self, failure: Failure, seconds: float) -> list[Report]:
        return [Report(ticket, math.nan, None, seconds / len(self.tickets), failure) for ticket in self.tickets]


@dataclass
class Job:
    """The user's functions, as one function of a task. It reports an exception, and does not raise it."""

    fun: Callable[[Any], Any]
    batched: bool = False
    constraints: Constraints | None = None
    variables: Variables | None = None

    def __call__(self, task: Task) -> list[Report]:
        began = time.perf_counter()
        try:
            values, outputs = self._batch(task.points) if self.batched else self._single(task.points[0])
        except Exception as error:
            return task.failed(Failure(error), time.perf_counter() - began)
        seconds = (time.perf_counter() - began) / len(values)
        return [Report(*each, seconds) for each in zip(task.tickets, values, outputs, strict=True)]

    def _argument(self, point: np.ndarray) -> Any:
        return self.variables.decode(point) if self.variables else point.copy()

    def _single(self, point: np.ndarray) -> tuple[list[float], list[Any]]:
        x = self._argument(point)
        value, outputs = self.constraints.evaluate(self.fun, x) if self.constraints else (self.fun(x), None)
        return [as_value(value)], [outputs]

    def _batch(self, points: np.ndarray) -> tuple[list[float], list[Any]]:
        values, allowed = np.full(len(points), np.nan), np.ones(len(points), bool)
        outputs: list[Any] = [None] * len(points)
        if self.constraints:
            outputs = [self.constraints.outputs(self._argument(point)) for point in points]
            allowed = ~np.array([self.constraints.forbids(each) for each in outputs])
        if allowed.any():
            X = self.variables.to_columns(points[allowed]) if self.variables else points[allowed]
            values[allowed] = as_values(self.fun(X), int(allowed.sum()))
        return values.tolist(), outputs


def call_with(fun: Callable[..., Any], args: tuple[Any, ...], x: Any) -> Any:
    return fun(x, *args)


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


def as_value(result: Any) -> float:
    return float(result if isinstance(result, _NUMBER) else as_values(result, 1)[0])
