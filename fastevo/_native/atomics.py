"""What compiled code needs to work beside other threads: atomic counters, a clock and Ctrl-C."""

import ctypes
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastevo._native.jit import c_call

_INT64 = ir.IntType(64)
_INT64_BYTES = 8
_SECONDS_PER_TICK = 1e-9  # `PyTime_t` counts nanoseconds

# The interpreter's own clock is the one that exists on every system and needs no GIL.
_clock = ctypes.pythonapi.PyTime_PerfCounterRaw
llvmlite.binding.add_symbol("fastevo_clock", ctypes.cast(_clock, ctypes.c_void_p).value)


@intrinsic
def perf_counter(_: Any) -> Any:
    """`time.perf_counter()` for compiled code."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = cgutils.alloca_once(builder, _INT64)
        c_call(builder, ir.IntType(32), "fastevo_clock", slot)
        return builder.fmul(builder.sitofp(builder.load(slot), ir.DoubleType()), ir.DoubleType()(_SECONDS_PER_TICK))

    return types.float64(), emit


@intrinsic
def check_signals(_: Any) -> Any:
    """Run Python's signal handlers, and raise what they raise. This takes the GIL, so call it rarely."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        python = context.get_python_api(builder)
        gil = python.gil_ensure()
        failed = c_call(builder, ir.IntType(32), "PyErr_CheckSignals")
        python.gil_release(gil)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failed)):
            context.call_conv.return_exc(builder)

    return types.none(), emit


class AbandonedError(Exception):
    """A thread left its work, because another one failed or was interrupted."""


@intrinsic
def abandon(_: Any) -> Any:
    """Raise `AbandonedError`. Code that allocates nothing has no `raise` statement."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with builder.if_then(cgutils.true_bit):  # A return must end its block, and Numba goes on writing to this one.
            context.call_conv.return_user_exc(builder, AbandonedError)

    return types.none(), emit


def _counter(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def atomic_read(_: Any, counters: Any, index: Any) -> Any:
    """Read one of an int64 array's elements, and see all that was written before it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_counter(context, builder, signature, values), "acquire", _INT64_BYTES)

    return types.int64(counters, types.intp), emit


def _updater(operation: str) -> Any:
    @intrinsic
    def update(_: Any, counters: Any, index: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, _counter(context, builder, signature, values), values[2], "acq_rel")

        return types.int64(counters, types.intp, types.int64), emit

    return update


# Both return the value from before.
atomic_add = _updater("add")
atomic_swap = _updater("xchg")
