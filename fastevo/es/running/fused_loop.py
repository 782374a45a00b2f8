"""Many generations without returning to Python.

The loop calls the objective, and the stages of a generation, through their addresses. So it is compiled once for all
objectives with the same types of `args`, and the stages are not compiled again inside it. For a plain Python objective
it keeps the GIL and calls it through Python's C interface, since returning would cost more than a cheap objective does.
"""

import time
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted

from fastevo._native.blas import set_scaled
from fastevo._native.calls import VECTOR, call_for_float, call_for_int, call_python, resolve
from fastevo._native.jit import helper, jit
from fastevo.es.core.progress import Progress
from fastevo.es.core.search import Search
from fastevo.es.core.stages import on_one_thread
from fastevo.es.engine.run import Run
from fastevo.es.problem.space import Space

_SECONDS_PER_CALL = 0.02  # so that Ctrl-C and a timeout feel immediate
_QUOTA_GROWTH = 64  # from one call to the next
_LARGEST_QUOTA = 1024  # an objective may turn slow at any moment
_MOST_NUMBERS = 2**22  # sampled in one call


@lru_cache(maxsize=64)
def _entry_point(fun: Any, kinds: tuple[Any, ...]) -> tuple[int, Any]:
    """The address of `fun` as a function of exactly these types that returns a float, and its owner."""
    call = numba.typeof(fun).get_call_type(fun.typingctx, kinds, {})
    if call is None:
        raise ValueError(f"the objective's declared signature does not take {kinds}")
    if not isinstance(call.return_type, types.Integer | types.Float | types.Boolean):
        raise ValueError(f"the objective must return one real number, not {call.return_type}")
    if kinds in fun.overloads and call.return_type == types.float64:
        return resolve(fun, *kinds)[1], fun
    # Default arguments, a declared signature or another type of result: let Numba convert. A tuple is
    # passed just as its members would be.
    adapter = numba.njit(lambda arguments: np.float64(fun(*arguments)))
    return resolve(adapter, types.Tuple(kinds))[1], adapter


def is_compiled(fun: Any) -> bool:
    return is_jitted(fun) and fun.targetoptions.get("nopython", False)


class CallQuota:
    """Sizes compiled calls, in evaluations, so that Python sees Ctrl-C and the clock many times a second."""

    def __init__(self) -> None:
        self.evaluations = 1

    def run(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """`call(*arguments)`, which may spend `evaluations`."""
        start = time.perf_counter()
        result = call(*arguments)
        affordable = _SECONDS_PER_CALL * self.evaluations / max(time.perf_counter() - start, 1e-9)
        self.evaluations = max(1, int(min(_QUOTA_GROWTH * self.evaluations, affordable, _LARGEST_QUOTA)))
        return result


class CompiledObjective:
    """A jitted objective and its `args`."""

    def __init__(self, fun: Any, args: tuple[Any, ...]) -> None:
        self._address, self._owner = _entry_point(fun, (VECTOR, *map(fun.typeof_pyval, args)))
        self._args = args
        self.quota = CallQuota()

    def evaluate(self, points: np.ndarray, values: np.ndarray) -> None:
        """Fill `values` from the rows of `points`. It releases the GIL."""
        evaluate_rows(self._address, self._args, points, values, np.empty(points.shape[1]))

    def suits(self, search: Search) -> bool:
        return True

    def advance(self, search: Search) -> None:
        """Carry the run on for a moment."""
        run, quota = search.run, self.quota
        # Sampling many variables takes long, and the quota may have been set between two samplings.
        quota.evaluations = min(quota.evaluations, 1 + _MOST_NUMBERS // run.width)
        loop = on_one_thread(advance) if run.needs_blas_hold() else advance
        addresses = (*search.stages.addresses, self._address)
        quota.run(loop, run, search.space, search.progress, addresses, self._args, quota.evaluations)


class InterpretedObjective:
    """A Python function of one vector, and how to turn any result of it into a float."""

    def __init__(self, fun: Callable[[np.ndarray], Any], convert: Callable[[Any], float]) -> None:
        self._fun = fun
        self._convert = convert
        self.quota = CallQuota()

    def suits(self, search: Search) -> bool:
        """Not while BLAS is held to one thread, since the objective keeps its own."""
        return not search.run.needs_blas_hold()

    def advance(self, search: Search) -> None:
        """Carry the run on for a moment."""
        addresses = (*search.stages.addresses, _python_caller_address())
        ids = id(self._fun), id(self._convert)
        quota = self.quota
        quota.run(_advance_with_gil, search.run, search.space, search.progress, addresses, ids, quota.evaluations)


@helper
def _evaluate_rows(
    objective: int, args: tuple[Any, ...], points: np.ndarray, values: np.ndarray, copy: np.ndarray
) -> None:
    for row in range(values.size):
        set_scaled(copy, 1.0, points[row])
        values[row] = call_for_float(objective, (copy,) + args)


@jit
def evaluate_rows(
    objective: int, args: tuple[Any, ...], points: np.ndarray, values: np.ndarray, copy: np.ndarray
) -> None:
    _evaluate_rows(objective, args, points, values, copy)


@jit
def advance(
    run: Run, space: Space, progress: Progress, addresses: tuple[int, ...], args: tuple[Any, ...], quota: int
) -> bool:
    return _advance(run, space, progress, addresses, args, quota)


@helper
def _advance(
    run: Run, space: Space, progress: Progress, addresses: tuple[int, ...], args: tuple[Any, ...], quota: int
) -> bool:
    """What `Optimiser.ask` and `tell` do without parts, for up to `quota` evaluations. True once the run has ended."""
    sample, decode, count, update, objective = addresses
    while quota:
        if not run.is_sampled:
            call_for_int(sample, (run,))
            if decode:
                call_for_int(decode, (space, run.points, run.sampled_stds))
        start = run.evaluated
        end = start + min(run.popsize - start, quota, progress.max_evals - progress.evaluations)
        _evaluate_rows(objective, args, run.points[start:end], run.values[start:end], run.argument)
        quota -= end - start
        over = call_for_int(count, (progress, run, end))
        if end == run.popsize:
            over |= call_for_int(update, (run,))
        if over:
            return True
    return False


@jit
def _advance_with_gil(
    run: Run, space: Space, progress: Progress, addresses: tuple[int, ...], ids: tuple[int, ...], quota: int
) -> bool:
    return _advance(run, space, progress, addresses, ids, quota)


_advance_with_gil.targetoptions["nogil"] = False  # type: ignore[attr-defined]


@jit
def _python_caller(x: np.ndarray, fun: int, convert: int) -> float:
    return call_python(fun, x, convert)


@cache
def _python_caller_address() -> int:
    return resolve(_python_caller, VECTOR, types.int64, types.int64)[1]
