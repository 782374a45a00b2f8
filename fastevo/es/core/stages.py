"""The compiled stages of a generation, resolved once for each model.

Numba takes longer to look up the types of a call's arguments than most of these stages take to run.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba import types

from fastevo._native.calls import resolve
from fastevo._native.dispatch import compile_together
from fastevo._native.threads import single_threaded_blas
from fastevo.es.core.progress import Progress, count_evaluations
from fastevo.es.engine.generation import sample, update
from fastevo.es.engine.run import Run
from fastevo.es.problem.space import Space, decode


class Stages(NamedTuple):
    """Entry points that check nothing: call each with exactly the structs that it was resolved for."""

    sample: Any
    decode: Any  # None if the space needs no decoding
    count: Any
    update: Any
    addresses: tuple[int, ...]  # of the four, for compiled code to call


def on_one_thread(stage: Callable[..., int], when: Callable[[], bool] = lambda: True) -> Callable[..., int]:
    """The stage with BLAS held to one thread. A hold takes microseconds, so `when` can skip it."""

    def held(*arguments: Any) -> int:
        if not when():
            return stage(*arguments)
        with single_threaded_blas:
            return stage(*arguments)

    return held


def stages_of(run: Run, space: Space, progress: Progress) -> Stages:
    stages = _stages(run._numba_type_.cls, space.is_plain)
    if not run.needs_blas_hold():
        return stages
    return stages._replace(
        sample=on_one_thread(stages.sample, run.blas_is_due),
        count=on_one_thread(stages.count, progress.axes_are_due),
        update=on_one_thread(stages.update, run.blas_is_due),
    )


@cache
def _stages(model: Any, is_plain: int) -> Stages:
    run = model._numba_type_
    signatures: dict[Any, tuple[Any, ...]] = {  # the slowest to compile first
        update: (run,),
        sample: (run,),
        count_evaluations: (Progress._numba_type_, run, types.int64),
    }
    if not is_plain:
        signatures[decode] = (Space._numba_type_, types.float64[:, ::1], types.float64[::1])
    compile_together(*signatures.items())
    resolved = {stage: resolve(stage, *kinds) for stage, kinds in signatures.items()}
    in_order = [resolved.get(stage, (None, 0)) for stage in (sample, decode, count_evaluations, update)]
    calls, addresses = zip(*in_order, strict=True)
    return Stages._make((*calls, addresses))
