"""pycma's `NoiseHandler`: the uncertainty measure of Hansen, Niederberger, Guzzella and Koumoutsakos (2009)."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fastevo._validation import real_array
from fastevo.cma.options import number, whole

# The paper's parameters, at pycma's values.
_TOLERATED_QUANTILE = 0.25  # theta / 2, of the rank changes that pure noise would give
_EPSILON = 1e-7
_SMOOTHING = 0.3  # c_s
_RELIEF = -0.25  # the power of the growth by which the repeats fall


class NoiseHandler:
    """Evaluates a few candidates again. While that upsets their ranks, it asks for wider steps and more repeats.

    Parameters
    ----------
    N : int
        The number of variables.
    maxevals : number or list
        The most evaluations of each candidate. A list also has the least and, if it has three, the first. 0 is off.
    aggregate : callable
        Makes one value of a candidate's several.
    reevals : number, optional
        How many candidates to evaluate again, on average. By default `2 + popsize / 20`.
    epsilon : float
        By how many standard deviations they are moved for that, to see frozen noise too.
    parallel : bool
        Whether the objective takes a list of points.

    Attributes
    ----------
    evaluations : float
        How often to evaluate each candidate of the next generation.
    evaluations_just_done : int
        By the last call.
    noiseS : float
        The smoothed measure. It is positive while noise dominates.
    """

    __module__ = "fastevo.cma"

    def __init__(
        self,
        N: int,
        maxevals: Any = (1, 1, 1),
        aggregate: Callable[..., Any] = np.median,
        reevals: float | None = None,
        epsilon: float = _EPSILON,
        parallel: bool = False,
    ) -> None:
        counts = np.sort(real_array(maxevals, "maxevals").ravel()).tolist()
        if not counts or not 0 <= counts[0] <= counts[-1] < np.inf:
            raise ValueError(f"maxevals must be one to three counts, not {maxevals!r}")
        self.maxevals = int(counts[-1])
        self.minevals = max(counts[0], 1) if len(counts) > 1 else 1
        self.evaluations = max(counts[1], 1) if len(counts) > 2 else self.minevals
        self.aggregate = aggregate
        self.reevals = None if reevals is None else number(reevals, "reevals")
        self.epsilon = number(epsilon, "epsilon")
        self.parallel = parallel
        self.evaluations_just_done = 0
        self.noiseS = 0.0
        self._growth = 1 + 2 / (whole(N, "N", 1) + 10)  # alpha, of both sigma and the repeats
        self._owed = 0.0  # the fraction of a re-evaluation that is carried over

    def is_default(self) -> bool:
        """Whether its settings ask for noise handling and no more."""
        return type(self) is NoiseHandler and (self.maxevals, self.reevals, self.epsilon) == (1, None, _EPSILON)

    def __call__(
        self,
        X: Sequence[np.ndarray],
        fit: Sequence[float],
        func: Callable[..., Any],
        ask: Callable[..., Any] | None = None,
        args: Iterable[Any] = (),
    ) -> float:
        """Measure the noise of a generation with the values `fit`, and return the factor for sigma."""
        self.evaluations_just_done = 0
        values = real_array(fit, "fit").ravel()
        rows = self._choose_rows(values) if self.maxevals else []
        if not rows:
            return 1.0
        again, repeats, args = values.copy(), int(self.evaluations), tuple(args)
        for row in rows:
            points = ask(repeats, X[row], self.epsilon) if ask and self.epsilon else [X[row]] * repeats
            again[row] = self.aggregate(func(points, *args) if self.parallel else [func(x, *args) for x in points])
        self.evaluations_just_done = repeats * len(rows)
        self.noiseS += _SMOOTHING * (_excess_rank_change(values, again, rows) - self.noiseS)
        if self.noiseS > 0:
            self.evaluations = min(self.evaluations * self._growth, self.maxevals)
            return self._growth
        self.evaluations = max(self.evaluations * self._growth**_RELIEF, self.minevals)
        return 1.0

    def _choose_rows(self, values: np.ndarray) -> list[int]:
        """Half are the first rows, and so random. The others are the best of the rest."""
        self._owed += 2 + len(values) / 20 if self.reevals is None else self.reevals
        count = min(int(self._owed), len(values))
        self._owed %= 1
        first = count - count // 2
        return [*range(first), *(first + np.argsort(values[first:])[: count // 2]).tolist()]


def _excess_rank_change(values: np.ndarray, again: np.ndarray, rows: list[int]) -> float:
    """By how much the rows' ranks have changed more than is tolerated, on average."""
    ranks = np.argsort(np.argsort(np.concatenate([values, again]), kind="stable")).reshape(2, -1)[:, rows] + 1
    changes = abs(ranks[0] - ranks[1]) - 1
    among_others = ranks - (ranks > ranks[::-1])  # each value's rank without its twin
    possible = abs(np.arange(1, 2 * len(values)) - among_others[..., None])
    tolerated = np.quantile(possible, _TOLERATED_QUANTILE, axis=-1, method="hazen").mean(axis=0)
    return float((changes - np.maximum(tolerated, 1)).mean())
