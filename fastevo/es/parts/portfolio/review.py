"""Signs that a run need not go on as it is. Half of a restart's evaluations would otherwise come after them."""

import numpy as np

from fastevo._native.threads import single_threaded_blas
from fastevo.es.engine.run import Run

# All tuned on BBOB.
_NARROWED = 0.5  # of the initial spread: until then a run is still finding its way
_SMALL_OUTLOOK = 5  # what a small population may yet gain, over the spread of its values or its latest gain
_LARGE_OUTLOOK = 30  # a large one sees through ripples, and so gains more than its spread shows
_BOWL_SPREAD = 0.1  # of the initial spread
_BOWL_RESIDUAL = 0.1  # the share of the values' variance that a bowl may leave unexplained


def narrowing(run: Run) -> float:
    """The widest standard deviation of a continuous variable, as a share of its initial value."""
    return float((run.stds() / run.initial_stds).max(initial=0, where=run.min_stds == 0))


def cannot_win(run: Run, gain: float, is_large: bool) -> bool:
    """Whether the run is settling above the best value of earlier runs. `gain` is since the last review."""
    spread = run.keys.item(run.order.item(run.popsize // 2)) - run.best
    outlook = _LARGE_OUTLOOK * spread if is_large else _SMALL_OUTLOOK * max(spread, gain)
    return outlook < run.best - run.earlier_best and narrowing(run) < _NARROWED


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
