"""The original evolution-strategy functions: `cma_es` on the engine, and its simple baseline."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fastevo._validation import real_array, whole_number
from fastevo.es.core.optimiser import Optimiser
from fastevo.es.core.search import RunSettings, Search
from fastevo.es.engine.parameters import Rates, log_weights
from fastevo.es.engine.random import seed_from
from fastevo.es.parts.convergence.check import ConvergenceCheck
from fastevo.es.problem.reading import make_space
from fastevo.es.running.loop import Controls, drive
from fastevo.es.running.objective import Objective
from fastevo.es.stopping import Tolerances

_NEAR_ZERO = 1e-10


def cma_es(
    dim: int,
    fitness: Callable[[np.ndarray], float],
    init_means: Sequence[float] | None = None,
    sigma: float = 0.3,
    d_sigma: float | None = None,
    alpha_mu: float | Sequence[float] | None = None,
    alpha_sigma: float | None = None,
    alpha_cp: float | None = None,
    alpha_c1: float | None = None,
    alpha_clambda: float | None = None,
    sample_size_scale: float = 1,
    sample_size: int | None = None,
    elite_size: int | None = None,
    max_generation: int = 1000,
    stopfitness: float | None = None,
    on_generation_finish: Callable[..., Any] | None = None,
    *,
    rng: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise `fitness` with CMA-ES.

    It warns if it ends before `max_generation`, neither at `stopfitness` nor at a confirmed minimum.

    Parameters
    ----------
    dim : int
        The number of variables.
    fitness : callable
        A function of a vector. If it is jitted and there is no callback, the run stays in compiled code.
    init_means : sequence of float, optional
        The start. By default uniform in [0, 1).
    sigma : float
        The initial step size.
    d_sigma : float, optional
        The step size's damping. This and the rates below follow the usual formulas by default.
    alpha_mu : float or sequence of float, optional
        The elites' relative weights, best first and padded with ones. One number makes them equal.
    alpha_sigma, alpha_cp : float, optional
        The learning rates of the step-size path and of the covariance path.
    alpha_c1, alpha_clambda : float, optional
        The rank-one and rank-mu learning rates. Giving either turns diagonal decoding off, so that the
        covariance changes at those rates alone.
    sample_size_scale : float
        The default `sample_size` is `4 + floor(3 * ln(dim) * sample_size_scale)`.
    sample_size, elite_size : int, optional
        Candidates a generation, and how many of them the mean follows: by default half.
    max_generation : int
        The budget.
    stopfitness : float, optional
        Stop at a value below this. By default, at a value within 1e-10 of zero.
    on_generation_finish : callable, optional
        Called with the keywords `generation`, `max_generation`, `best_fitness`, `means` and `scales`.
    rng : int or numpy.random.Generator, optional
        The seed. By default NumPy's global generator is used, so `np.random.seed` repeats a run.

    Returns
    -------
    means : array of shape (dim,)
    C : array of shape (dim, dim)
        The covariance matrix, without the factor `sigma ** 2`.

    Examples
    --------
    >>> means, C = cma_es(2, lambda x: (x[0] - 3) ** 2 + (x[1] + 1) ** 2, rng=0)
    >>> means.round(3).tolist()
    [3.0, -1.0]
    """
    random = np.random if rng is None else np.random.default_rng(seed_from(rng))
    means = _initial_means(dim, fitness, init_means, random)
    samples, elites = _sizes(len(means), sample_size_scale, sample_size, elite_size)
    if not (isinstance(sigma, Real) and 0 < sigma < math.inf):
        raise ValueError(f"sigma must be positive and finite, not {sigma!r}")
    rates = Rates(
        weights=_weights(alpha_mu, samples, elites),
        sigma_path_rate=_rate(alpha_sigma, "alpha_sigma"),
        sigma_damping=d_sigma,
        path_rate=_rate(alpha_cp, "alpha_cp"),
        rank_one_rate=_rate(alpha_c1, "alpha_c1"),
        rank_mu_rate=_rate(alpha_clambda, "alpha_clambda"),
        diagonal_decoding=alpha_c1 is None and alpha_clambda is None,
    )
    if d_sigma is not None and not (isinstance(d_sigma, Real) and d_sigma > 0):
        raise ValueError(f"d_sigma must be positive, not {d_sigma!r}")
    if (alpha_c1 or 0) + (alpha_clambda or 0) > 1:
        raise ValueError("alpha_c1 and alpha_clambda must add up to at most 1")
    tolerances = Tolerances(maxiter=whole_number(max_generation, "max_generation", 0), tolxrel=1e-15)
    settings = RunSettings(int(random.random() * 2**53), samples, "full", tolerances, rates)
    search = Search(make_space(means, float(sigma)), settings)
    search.progress.target_floor, search.progress.target = _stopping_range(stopfitness)
    watcher = partial(_report, on_generation_finish, max_generation) if on_generation_finish else None
    if max_generation:
        optimiser = Optimiser(search, [ConvergenceCheck()])
        drive(optimiser, Objective(fitness), Controls(each_generation=watcher))
        result = optimiser.result()
        if not result.success and "maxiter" not in result.stop:
            warnings.warn(f"cma_es ended at generation {result.nit}. {result.message}", RuntimeWarning, stacklevel=2)
    run = search.leading_run()
    return run.mean.copy(), np.asarray(run.shape_matrix())


