"""Learning rates that fall until the updates stand out from the noise.

This is LRA-CMA-ES (Nomura, Akimoto and Ono 2023), with the covariance's rate applied to the engine's own
weights.
"""

import math

import numpy as np

from fastevo._native.blas import add_scaled, dot, set_scaled
from fastevo._native.jit import helper, jit
from fastevo._native.struct import Array, Scalar, Struct
from fastevo._stored import Schema
from fastevo.es.engine.covariance import Full
from fastevo.es.engine.run import Run

# The paper's constants.
_MEAN_MEMORY = 0.1  # beta_m
_SHAPE_MEMORY = 0.03  # beta_Sigma
_CAUTION = 0.1  # gamma
_MEAN_DEMAND = 1.4  # alpha
_SHAPE_DEMAND = 2.0  # above the paper's alpha, as the engine's own rates are

# Tuned on noisy spheres and on values that are pass or fail. A stretch ends whenever the generations have doubled.
_FIRST_STRETCH = 50  # generations, and for each variable:
_STRETCH_PER_VARIABLE = 5
_LEVEL_MEMORY = 0.2
_NEGLIGIBLE = 0.15  # a stretch's gain, as a share of the values' scatter
_FEWEST_TIES = 3
_COLLAPSED = 1e-6  # of the first scatter: ties below it come from rounding
_FALL_OVER_GAIN = 4  # the level's whole fall, over the most that the last stretch may have gained
_STANDARD_ERRORS = 3
_STD_OVER_SCATTER = math.sqrt(math.pi / 2)  # for a normal distribution


class AdaptedRates(Struct):
    """The two rates, the averages that steer them, and the level of the values."""

    schema = Schema("""
        n popsize breadth mean_rate shape_rate mean_trend shape_trend mean_power shape_power path last_mean last_sigma
        rank_one_rate rank_mu_weights scale_rank_one_rate scale_weights level first_spread is_discrete next_review
        stretch_count stretch_sum stretch_spread last_level settled first_level first_error is_evident
    """)

    n = Scalar(int)
    popsize = Scalar(int)
    breadth = Scalar(int)  # n, or 1 to follow only the covariance's diagonal

    mean_rate = Scalar(float)  # eta_m
    shape_rate = Scalar(float)  # eta_Sigma
    mean_trend = Array("n")  # E: the average update, whitened
    shape_trend = Array("n", "breadth")
    mean_power = Scalar(float)  # V: its average square
    shape_power = Scalar(float)
    path = Array("n")  # p_c, whitened
    last_mean = Array("n")
    last_sigma = Scalar(float)

    # The run's constants at a rate of 1.
    rank_one_rate = Scalar(float)
    rank_mu_weights = Array("popsize")
    scale_rank_one_rate = Scalar(float)
    scale_weights = Array("popsize")

    level = Scalar(float)  # a moving average of the values
    first_spread = Scalar(float)
    is_discrete = Scalar(int)
    next_review = Scalar(int)  # the generation that ends this stretch
    stretch_count = Scalar(int)
    stretch_sum = Scalar(float)
    stretch_spread = Scalar(float)
    last_level = Scalar(float)  # the last stretch's average
    settled = Scalar(int)  # stretches in a row that were no real gain on the one before
    first_level = Scalar(float)  # the first stretch's average
    first_error = Scalar(float)  # its standard error; 0 before
    is_evident = Scalar(int)  # whether the level has clearly fallen, and by far more than it still does

    @classmethod
    def create(cls, run: Run) -> AdaptedRates:
        learning = cls(n=run.n, popsize=run.popsize, breadth=run.n if isinstance(run, Full) else 1)
        constants = ("rank_one_rate", "rank_mu_weights", "scale_rank_one_rate", "scale_weights")
        learning.assign({name: getattr(run, name) for name in constants})
        learning.assign({"last_mean": run.mean, "last_sigma": run.sigma})
        learning.next_review = _FIRST_STRETCH + _STRETCH_PER_VARIABLE * run.n
        learning.mean_rate = learning.shape_rate = 1.0
        learning.level = learning.last_level = math.inf
        return learning


@jit
def follow_level(learning: AdaptedRates, run: Run) -> int:
    """Take note of a population's values. Returns whether they are discrete, so that ties prove nothing."""
    count = ties = 0
    average = spread = 0.0
    best = math.inf
    worst = -math.inf
    for value in run.values:
        if abs(value) < math.inf:
            count += 1
            change = value - average
            average += change / count
            spread += abs(value - average)
            best = min(best, value)
            worst = max(worst, value)
    for value in run.values:
        if abs(value) < math.inf and not best < value < worst:
            ties += 1
    if count:
        level = learning.level if learning.level < math.inf else average
        learning.level = level + _LEVEL_MEMORY * (average - level)
        learning.stretch_count += 1
        learning.stretch_sum += average
        learning.stretch_spread += spread / count
    if run.generation >= learning.next_review and learning.stretch_count:
        _end_stretch(learning)
        learning.next_review = 2 * run.generation
    learning.first_spread = learning.first_spread or spread
    if 2 * ties > count and ties >= _FEWEST_TIES and spread > _COLLAPSED * learning.first_spread:
        learning.is_discrete = 1
    return learning.is_discrete


