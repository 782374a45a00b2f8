"""Running a plain Python objective from the compiled loop.

Returning to Python for each generation would cost more than a cheap objective does, so the loop keeps the
GIL and calls the objective through Python's C interface.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastevo._native.jit import jit
from fastevo.es.compiled import VECTOR, Pace, advance
from fastevo.es.ledger import Ledger
from fastevo.es.run import Run
from fastevo.es.space import Space
from fastevo.es.stages import resolve, stages_of


@intrinsic
def _call(typing: Any, fun: Any, make_argument: Any, convert: Any) -> Any:
    """`fun(make_argument())`, through `convert` unless it is a float. Each is given by its `id`."""

    def generate(context: Any, builder: Any, signature: Any, ids: Any) -> Any:
        python = context.get_python_api(builder)
        fun, make_argument, convert = (builder.inttoptr(address, python.pyobj) for address in ids)

        def call(function: Any, *spent: Any) -> Any:
            result = python.call_function_objargs(function, spent)
            for argument in spent:
                python.decref(argument)
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                context.call_conv.return_exc(builder)
            return result

        result = call(fun, call(make_argument))
        slot = cgutils.alloca_once_value(builder, result)
        prototype = ir.FunctionType(ir.IntType(32), [python.pyobj] * 2)
        is_instance = cgutils.get_or_insert_function(builder.module, prototype, "PyObject_IsInstance")
        answer = builder.call(is_instance, [result, python.get_c_object("PyFloat_Type")])
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", answer, answer.type(1))):
            builder.store(call(convert, result), slot)
        value = python.float_as_double(builder.load(slot))
        python.decref(builder.load(slot))
        return value

    return types.float64(fun, make_argument, convert), generate


@jit
def _objective(x: np.ndarray, fun: int, copy_x: int, convert: int) -> float:
    return _call(fun, copy_x, convert)


@jit
def _advance_with_gil(
    run: Run, space: Space, ledger: Ledger, addresses: tuple[int, ...], ids: tuple[int, ...], quota: int
) -> bool:
    return advance(run, space, ledger, addresses, ids, quota)


_advance_with_gil.targetoptions["nogil"] = False  # type: ignore[attr-defined]


@cache
def _objective_address() -> int:
    return resolve(_objective, VECTOR, types.int64, types.int64, types.int64)[1]


class InterpretedObjective:
    """A Python function of one vector, and how to turn any result of it into a float."""

    def __init__(self, fun: Callable[[np.ndarray], Any], convert: Callable[[Any], float]) -> None:
        self._fun, self._convert, self.pace = fun, convert, Pace()

    def advance(self, run: Run, space: Space, ledger: Ledger) -> bool:
        """Carry the run on for a moment. True once it has stopped, or met the target or the budget."""
        copy_x = run.argument.copy  # the loop puts each point there
        addresses = (*stages_of(run, space).addresses, _objective_address())
        ids = id(self._fun), id(copy_x), id(self._convert)
        return self.pace.run(_advance_with_gil, run, space, ledger, addresses, ids, self.pace.quota)
