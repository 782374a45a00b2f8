"""pycma's arguments and options, checked, and as the engine wants them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastevo._validation import real_array
from fastevo.cma.options import (
    THRESHOLDS,
    CMAAdaptSigmaCSA,
    CMAAdaptSigmaNone,
    CMAAdaptSigmaTPA,
    CMAOptions,
    number,
    whole,
)
from fastevo.es.ask_tell import CMAES
from fastevo.es.core.part import Part
from fastevo.es.engine.parameters import Rates, log_weights
from fastevo.es.parts.selection import Elitism, Mirrors
from fastevo.es.stopping import Tolerances

_SEEDS = 2**31
_RESTARTS = 9  # pycma's, for `restarts=True`
_STAGNATION = (1e-9, 20, 0.1)  # pycma's default `tolxstagnation`
_SEPARABLE_SCALE_FACTOR = 1.5  # tuned on ellipsoids and Rastrigin's function, with populations from 5 to 100
_BEST_MIRRORED_SHARE = 0.159  # on the sphere (Auger, Brockhoff and Hansen 2011)
_LEAST_UNMIRRORED_POPSIZE = 6  # as in pycma
_LEAST_TWO_POINT_POPSIZE = 4  # the pair, and two samples


def read_start(x0: Any) -> np.ndarray:
    """A start from a vector, a single row or column, or a function that returns one."""
    start = np.array(real_array(x0() if callable(x0) else x0, "x0").squeeze(), ndmin=1)
    if start.ndim != 1 or not start.size:
        raise ValueError(f"x0 must be a vector of one or more variables, not of shape {start.shape}")
    return start


def read_randn(options: CMAOptions) -> Callable[[int, int], Any] | None:
    """None for the engine's own generator. That includes pycma's default, which `seed` would seed."""
    randn = options["randn"]
    if randn is None or randn is np.random.randn:
        return None
    if not callable(randn):
        raise ValueError(f"randn must be a function of the rows and columns wanted, not {randn!r}")
    return randn


def read_seed(options: CMAOptions) -> int:
    seed = options["seed"]
    if seed is None or seed == "time":
        return int(np.random.default_rng().integers(1, _SEEDS))
    if seed != seed:  # NaN leaves chance to `randn`, which by default is NumPy's global generator
        return 0 if read_randn(options) else int(np.random.randint(1, _SEEDS - 1))
    return whole(seed, "seed", 0)


def read_popsize(options: CMAOptions, n: int) -> int:
    popsize = 4 + 3 * math.log(max(n, 1)) if options["popsize"] is None else number(options["popsize"], "popsize")
    return whole(popsize * number(options["popsize_factor"], "popsize_factor"), "popsize", 2)


def read_model(diagonal: Any) -> str:
    """A number of diagonal generations needs no model of its own: the full one learns the scales first anyway."""
    always = isinstance(diagonal, bool | np.bool_) or diagonal == "True"
    return "separable" if number(diagonal or 0, "CMA_diagonal") >= (1 if always else math.inf) else "auto"


def read_rates(options: CMAOptions, has_integers: bool) -> Rates:
    """The engine's constants, as the options change them."""
    rates = Rates(active=bool(number(options["CMA_active"] or 0, "CMA_active")))
    if read_model(options["CMA_diagonal"]) == "separable":
        rates = rates._replace(scale_factor=_SEPARABLE_SCALE_FACTOR)
    if read_randn(options):
        # Such callers get pycma's mean, an average of the parents. Quality-diversity searches cover less without it.
        rates = rates._replace(repulsion=False)
    if options["CMA_mu"] is not None:
        parents = whole(options["CMA_mu"], "CMA_mu", 1)
        if parents >= options["popsize"]:
            raise ValueError(f"CMA_mu must be below the popsize of {options['popsize']}, not {parents}")
        rates = rates._replace(weights=tuple(log_weights(2 * parents)[:parents].tolist()))
    rule = options["AdaptSigma"]
    if rule is CMAAdaptSigmaCSA or isinstance(rule, CMAAdaptSigmaCSA):
        return rates._replace(two_point=False)
    if rule is CMAAdaptSigmaTPA or isinstance(rule, CMAAdaptSigmaTPA):
        if options["popsize"] < _LEAST_TWO_POINT_POPSIZE or has_integers:
            raise ValueError(
                f"AdaptSigma=CMAAdaptSigmaTPA needs a popsize of {_LEAST_TWO_POINT_POPSIZE} or more, and no integers"
            )
        return rates._replace(two_point=True)
    if rule in (False, "False", CMAAdaptSigmaNone) or isinstance(rule, CMAAdaptSigmaNone):
        return rates._replace(sigma_damping=math.inf)
    if rule in (True, "True", None):
        return rates
    raise ValueError(f"the option AdaptSigma={rule!r} is not supported by fastevo")


