"""Population size, recombination weights and learning rates.

They follow Hansen's tutorial (arXiv 1604.00772), with the covariance rates of Akimoto and Hansen (2020).
As in Arnold (2006), the worse half also moves the mean, away from itself. With far more variables than candidates that
doubles the progress, since the ranks then show the slope alone. With few they show the curvature, so it counts less.
"""

import math
import sys
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class RateFactors(NamedTuple):
    """Factors on the published constants, tuned on BBOB."""

    matrix: float  # on c_1 and c_mu
    scales: float  # on c_1,D and c_mu,D
    damping: float  # on d_sigma


# Small populations are for speed. Large ones are for rugged functions, where quick scales converge too early.
_SMALL_POPULATION = RateFactors(matrix=1.8, scales=1.0, damping=0.72)
_LARGE_POPULATION = RateFactors(matrix=1.0, scales=0.3, damping=1.0)
_PATH_RATE_FACTOR = 1.5  # on c_c, for any population; tuned on BBOB
_SCALE_RANK_ONE_FACTOR = 0.5  # on c_1,D, likewise
_REPULSION_VARIABLES = 5  # measured: in fewer, the worse half's weights gain nothing
_DAMPING_RELIEF = 0.6  # the share of d_sigma that goes with full negative weights, to let sigma keep up; likewise
# Tuned on rotated functions. In fewer variables the cumulative path is quick enough.
_TWO_POINT_VARIABLES = 40
_TWO_POINT_EVALUATIONS = 50  # for each variable
_TWO_POINT_POPSIZE = 8  # in a smaller population the pair would displace too many samples


class Rates(NamedTuple):
    """Replacements for the default constants. Each left at None follows its formula."""

    weights: tuple[float, ...] | None = None  # of the parents, best first
    sigma_path_rate: float | None = None  # c_sigma
    sigma_damping: float | None = None  # d_sigma
    path_rate: float | None = None  # c_c
    rank_one_rate: float | None = None  # c_1
    rank_mu_rate: float | None = None  # c_mu
    diagonal_decoding: bool = True
    scale_factor: float | None = None  # on c_1,D and c_mu,D
    repulsion: bool = True  # whether the worse steps move the mean
    active: bool = True  # whether the worse steps have negative weights
    two_point: bool | None = None  # whether two points adapt sigma: always, or never


def default_popsize(n: int) -> int:
    return 4 + int(3 * math.log(n))


def log_weights(popsize: int) -> np.ndarray:
    """Raw weights by rank: positive for the better half, negative for the worse."""
    return np.log((popsize + 1) / 2 / np.arange(1, popsize + 1))


def effective_count(weights: np.ndarray) -> float:
    """mu_eff: how many equal weights would average as well as these."""
    return float(weights.sum() ** 2 / (weights @ weights))


def _given(value: float | None, default: float) -> float:
    return default if value is None else value


def _learning_rates(n: int, freedom: float, popsize: int, mueff: float) -> tuple[float, float, float]:
    """c_1, c_mu and c_c for a model with that many degrees of freedom."""
    rank_one = 1 / (2 * (freedom / n + 1) * (n + 1) ** 0.75 + mueff / 2)
    rank_mu = (mueff + 1 / mueff - 2 + popsize / (2 * popsize + 10)) * rank_one
    return rank_one, min(rank_mu, 1 - rank_one), math.sqrt(mueff * rank_one) / 2


def _two_point_generations(n: int, popsize: int, rates: Rates) -> int:
    if rates.two_point is not None:
        return sys.maxsize if rates.two_point else 0
    has_pair = n >= _TWO_POINT_VARIABLES and _TWO_POINT_POPSIZE <= popsize <= n and rates.sigma_damping is None
    return _TWO_POINT_EVALUATIONS * n // popsize if has_pair else 0


@lru_cache(maxsize=64)
def constants(n: int, popsize: int, rates: Rates) -> dict[str, Any]:
    """The values of a run's constant fields. The result is shared: do not change it."""
    raw = log_weights(popsize)
    positive = raw[: popsize // 2] if rates.weights is None else np.array(rates.weights)
    parents = len(positive)
    mueff = effective_count(positive)
    weights = np.zeros(popsize)
    weights[:parents] = positive / positive.sum()
    negative = np.minimum(raw, 0) if rates.active else np.zeros(popsize)
    negative[:parents] = 0
    negative_limit = 0.0
    if negative.any():
        negative /= -negative.sum()
        negative_limit = 1 + 2 * effective_count(negative) / (mueff + 2)

    c1, cmu, cc = _learning_rates(n, n * (n + 1) / 2, popsize, mueff)
    factors = _SMALL_POPULATION if popsize < 2 * default_popsize(n) else _LARGE_POPULATION
    cc = min(_PATH_RATE_FACTOR * cc, 1.0)
    c1 = _given(rates.rank_one_rate, min(factors.matrix * c1, 1 - _given(rates.rank_mu_rate, 0)))
    cmu = _given(rates.rank_mu_rate, min(factors.matrix * cmu, 1 - c1))
    # The last limit keeps the matrix positive definite.
    active = min(negative_limit * cmu, c1 + cmu, max(1 - c1 - cmu, 0) / n)
    d1, dmu, dc = _learning_rates(n, n, popsize, mueff)
    scale_factor = _given(rates.scale_factor, factors.scales) if rates.diagonal_decoding else 0.0
    d1 = _SCALE_RANK_ONE_FACTOR * scale_factor * d1
    dmu = scale_factor * dmu
    cs = _given(rates.sigma_path_rate, (mueff + 2) / (n + mueff + 5))
    damping = factors.damping * (1 + cs) + 2 * max(0, math.sqrt((mueff - 1) / (n + 1)) - 1)
    repels = rates.repulsion and rates.active and rates.weights is None and n >= _REPULSION_VARIABLES
    repulsion = n / (n + popsize) if repels else 0.0
    mean_weights = weights + repulsion * negative
    return {
        "parents": parents,
        "weights": mean_weights,
        "mueff": 1 / (mean_weights @ mean_weights),
        "expected_length": math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n)),
        "sigma_path_rate": cs,
        "sigma_damping": _given(rates.sigma_damping, (1 - _DAMPING_RELIEF * repulsion) * damping),
        "two_point_generations": _two_point_generations(n, popsize, rates),
        "path_rate": _given(rates.path_rate, cc),
        "rank_one_rate": c1,
        "rank_mu_weights": cmu * weights + active * negative,
        "scale_path_rate": dc,
        "scale_rank_one_rate": d1,
        "scale_weights": dmu * weights + min(negative_limit * dmu, d1 + dmu) * negative,
    }
