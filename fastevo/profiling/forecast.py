"""Fits of growing subsamples, and what they foretell of the whole fit."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastevo.datasets.dataset import Dataset
from fastevo.profiling.fits import (
    Fit,
    count_support,
    fit_quietly,
    has_converged,
    is_linear,
    size_in_bytes,
    without_probability,
)
from fastevo.profiling.scores import scores_for

_FIRST_ROWS = 200
_SCORED_ROWS = 2000
_LEAST_GROWTH = 1.3  # A smaller step tells more of the clock's noise than of the trend.
_TREND_SPAN = 4.5  # The trend is that of the fits with at least 1 / this of the last one's rows.
_PREPARATION_EXPONENT = 0.7  # Part of it is fixed.
_STEP_COST_EXPONENT = 0.25  # A step costs more as working sets and the rows to choose them from grow.
_HALFWAY_TO_SQUARE = 1e4  # growth in rows
_TIME_DOUBT, _SUPPORT_DOUBT = 0.3, 0.2  # in the exponent
_CLOCK_NOISE = 1.25


class Estimate(NamedTuple):
    """A predicted figure, and the range in which to expect it."""

    expected: float
    low: float
    high: float


class Forecast(NamedTuple):
    """What to expect of fitting `n_samples` rows. The memory is that of the data, the solver and the model."""

    n_samples: int
    seconds: Estimate
    memory_bytes: Estimate
    n_support: Estimate | None


def _exponent(fits: Sequence[Fit], values: Sequence[float], usual: float) -> float:
    """The power of the rows with which `values` have lately grown."""
    rows = np.array([fit.n_samples for fit in fits])
    recent = rows * _TREND_SPAN >= rows[-1]
    if recent.sum() < 2:
        return usual
    return float(np.polyfit(np.log(rows[recent]), np.log(np.maximum(values, 1e-9)[recent]), 1)[0])


def predict_seconds(fits: Sequence[Fit], n_samples: int) -> Estimate:
    """Grow each phase of the last fit as its work has grown. Unlike the clock, the counts have no noise."""
    last, growth = fits[-1], n_samples / fits[-1].n_samples
    doubt = _CLOCK_NOISE * growth**_TIME_DOUBT
    if last.n_support is None:  # A linear fit takes much the same number of passes over ever more rows.
        return Estimate(last.seconds * growth, last.seconds * growth / doubt, last.seconds * growth * doubt)
    values = min(max(_exponent(fits, [fit.report.kernel_values for fit in fits], 2.0), 1.0), 2.0)
    # Kernel values tend to support vectors times rows, and so, far enough out, to the square of the rows.
    values += (2 - values) * math.log(growth) / math.log(growth * _HALFWAY_TO_SQUARE)
    steps = _exponent(fits, [fit.report.steps for fit in fits], 1.0) + _STEP_COST_EXPONENT
    exponents = {"preparation": _PREPARATION_EXPONENT, "gradient updates": values}
    expected = sum(
        spent * growth ** exponents.get(phase, min(max(steps, _PREPARATION_EXPONENT), 2.0))
        for phase, spent in last.report.seconds.items()
    )
    return Estimate(expected, expected / doubt, expected * doubt)


def predict_support(fits: Sequence[Fit], n_samples: int) -> Estimate:
    found = [fit.n_support or 0 for fit in fits]
    seen = np.clip(_exponent(fits, found, 1.0), 0, 1)
    exponents = (seen, max(seen - _SUPPORT_DOUBT, 0), seen + _SUPPORT_DOUBT)
    counts = (found[-1] * (n_samples / fits[-1].n_samples) ** exponent for exponent in exponents)
    return Estimate(*(min(round(count), n_samples) for count in counts))


def solver_bytes(estimator: Any, data: Dataset) -> int:
    """The solver sizes its memory before its first step, so a fit with no time tells it exactly."""
    return fit_quietly(without_probability(estimator), data, max_time=1e-9, max_iter=0).fit_report_.memory_bytes


def forecast(fits: Sequence[Fit], model: Any, X: Any, working_bytes: int) -> Forecast:
    """Extrapolate to all rows of `X`, from `fits` of which the last gave `model`."""
    n_samples, data_bytes = X.shape[0], size_in_bytes(X)
    if is_linear(model):
        total = data_bytes + working_bytes + model.coef_.nbytes
        return Forecast(n_samples, predict_seconds(fits, n_samples), Estimate(total, total, total), None)
    support = predict_support(fits, n_samples)
    vector_bytes = data_bytes / n_samples + 8 * model.dual_coef_.shape[0] + 4
    memory = Estimate(*(round(data_bytes + working_bytes + count * vector_bytes) for count in support))
    return Forecast(n_samples, predict_seconds(fits, n_samples), memory, support)


def _next_size(fits: Sequence[Fit], n_rows: int, seconds_left: float) -> int | None:
    """Twice the last size or, failing that, the most that there is time for."""
    last = fits[-1].n_samples
    size = n_rows if 2.2 * last >= n_rows else 2 * last
    while size >= _LEAST_GROWTH * last or size == n_rows > last:
        if predict_seconds(fits, size).expected * _CLOCK_NOISE <= seconds_left:
            return size
        size = int(0.9 * size)
    return None


def grow(estimator: Any, data: Dataset, order: np.ndarray, deadline: float) -> Iterator[tuple[Fit, Any]]:
    """Fit ever longer prefixes of `order` until the deadline. Yields each finished fit and its model.

    They are scored on the test rows or, without any, on rows from the far end of `order`.
    """
    n_rows, fits = len(order), list[Fit]()
    scored = Dataset(data.X_test, data.y_test)
    if data.X_test is None:
        scored = data.take(order[-min(_SCORED_ROWS, math.ceil(n_rows / 3)) :])
    elif data.X_test.shape[0] > _SCORED_ROWS:
        scored = scored.take(np.linspace(0, data.X_test.shape[0] - 1, _SCORED_ROWS).astype(int))
    size: int | None = math.ceil(n_rows / 2 ** max(int(math.log2(n_rows / _FIRST_ROWS)), 0))
    while size and (left := deadline - time.perf_counter()) > 0:
        limit = min(left, estimator.max_time or math.inf)
        try:
            sample = data if size == n_rows else data.take(np.sort(order[:size]))
            model = fit_quietly(estimator, sample, max_time=limit)
        except ValueError:  # such as a nu that a rare class's few rows cannot meet
            if size == n_rows:
                raise
            size = min(2 * size, n_rows)
            continue
        if not has_converged(model) and model.fit_report_.total_seconds >= limit:
            return
        unseen = data.X_test is not None or size + scored.X.shape[0] <= n_rows
        result = scores_for(model).add(scored.y, model.predict(scored.X)).score if unseen else None
        fits.append(Fit(size, count_support(model), model.fit_report_, result))
        yield fits[-1], model
        size = _next_size(fits, n_rows, deadline - time.perf_counter())
