"""Signs that a run need not go on as it is. Half of a restart's evaluations would otherwise come after them."""

import numpy as np

from fastevo._native.threads import single_threaded_blas
from fastevo.es.engine.run import Run

# All tuned on BBOB.
_NARROWED = 0.5  # of the initial spread: until then a run is still finding its way
_SMALL_OUTLOOK = 5  # what a small population may yet gain, over the spread of its values or its latest gain
_LARGE_OUTLOOK = 30  # a large one sees through ripples, and so gains more than its spread shows
_SURROUNDED = 3  # standard deviations
_BOWL_SPREAD = 0.1  # of the initial spread
_BOWL_RESIDUAL = 0.1  # the share of the values' variance that a bowl may leave unexplained
# Tuned on knapsacks.
_IDLE_GENERATIONS = 15
_IDLE_EVALUATIONS = 10  # for each variable


def narrowing(run: Run) -> float:
    """The widest standard deviation of a continuous variable, as a share of its initial value."""
    return float((run.stds() / run.initial_stds).max(initial=0, where=run.min_stds == 0))


def cannot_win(run: Run, gain: float, is_large: bool) -> bool:
    """Whether the run is settling above the best value of earlier runs. `gain` is since the last review."""
    spread = run.keys.item(run.order.item(run.popsize // 2)) - run.best
    outlook = _LARGE_OUTLOOK * spread if is_large else _SMALL_OUTLOOK * max(spread, gain)
    return outlook < run.best - run.earlier_best and narrowing(run) < _NARROWED


def has_stalled_on_integers(run: Run) -> bool:
    """Whether a run over integers alone has idled for longer than a search of their neighbours would take."""
    patience = max(_IDLE_GENERATIONS, _IDLE_EVALUATIONS * run.n / run.popsize)
    return run.generation - run.last_progress > patience and bool(run.has_varied and run.min_stds.all())


def surrounds(run: Run, position: np.ndarray) -> bool:
    """Whether a position lies among the run's samples."""
    return bool((abs(position - run.mean) < _SURROUNDED * run.stds()).all())


def is_in_one_bowl(run: Run) -> bool:
    """Whether a paraboloid of the distribution's own shape fits the values, so that a small population would do."""
    terms = run.n + 2
    if run.popsize <= 2 * terms or narrowing(run) > _BOWL_SPREAD:
        return False
    with np.errstate(all="ignore"), single_threaded_blas:
        values = run.keys - run.best
        values /= values.std()
        if not np.isfinite(values).all():
            return False
        design = np.column_stack([np.ones(run.popsize), run.normals, (run.normals**2).sum(axis=1)])
        residuals = values - design @ np.linalg.lstsq(design, values)[0]
    return bool(residuals @ residuals < _BOWL_RESIDUAL * (run.popsize - terms))
