"""The compiled stages of a generation, resolved once for each model.

Numba takes longer to look up the types of a call's arguments than most of these stages take to run.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba import types

from fastevo._native.threads import single_threaded_blas
from fastevo.es.generation import sample, update
from fastevo.es.ledger import Ledger, account
from fastevo.es.run import Run
from fastevo.es.space import Space, decode


class Stages(NamedTuple):
    """Entry points that check nothing: call each with exactly the structs that it was resolved for."""

    sample: Any
    decode: Any  # None if the space needs no decoding
    account: Any
    update: Any
    addresses: tuple[int, ...]  # of the four, for compiled code to call


def resolve(function: Any, *kinds: Any) -> tuple[Any, int]:
    """A jitted function's entry point and address for these types of argument, compiled if need be."""
    if kinds not in function.overloads:
        function.compile(kinds)
    compiled = function.overloads[kinds]
    return compiled.entry_point, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def on_one_thread(stage: Callable[..., int], when: Callable[[], bool] = lambda: True) -> Callable[..., int]:
    """The stage with BLAS held to one thread. A hold takes microseconds, so `when` can skip it."""

    def held(*arguments: Any) -> int:
        if not when():
            return stage(*arguments)
        with single_threaded_blas:
            return stage(*arguments)

    return held


def stages_of(run: Run, space: Space) -> Stages:
    return _stages(run._numba_type_.cls, space.is_plain)


@cache
def _stages(model: Any, is_plain: int) -> Stages:
    run = model._numba_type_
    arrays = types.float64[:, ::1], types.float64[::1]
    calls, addresses = zip(
        resolve(sample, run),
        (None, 0) if is_plain else resolve(decode, Space._numba_type_, *arrays),
        resolve(account, Ledger._numba_type_, run, types.int64),
        resolve(update, run),
        strict=True,
    )
    return Stages._make((*calls, addresses))
