"""Running a jitted objective without returning to Python.

The loop calls the objective, and the stages of a generation, through their addresses. So it is compiled
once for all objectives with the same types of `args`, and the stages are not compiled again inside it.
"""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from fastevo._native.jit import jit
from fastevo.es.ledger import Ledger
from fastevo.es.linalg import set_scaled
from fastevo.es.run import Run
from fastevo.es.space import Space
from fastevo.es.stages import resolve, stages_of

VECTOR = types.float64[::1]


def _caller(result: Any) -> Any:
    """Compiled `call(address, arguments)`, for a function that returns `result`. Exceptions propagate."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, kinds = context.call_conv, tuple(signature.args[1])
        function = builder.inttoptr(values[0], convention.get_function_type(result, kinds).as_pointer())
        arguments = cgutils.unpack_tuple(builder, values[1])
        status, value = convention.call_function(builder, function, result, kinds, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return value

    return intrinsic(lambda context, address, arguments: (result(address, arguments), generate))


_call_objective, _call_stage = _caller(types.float64), _caller(types.int64)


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


class Pace:
    """Sizes compiled calls, in evaluations, so that Python sees Ctrl-C and the clock many times a second."""

    def __init__(self) -> None:
        self.quota = 1

    def run(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """`call(*arguments)`, which may spend `quota` evaluations."""
        start = time.perf_counter()
        result = call(*arguments)
        seconds = time.perf_counter() - start
        self.quota = max(1, int(min(64 * self.quota, 0.02 * self.quota / (seconds + 1e-9), 1024)))
        return result


class CompiledObjective:
    """A jitted objective and its `args`."""

    def __init__(self, fun: Any, args: tuple[Any, ...]) -> None:
        self._address, self._owner = _entry_point(fun, (VECTOR, *map(fun.typeof_pyval, args)))
        self._args = args
        self.pace = Pace()

    def evaluate(self, points: np.ndarray, values: np.ndarray) -> None:
        """Fill `values` from the rows of `points`. It releases the GIL."""
        evaluate_rows(self._address, self._args, points, values, np.empty(points.shape[1]))

    def advance(self, run: Run, space: Space, ledger: Ledger) -> bool:
        """Carry the run on for a moment. True once it has stopped, or met the target or the budget."""
        addresses = (*stages_of(run, space).addresses, self._address)
        # Sampling many variables takes long, and the pace may have been set between two samplings.
        self.pace.quota = min(self.pace.quota, 1 + 2**22 // run.width)
        return self.pace.run(advance, run, space, ledger, addresses, self._args, self.pace.quota)


@jit
def evaluate_rows(
    objective: int, args: tuple[Any, ...], points: np.ndarray, values: np.ndarray, copy: np.ndarray
) -> None:
    for row in range(values.size):
        set_scaled(copy, 1.0, points[row])
        values[row] = _call_objective(objective, (copy,) + args)


@jit
def advance(
    run: Run, space: Space, ledger: Ledger, addresses: tuple[int, ...], args: tuple[Any, ...], quota: int
) -> bool:
    """`driver.python_generation`, over and over, for up to `quota` evaluations."""
    sample, decode, account, update, objective = addresses
    while quota:
        if not run.pending:
            _call_stage(sample, (run,))
            if decode:
                _call_stage(decode, (space, run.points, run.sampled_stds))
        start = run.evaluated
        end = start + min(run.popsize - start, quota, ledger.max_evals - ledger.evaluations)
        evaluate_rows(objective, args, run.points[start:end], run.values[start:end], run.argument)
        quota -= end - start
        over = _call_stage(account, (ledger, run, end))
        if end == run.popsize:
            over |= _call_stage(update, (run,))
        if over:
            return True
    return False
