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

from fastevo._native.jit import c_call, jit
from fastevo.es.compiled import VECTOR, Pace, advance
from fastevo.es.ledger import Ledger
from fastevo.es.run import Run
from fastevo.es.space import Space
from fastevo.es.stages import resolve, stages_of

_INT = ir.IntType(32)
_FLOAT64 = np.dtype(np.float64).num


@intrinsic
def _call(typing: Any, fun: Any, x: Any, convert: Any) -> Any:
    """`fun(x.copy())`, through `convert` unless it is a float. Each function is given by its `id`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        python, vector = context.get_python_api(builder), context.make_array(VECTOR)
        fun, convert = (builder.inttoptr(address, python.pyobj) for address in values[::2])

        def checked(result: Any) -> Any:
            with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
                context.call_conv.return_exc(builder)
            return result

        def call(function: Any, spent: Any) -> Any:
            result = c_call(builder, python.pyobj, "PyObject_CallOneArg", function, spent)
            python.decref(spent)
            return checked(result)

        # Making the array here takes half as long as `copy` does.
        x, copy, null = vector(context, builder, values[1]), vector(context, builder), cgutils.voidptr_t(None)
        shape = builder.bitcast(cgutils.alloca_once_value(builder, x.nitems), null.type)
        array = c_call(builder, python.pyobj, "numba_ndarray_new", _INT(1), shape, null, null, _INT(_FLOAT64), _INT(8))
        c_call(builder, _INT, "numba_adapt_ndarray", checked(array), builder.bitcast(copy._getpointer(), null.type))
        cgutils.raw_memcpy(builder, copy.data, x.data, x.nitems, 8)

        result = call(fun, array)
        slot = cgutils.alloca_once_value(builder, result)
        is_float = c_call(
            builder, _INT, "PyType_IsSubtype", python.get_type(result), python.get_c_object("PyFloat_Type")
        )
        with cgutils.if_unlikely(builder, builder.icmp_signed("==", is_float, _INT(0))):
            builder.store(call(convert, result), slot)
        value = python.float_as_double(builder.load(slot))
        python.decref(builder.load(slot))
        return value

    return types.float64(fun, VECTOR, convert), generate


@jit
def _objective(x: np.ndarray, fun: int, convert: int) -> float:
    return _call(fun, x, convert)


@jit
def _advance_with_gil(
    run: Run, space: Space, ledger: Ledger, addresses: tuple[int, ...], ids: tuple[int, ...], quota: int
) -> bool:
    return advance(run, space, ledger, addresses, ids, quota)


_advance_with_gil.targetoptions["nogil"] = False  # type: ignore[attr-defined]


@cache
def _objective_address() -> int:
    return resolve(_objective, VECTOR, types.int64, types.int64)[1]


class InterpretedObjective:
    """A Python function of one vector, and how to turn any result of it into a float."""

    def __init__(self, fun: Callable[[np.ndarray], Any], convert: Callable[[Any], float]) -> None:
        self._fun, self._convert, self.pace = fun, convert, Pace()

    def advance(self, run: Run, space: Space, ledger: Ledger) -> bool:
        """Carry the run on for a moment. True once it has stopped, or met the target or the budget."""
        addresses = (*stages_of(run, space).addresses, _objective_address())
        ids = id(self._fun), id(self._convert)
        return self.pace.run(_advance_with_gil, run, space, ledger, addresses, ids, self.pace.quota)
