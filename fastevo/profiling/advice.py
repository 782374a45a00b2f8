"""Advice. Each piece names the measurement that it follows from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.sparsefuncs import min_max_axis

from fastevo.datasets.dataset import Dataset
from fastevo.profiling.result import Profile, duration

_UNEVEN_SCALES = 100
_NEARLY_ALL = 0.9
_MOSTLY_BOUNDED, _MANY_SUPPORT = 0.9, 0.3
_NEAR_ZERO = 0.5
_KERNEL_ROWS, _KERNEL_COLUMNS = 100, 20_000
_MANY_CLASSES = 15
_AS_WELL = 0.005  # of accuracy or R², which is within the noise of 2,000 rows
_AS_WELL_ROWS = 1.5  # Among few rows, one more mistake means nothing.
_LONG_FIT, _MUCH_FASTER = 60, 10  # seconds, and a ratio of times
_LARGE_TARGET = 10  # standard deviation, in units of C


def _scales(data: Dataset) -> Iterator[str]:
    # Ranges, not deviations: a rare word or category has a tiny deviation, and is none the worse for it.
    low, high = min_max_axis(data.X, 0) if sp.issparse(data.X) else (data.X.min(axis=0), data.X.max(axis=0))
    low, high = low.astype(float), high.astype(float)
    varying = np.flatnonzero(high > low)
    if len(varying) < 2:
        return
    varying = varying[np.argsort((high - low)[varying])]
    narrow, wide = varying[len(varying) // 10], varying[-1]
    if (ratio := (high[wide] - low[wide]) / (high[narrow] - low[narrow])) >= _UNEVEN_SCALES:
        names = [repr(data.features[k]) if data.features else f"feature {k + 1}" for k in (wide, narrow)]
        yield (
            f"The features are on very different scales: {names[0]} spans {ratio:,.0f} times the range of "
            f"{names[1]}, and drowns it. Use --standardize."
        )


def _target(y: np.ndarray) -> Iterator[str]:
    counts = np.unique(y, return_counts=True)[1]
    # Real classes have comparable numbers of rows, where a quantity's values thin out toward its ends.
    rare = np.mean(counts <= max(2, counts.mean() / 5))
    if y.dtype.kind in "iuf" and len(counts) >= _MANY_CLASSES and rare >= 0.25:
        yield (
            f"The target looks like regression: it takes {len(counts):,} numeric values, {rare:.0%} of them "
            "rare, and each pair of values gets a model. Use --estimator SVR."
        )


def _target_scale(estimator: Any, y: np.ndarray) -> Iterator[str]:
    spread, epsilon = y.std(), getattr(estimator, "epsilon", 0)
    if spread > _LARGE_TARGET * getattr(estimator, "C", np.inf) and "squared" not in getattr(estimator, "loss", ""):
        problem = f"far more than -C {estimator.C:g} lets the model follow"
    elif 0 < spread < 2 * epsilon:
        problem = f"so --epsilon {epsilon:g} hides most of it"
    else:
        return
    yield f"The target's standard deviation is {spread:.3g}, {problem}. Use --standardize, which scales it too."


def about_data(estimator: Any, data: Dataset, standardize: bool) -> list[str]:
    """What can be said before a fit."""
    advice = [] if standardize else list(_scales(data))
    if is_classifier(estimator):
        advice += _target(data.y)
    elif is_regressor(estimator) and not standardize:
        advice += _target_scale(estimator, data.y)
    return advice


def _kernel(model: Any, X: Any) -> Iterator[str]:
    stride = -(-X.shape[0] // _KERNEL_COLUMNS)
    X = X[::stride]
    rows = np.unique(np.linspace(0, X.shape[0] - 1, _KERNEL_ROWS).astype(int))
    values = rbf_kernel(X[rows], X, gamma=model._gamma)
    values[np.arange(len(rows)), rows] = 0
    if (others := stride * np.median(values.sum(axis=1))) < _NEAR_ZERO:
        yield (
            f"The kernel matrix is close to the identity: a typical row's values with all others add up to "
            f"{others:.1g}, so the model only memorises. Lower --gamma from {model._gamma:.3g}."
        )


def about_fit(model: Any, X: Any, given: Any) -> list[str]:
    """What a converged model, fitted to `X`, shows. `given` has the parameters as the user set them."""
    advice = list(_kernel(model, X)) if model.kernel == "rbf" and X.shape[0] > 1 else []
    support = len(model.support_) / X.shape[0]
    bounded = model.fit_report_.bounded_support / max(len(model.support_), 1)
    has_nu = hasattr(model, "nu")  # Then both shares are what the user asked for.
    if support >= _NEARLY_ALL:
        remedy = "a larger --epsilon" if is_regressor(model) else "a larger -C, or a smaller --gamma"
        advice.append(
            f"Nearly all rows are support vectors ({support:.0%}), so fitting and predicting are as slow as "
            f"they can be. Try {'a smaller --nu' if has_nu else remedy}."
        )
    if bounded >= _MOSTLY_BOUNDED and support >= _MANY_SUPPORT and not has_nu:
        advice.append(
            f"Most multipliers are at the bound ({bounded:.0%} of the support vectors): the model underfits, "
            f"or the target is noisy. See whether a -C above {given.C:g} scores better."
        )
    return advice


def about_linear(result: Profile, name: str, whole_seconds: float | None) -> list[str]:
    """When to turn to the linear estimator `name`, which would take `whole_seconds` on all rows."""
    if result.scores is None or result.linear_score is None:
        return []
    kernel_score = result.scores.scores.score
    scores = f"{result.metric} {result.linear_score:.4f}, against {kernel_score:.4f}"
    times = ""
    kernel_seconds = result.forecast.seconds.expected if result.forecast else 0
    if kernel_seconds and whole_seconds:
        times = f" On all rows it should take {duration(whole_seconds)}, and this model {duration(kernel_seconds)}."
    margin = max(_AS_WELL, _AS_WELL_ROWS / result.scores.scores.n_rows)
    if result.linear_score >= kernel_score - margin and result.linear_score > result.scores.scores.baseline:
        verdict = "better" if result.linear_score > kernel_score + margin else "as well"
        return [
            f"A linear model scores {verdict} ({scores}), and is faster on many rows.{times} Use --estimator {name}."
        ]
    if whole_seconds and kernel_seconds >= max(_LONG_FIT, _MUCH_FASTER * whole_seconds):
        return [
            f"A linear model may be the practical choice.{times} Fitted to {result.n_fitted:,} rows, it has {scores}. "
            f"Try --estimator {name}."
        ]
    return []