@helper
def _end_stretch(learning: AdaptedRates) -> None:
    """A level that no longer falls is convergence only if it has fallen: strong noise can hide any slope."""
    level = learning.stretch_sum / learning.stretch_count
    scatter = learning.stretch_spread / learning.stretch_count
    error = _STD_OVER_SCATTER * scatter / math.sqrt(learning.stretch_count * learning.popsize)
    gain = learning.last_level - level
    learning.settled = learning.settled + 1 if gain <= _NEGLIGIBLE * scatter else 0
    if learning.first_error == 0:
        learning.first_level = level
        learning.first_error = error
    least_fall = learning.first_level - level - _STANDARD_ERRORS * learning.first_error
    learning.is_evident = least_fall >= _FALL_OVER_GAIN * (abs(gain) + _STANDARD_ERRORS * error)
    learning.last_level = level
    learning.stretch_count = 0
    learning.stretch_sum = learning.stretch_spread = 0.0


@jit
def apply_learning_rates(learning: AdaptedRates, run: Run) -> int:
    """Adapt the rates to the update just made, and take back all but their share of it."""
    growth = math.log(run.sigma / learning.last_sigma)
    mean_rate = learning.mean_rate
    if not run.flat_generations:
        trend = learning.mean_trend
        set_scaled(trend, 1 - _MEAN_MEMORY, trend)
        add_scaled(trend, _MEAN_MEMORY, run.mean_normal)
        learning.mean_power += _MEAN_MEMORY * (dot(run.mean_normal, run.mean_normal) - learning.mean_power)
        learning.mean_rate = _adapted(mean_rate, dot(trend, trend), learning.mean_power, _MEAN_MEMORY, _MEAN_DEMAND)
        signal = _follow_shape(learning, run, growth)
        learning.shape_rate = _adapted(learning.shape_rate, signal, learning.shape_power, _SHAPE_MEMORY, _SHAPE_DEMAND)
    elif run.keys[0] > learning.level:
        growth = 0.0  # A tie above the usual level is bad luck, not a plateau to get off.
    rate, mean, last_mean = learning.shape_rate, run.mean, learning.last_mean
    for i in range(run.n):
        mean[i] = last_mean[i] = last_mean[i] + learning.mean_rate * (mean[i] - last_mean[i])
    tempered = math.sqrt(1 + rate * (math.exp(2 * growth) - 1))
    # The best step size is inversely proportional to the mean's rate.
    run.sigma = learning.last_sigma = learning.last_sigma * tempered * mean_rate / learning.mean_rate
    for i in range(run.n):
        run.scales[i] = min(max(run.scales[i], run.min_stds[i] / run.sigma), run.max_stds[i] / run.sigma)
    run.rank_one_rate = rate * learning.rank_one_rate
    run.scale_rank_one_rate = rate * learning.scale_rank_one_rate
    set_scaled(run.rank_mu_weights, rate, learning.rank_mu_weights)
    set_scaled(run.scale_weights, rate, learning.scale_weights)
    return 0


@helper
def _follow_shape(learning: AdaptedRates, run: Run, growth: float) -> float:
    """Average the whitened update of the covariance at a rate of 1. Returns the average's square."""
    path, rate = learning.path, run.path_rate
    change = np.empty(learning.breadth)
    set_scaled(path, 1 - rate, path)
    add_scaled(path, math.sqrt(rate * (2 - rate) * run.mueff), run.mean_normal)
    is_full = learning.breadth == run.n
    rank_one = learning.rank_one_rate if is_full else learning.scale_rank_one_rate
    weights = learning.rank_mu_weights if is_full else learning.scale_weights
    diagonal = 2 * growth - rank_one
    power = signal = 0.0
    for weight in weights:
        diagonal -= weight
    for i in range(run.n):
        first = 0 if is_full else i
        trend = learning.shape_trend[i]
        set_scaled(change, rank_one * path[i], path[first:])
        for rank in range(run.popsize):
            normal = run.normals[run.order[rank]]
            add_scaled(change, weights[rank] * run.shares[rank] * normal[i], normal[first:])
        change[i - first] += diagonal
        set_scaled(trend, 1 - _SHAPE_MEMORY, trend)
        add_scaled(trend, _SHAPE_MEMORY, change)
        power += dot(change, change)
        signal += dot(trend, trend)
    learning.shape_power += _SHAPE_MEMORY * (power - learning.shape_power)
    return signal


@helper
def _adapted(rate: float, signal: float, power: float, memory: float, demand: float) -> float:
    """The rate, moved towards a fixed share of the updates' signal-to-noise ratio."""
    ratio = (signal - memory / (2 - memory) * power) / max(power - signal, 1e-300)
    excess = min(max(ratio / (demand * rate) - 1, -1.0), 1.0)
    return min(rate * math.exp(min(_CAUTION * rate, memory) * excess), 1.0)