def read_parts(options: CMAOptions) -> list[Part]:
    """What `CMA_mirrors` and `CMA_elitist` add to the search."""
    parts: list[Part] = []
    mirrors, elitist = number(options["CMA_mirrors"] or 0, "CMA_mirrors"), options["CMA_elitist"]
    if options["CMA_mirrors"] is None and read_randn(options):
        mirrors = options["popsize"] < _LEAST_UNMIRRORED_POPSIZE  # the engine's own samples do without
    if not 0 <= mirrors <= max(options["popsize"] // 2, 1):
        raise ValueError(f"CMA_mirrors must be a share below 0.5, True, or up to half the popsize, not {mirrors}")
    if mirrors > 1:
        parts.append(Mirrors(count=round(mirrors)))
    elif mirrors >= 0.5:
        parts.append(Mirrors(count=1, share=_BEST_MIRRORED_SHARE))
    elif mirrors:
        parts.append(Mirrors(share=mirrors))
    if elitist == "initial":
        parts.append(Elitism(of_start=True))
    elif number(elitist or 0, "CMA_elitist"):
        parts.append(Elitism())
    return parts


def indices(given: Any, width: int, name: str) -> np.ndarray:
    """The variables that an option lists."""
    entries = np.array([] if given is None else list(given) if np.iterable(given) else given)
    listed = real_array(entries, name)
    if entries.dtype == bool or listed.ndim != 1 or ((listed % 1 != 0) | (listed < -width) | (listed >= width)).any():
        raise ValueError(f"{name} must hold indices of the {width} variables, not {given!r}")
    return listed.astype(int) % width


def read_bounds(bounds: Any, width: int) -> np.ndarray:
    """The rows lower and upper. In each, None or NaN is no bound and the last entry stands for those missing."""
    sides = np.full((2, width), [[-np.inf], [np.inf]])
    if bounds is None:
        return sides
    if not isinstance(bounds, list | tuple | np.ndarray) or len(bounds) not in (0, 2):
        raise ValueError(f"bounds must be [lower, upper], each None, a number or a vector, not {bounds!r}")
    for side, given in zip(sides, bounds, strict=False):
        entries = np.atleast_1d(real_array(given if np.size(given) else None, "bounds"))  # None becomes NaN
        entries = np.where(np.isnan(entries), side[0], entries)
        if entries.ndim != 1 or not 0 < entries.size <= width:
            raise ValueError(f"each side of bounds must have 1 to {width} entries, not shape {entries.shape}")
        side[: entries.size] = entries
        side[entries.size :] = entries[-1]
    return sides


def _per_variable(value: Any, free: np.ndarray, name: str) -> np.ndarray:
    """An entry for every variable, from one number or from one for each variable or each free one. Fixed ones get 1."""
    given, entries = real_array(value, name), np.ones(free.size)
    if given.shape not in ((), (1,), free.shape, (free.sum(),)):
        raise ValueError(f"{name} must have one entry for each of the {free.size} variables, not {given.shape}")
    entries[free] = given[free] if given.shape == free.shape else given
    return entries


def read_stds(factors: Any, free: np.ndarray) -> np.ndarray:
    """`CMA_stds` for every variable."""
    stds = _per_variable(1 if factors is None else factors, free, "CMA_stds")
    if not (np.isfinite(stds) & (stds > 0)).all():
        raise ValueError(f"CMA_stds must be positive and finite, not {factors}")
    return stds


def read_std_limits(options: CMAOptions, free: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """`minstd` and `maxstd` for every variable. None if both are at their defaults."""
    if options["maxstd"] is None and type(options["minstd"]) is int and not options["minstd"]:
        return None
    least = _per_variable(0 if options["minstd"] is None else options["minstd"], free, "minstd")
    most = _per_variable(math.inf if options["maxstd"] is None else options["maxstd"], free, "maxstd")
    if not (np.isfinite(least) & (least >= 0) & (least <= most) & (most > 0)).all():
        raise ValueError(f"minstd must be from 0 up to a positive maxstd, not {least[free]} and {most[free]}")
    return least, most


def read_thresholds(options: CMAOptions, n: int, popsize: int) -> Tolerances:
    """pycma's stop tests and none of fastevo's own. It fills in the defaults that depend on the sizes."""
    if options["maxiter"] is None:
        options["maxiter"] = int(100 + 150 * (n + 3) ** 2 // popsize**0.5)
    if options["tolstagnation"] is None:
        options["tolstagnation"] = int(100 + 100 * n**1.5 / popsize)
    values = {name: float(options[name]) for name in THRESHOLDS if name in Tolerances._fields}
    for name, off_up_to in ("tolstagnation", 0), ("tolconditioncov", 0), ("tolupsigma", 1):
        values[name] = values[name] if values[name] > off_up_to else math.inf
    return Tolerances(**values, tolxrel=0.0, tolfundigits=0.0, tolrival=0.0)


def read_restarts(restarts: Any) -> tuple[int, float]:
    """The most restarts, and the evaluations after which none begins."""
    if isinstance(restarts, Mapping):
        limits = {"maxrestarts": _RESTARTS, "maxfevals": math.inf, **restarts}
        if len(limits) > 2:
            raise ValueError(f"restarts has the keys maxrestarts and maxfevals, not {list(restarts)}")
        return whole(limits["maxrestarts"], "maxrestarts", 0), number(limits["maxfevals"], "maxfevals")
    return _RESTARTS if restarts is True else whole(restarts or 0, "restarts", 0), math.inf


def read_stagnation(given: Any) -> list[float] | None:
    """`tolxstagnation` as a distance, a number of generations and a share of them. None if it is off."""
    limits = list(_STAGNATION)
    if given is not True:
        entries = [number(entry, "tolxstagnation") for entry in np.ravel(0 if given is None else given)[:3]]
        limits[: len(entries)] = entries
    return limits if limits[0] > 0 else None


def _fix_variables(fixed: Any, x0: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Put `fixed_variables` in `x0` and in both `bounds`, and return their indices."""
    if not isinstance(fixed, Mapping):
        raise ValueError(f"fixed_variables must be a dictionary from indices to values, not {fixed!r}")
    held = indices(fixed, x0.size, "fixed_variables")
    x0[held] = bounds[:, held] = real_array(list(fixed.values()), "fixed_variables")
    return held


def _read_integers(listed: Any, free: np.ndarray) -> np.ndarray | None:
    """Which variables are integers. None if there are none."""
    if listed is None or (isinstance(listed, list | tuple) and not listed):
        return None
    integer = np.zeros(free.size, bool)
    integer[indices(listed, free.size, "integer_variables")] = True
    return integer & free if integer.any() else None


def create_cmaes(options: CMAOptions, x0: np.ndarray, sigma0: float) -> tuple[CMAES, np.ndarray]:
    """The optimiser for the initial options, and which variables are free. It fills in `options` and `x0`.

    Some libraries create a strategy for each point, so an option at its default costs no array.
    """
    free, pairs = np.ones(x0.size, bool), None
    if options["bounds"] is not None or options["fixed_variables"]:
        bounds = read_bounds(options["bounds"], x0.size)
        if options["fixed_variables"]:
            free[_fix_variables(options["fixed_variables"], x0, bounds)] = False
        pairs = None if (bounds == [[-np.inf], [np.inf]]).all() else bounds.T
    integer = _read_integers(options["integer_variables"], free)
    popsize = read_popsize(options, int(np.count_nonzero(free)))
    options.update(popsize=popsize, popsize_factor=1, seed=read_seed(options))
    cmaes = CMAES(
        x0,
        sigma0 if options["CMA_stds"] is None else sigma0 * read_stds(options["CMA_stds"], free),
        bounds=pairs,
        integrality=integer,
        popsize=popsize,
        rng=options["seed"],
        model=read_model(options["CMA_diagonal"]),
    ).bare()
    if (rates := read_rates(options, has_integers=integer is not None)) != cmaes.search.settings.rates:
        cmaes.search.set_rates(rates)
    if parts := read_parts(options):
        cmaes.optimiser.replace_parts(parts)
    return cmaes, free