def simple_gussian_es(
    dim: int,
    fitness: Callable[[np.ndarray], float],
    init_means: Sequence[float] | None = None,
    init_scales: Sequence[float] | None = None,
    sample_size_scale: float = 1,
    sample_size: int | None = None,
    elite_size: int | None = None,
    max_generation: int = 1000,
    stopfitness: float | None = None,
    on_generation_finish: Callable[..., Any] | None = None,
    *,
    rng: Any = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise `fitness` by refitting an axis-parallel Gaussian to each generation's elites.

    It is a baseline: with few samples its spread collapses before it reaches the optimum.

    Parameters
    ----------
    dim, fitness, init_means, sample_size_scale, sample_size, elite_size, max_generation, stopfitness, rng
        As for `cma_es`.
    init_scales : float or sequence of float, optional
        The initial standard deviations. By default ones.
    on_generation_finish : callable, optional
        Called with the keywords `generation`, `max_generation`, `best_fitness`, `means` and `scale`.

    Returns
    -------
    means, scale : arrays of shape (dim,)

    Examples
    --------
    >>> means, scale = simple_gaussian_es(2, lambda x: x @ x, sample_size=100, rng=0)
    >>> bool(abs(means).max() < 1e-3)
    True
    """
    random = np.random if rng is None else np.random.default_rng(seed_from(rng))
    means = _initial_means(dim, fitness, init_means, random)
    scale = real_array(1 if init_scales is None else init_scales, "init_scales")
    scale = _vector(np.resize(scale, len(means)) if scale.size == 1 else scale, len(means), "init_scales")
    if (scale < 0).any():
        raise ValueError("init_scales must not be negative")
    samples, elites = _sizes(len(means), sample_size_scale, sample_size, elite_size)
    floor, target = _stopping_range(stopfitness)
    with ExitStack() as resources:
        evaluate = Objective(fitness).vectorised(resources)
        for generation in range(1, whole_number(max_generation, "max_generation", 0) + 1):
            points = means + scale * random.standard_normal((samples, len(means)))
            values = evaluate(points)
            values[~np.isfinite(values)] = np.inf
            order = values.argsort()
            best, chosen = float(values[order[0]]), points[order[:elites]]
            means, scale = chosen.mean(axis=0), chosen.std(axis=0)
            if on_generation_finish:
                counts = {"generation": generation, "max_generation": max_generation}
                on_generation_finish(**counts, best_fitness=best, means=means.copy(), scale=scale.copy())
            if floor <= best <= target or (scale <= 4 * np.spacing(abs(means))).all():
                break
    return means, scale


simple_gaussian_es = simple_gussian_es


def _vector(value: Any, dim: int, name: str) -> np.ndarray:
    vector = real_array(value, name).copy()
    if vector.shape != (dim,):
        raise ValueError(f"{name} must have dim={dim} entries, not shape {vector.shape}")
    if not np.isfinite(vector).all():
        raise ValueError(f"{name} must not hold NaN or infinity")
    return vector


def _initial_means(dim: int, fitness: Any, init_means: Any, random: Any) -> np.ndarray:
    dim = whole_number(dim, "dim", 1)
    if not callable(fitness):
        raise ValueError(f"fitness must be callable, not {fitness!r}")
    return random.random(dim) if init_means is None else _vector(init_means, dim, "init_means")


def _count(value: Any, name: str, least: int) -> int:
    """Fractions are rounded down."""
    return whole_number(value // 1 if isinstance(value, float) and math.isfinite(value) else value, name, least)


def _sizes(dim: int, scale: float, sample_size: int | None, elite_size: int | None) -> tuple[int, int]:
    if not (isinstance(scale, Real) and 0 < scale < math.inf):
        raise ValueError(f"sample_size_scale must be positive, not {scale!r}")
    default = 4 + int(3 * math.log(dim) * scale)
    samples = _count(default if sample_size is None else sample_size, "sample_size", 2)
    elites = _count(samples // 2 if elite_size is None else elite_size, "elite_size", 1)
    if elites > samples:
        raise ValueError(f"elite_size must be at most sample_size, which is {samples}, not {elites}")
    return samples, elites


def _weights(alpha_mu: Any, samples: int, elites: int) -> tuple[float, ...]:
    if alpha_mu is None:
        return tuple(log_weights(max(samples, 2 * elites))[:elites].tolist())
    given = real_array(alpha_mu, "alpha_mu")
    weights = np.full(elites, given) if given.ndim == 0 else np.append(given, np.ones(elites))[:elites]
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError(f"alpha_mu must be finite, not negative and not all zero, not {alpha_mu!r}")
    return tuple(weights.tolist())


def _rate(value: Any, name: str) -> float | None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return None if value is None else float(value)


def _stopping_range(stopfitness: float | None) -> tuple[float, float]:
    """The best values that end a run."""
    if stopfitness is None:
        return -_NEAR_ZERO, _NEAR_ZERO
    if not isinstance(stopfitness, Real) or math.isnan(stopfitness):
        raise ValueError(f"stopfitness must be a number, not {stopfitness!r}")
    return -math.inf, math.nextafter(stopfitness, -math.inf)


def _report(callback: Callable[..., Any], max_generation: int, search: Search) -> None:
    run = search.run
    best, means, scales = float(run.keys.min()), run.mean.copy(), run.shape_matrix()
    callback(
        generation=search.progress.generations,
        max_generation=max_generation,
        best_fitness=best,
        means=means,
        scales=scales,
    )
