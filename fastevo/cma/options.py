"""pycma's options: their names, their defaults, and their values as the engine wants them."""

import difflib
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastevo._validation import real_array
from fastevo.es.stopping import Tolerances

# None stands for a default that depends on the dimension, or for nothing.
_INITIAL: dict[str, Any] = {
    "bounds": None,
    "CMA_diagonal": 0,
    "CMA_stds": None,
    "fixed_variables": None,
    "integer_variables": (),
    "popsize": None,
    "popsize_factor": 1,
    "seed": None,
}
_THRESHOLDS: dict[str, Any] = {
    "ftarget": -math.inf,
    "maxfevals": math.inf,
    "maxiter": None,
    "timeout": math.inf,
    "tolconditioncov": 1e14,
    "tolfacupx": 1e3,
    "tolflatfitness": 1,
    "tolfun": 1e-11,
    "tolfunhist": 1e-12,
    "tolfunrel": 0,
    "tolstagnation": None,
    "tolupsigma": 1e20,
    "tolx": 1e-11,
}
_NUMBERS = _THRESHOLDS | {"eval_final_mean": True, "verbose": 3, "verb_disp": 100, "verb_log": 1}
_DEFAULTS = _INITIAL | _NUMBERS | {"termination_callback": (), "tolxstagnation": False}
# These concern only pycma's files, its display or its linear algebra.
_WITHOUT_EFFECT = (
    *("verb_append", "verb_disp_overwrite", "verb_filenameprefix", "verb_log_expensive", "verb_plot", "verb_time"),
    *("CMA_eigenmethod", "conditioncov_alleviate", "signals_filename", "vv"),
)
# Each is accepted at the value that asks for nothing.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(("AdaptSigma", "CMA_active", "CMA_cmean", "CMA_on", "CMA_rankmu", "CMA_rankone"), 1),
    **dict.fromkeys(("CSA_dampfac", "TPA_dampfac", "CMA_injections_threshold_keep_len"), 1),
    **dict.fromkeys(("CMA_active_injected", "CMA_const_trace", "CMA_elitist", "CMA_mirrors", "mindx", "minstd"), 0),
    **dict.fromkeys(("CSA_disregard_length", "CSA_invariant_path", "CSA_squared", "mean_shift_line_samples"), 0),
    **dict.fromkeys(("pc_line_samples", "stall_sigma_change_on_divergence_iterations"), 0),
    **dict.fromkeys(("BoundaryHandler", "CMA_dampsvec_fac", "CMA_dampsvec_fade", "CMA_mu", "CMA_sampler")),
    **dict.fromkeys(("CMA_recombination_weights", "CMA_sampler_options", "CMA_teststds", "CSA_clip_length_value")),
    **dict.fromkeys(("CSA_damp_mueff_exponent", "is_feasible", "maxstd", "randn", "scaling_of_variables")),
    **dict.fromkeys(("transformation", "typical_x", "updatecovwait")),
    **{"CMA_diagonal_decoding": 1, "CMA_mirrormethod": 2, "maxstd_boundrange": 1 / 3},
}
_NAMES = {name.lower(): name for name in (*_DEFAULTS, *_WITHOUT_EFFECT, *_UNSUPPORTED)}


def number(value: Any, name: str) -> Any:
    """An int or a float from a number of any type, or from a string that spells one."""
    if type(value) in (int, bool):
        return value
    try:
        result = float({"True": 1, "False": 0}.get(value, value) if isinstance(value, str) else value)
    except TypeError, ValueError:
        result = math.nan
    if math.isnan(result):
        raise ValueError(f"{name} must be a number, not {value!r} (expressions are not evaluated)")
    return result


def whole(value: Any, name: str, least: int) -> int:
    """A number rounded down, as pycma does with counts."""
    if not least <= (result := number(value, name)) < math.inf:
        raise ValueError(f"{name} must be finite and at least {least}, not {value!r}")
    return int(result)


def _full_name(key: Any) -> str:
    """The option that `key` names, in any case and cut short as far as it stays unambiguous."""
    start = str(key).lower()
    if start in _NAMES:
        return _NAMES[start]
    matches = [name for lower, name in _NAMES.items() if lower.startswith(start)]
    if len(matches) == 1:
        return matches[0]
    guesses = matches or difflib.get_close_matches(str(key), _DEFAULTS)
    raise ValueError(f"unknown option {key!r}" + f": did you mean {' or '.join(guesses)}?" * bool(guesses))


class CMAOptions(dict[str, Any]):
    """The options, at their defaults unless given. A string lists those whose names contain it.

    Examples
    --------
    >>> options = CMAOptions()
    >>> options.set("tolfun", "1e-6")["tolfun"]
    1e-06
    >>> CMAOptions("tolfunh")
    {'tolfunhist': 1e-12}
    """

    __module__ = "fastevo.cma"

    in_use = False  # by a strategy, so only stopping and display can still change
    changed = False  # since that strategy last read them

    def __init__(self, s: Mapping[str, Any] | str | None = None, **options: Any) -> None:
        if isinstance(s, str):
            super().__init__({name: value for name, value in _DEFAULTS.items() if s.lower() in name.lower()})
        else:
            super().__init__(_DEFAULTS)
            self.update(s or {}, **options)

    def __setitem__(self, key: str, value: Any) -> None:
        name = _full_name(key)
        if name in _UNSUPPORTED and not (value is None or (np.isscalar(value) and value == _UNSUPPORTED[name])):
            raise ValueError(f"the option {name}={value!r} is not supported by fastevo")
        if self.in_use and name in _INITIAL:
            raise ValueError(f"the option {name} cannot change once the strategy exists")
        if name in _NUMBERS:
            value = _NUMBERS[name] if value is None else number(value, name)
        super().__setitem__(name, value)
        self.changed = True

    def __reduce__(self) -> tuple[Any, ...]:
        return CMAOptions, (dict(self),)

    def update(self, *args: Any, **options: Any) -> None:
        for key, value in dict(*args, **options).items():
            self[key] = value

    def set(self, dic: Mapping[str, Any] | str, val: Any = None) -> Self:
        """Set one option by name, or several from a dictionary."""
        self.update({dic: val} if isinstance(dic, str) else dic)
        return self

    @staticmethod
    def defaults() -> dict[str, Any]:
        """Every supported option, with its default."""
        return dict(_DEFAULTS)

    def pprint(self) -> None:
        """Print the options, one a line."""
        for name, value in self.items():
            print(f"{name}={value!r}")


def read_seed(seed: Any) -> int:
    if seed is None or seed == "time":
        return int(np.random.default_rng().integers(1, 2**31))
    if seed != seed:  # NaN asks pycma to go on with NumPy's global generator
        return int(np.random.randint(1, 2**31 - 1))
    return whole(seed, "seed", 0)


def read_popsize(options: CMAOptions, n: int) -> int:
    popsize = 4 + 3 * math.log(max(n, 1)) if options["popsize"] is None else number(options["popsize"], "popsize")
    return whole(popsize * number(options["popsize_factor"], "popsize_factor"), "popsize", 2)


def read_model(diagonal: Any) -> str:
    """A number of diagonal generations needs no model of its own: the full one learns the scales first anyway."""
    always = isinstance(diagonal, bool | np.bool_) or diagonal == "True"
    return "separable" if number(diagonal or 0, "CMA_diagonal") >= (1 if always else math.inf) else "auto"


def indices(given: Any, width: int, name: str) -> np.ndarray:
    """The variables that an option lists."""
    entries = np.array([] if given is None else list(given) if np.iterable(given) else given)
    listed = real_array(entries, name)
    if entries.dtype == bool or listed.ndim != 1 or ((listed % 1 != 0) | (listed < -width) | (listed >= width)).any():
        raise ValueError(f"{name} must hold indices of the {width} variables, not {given!r}")
    return listed.astype(int) % width


def read_bounds(bounds: Any, width: int) -> np.ndarray:
    """The rows lower and upper. In each, None is no bound and the last entry stands for those missing."""
    sides = np.full((2, width), [[-np.inf], [np.inf]])
    if bounds is None:
        return sides
    if not isinstance(bounds, list | tuple | np.ndarray) or len(bounds) not in (0, 2):
        raise ValueError(f"bounds must be [lower, upper], each None, a number or a vector, not {bounds!r}")
    for side, given in zip(sides, bounds, strict=False):
        entries = np.array(given if np.size(given) else None, dtype=object, ndmin=1)
        entries = real_array(np.where(np.equal(entries, np.array(None)), side[0], entries), "bounds")
        if entries.ndim != 1 or not 0 < entries.size <= width:
            raise ValueError(f"each side of bounds must have 1 to {width} entries, not shape {entries.shape}")
        side[: entries.size], side[entries.size :] = entries, entries[-1]
    return sides


def read_stds(factors: Any, free: np.ndarray) -> np.ndarray:
    """`CMA_stds` for every variable, from one number or from one for each variable or each free one."""
    given, stds = real_array(1 if factors is None else factors, "CMA_stds"), np.ones(free.size)
    if given.shape not in ((), (1,), free.shape, (free.sum(),)):
        raise ValueError(f"CMA_stds must have one entry for each of the {free.size} variables, not {given.shape}")
    stds[free] = given[free] if given.shape == free.shape else given
    if not (np.isfinite(stds) & (stds > 0)).all():
        raise ValueError(f"CMA_stds must be positive and finite, not {factors}")
    return stds


def read_thresholds(options: CMAOptions, n: int, popsize: int) -> Tolerances:
    """pycma's stop tests and none of fastevo's own. It fills in the defaults that depend on the sizes."""
    if options["maxiter"] is None:
        options["maxiter"] = int(100 + 150 * (n + 3) ** 2 // popsize**0.5)
    if options["tolstagnation"] is None:
        options["tolstagnation"] = int(100 + 100 * n**1.5 / popsize)
    values = {name: float(options[name]) for name in _THRESHOLDS if name in Tolerances._fields}
    for name, off_up_to in ("tolstagnation", 0), ("tolconditioncov", 0), ("tolupsigma", 1):
        values[name] = values[name] if values[name] > off_up_to else math.inf
    return Tolerances(**values, tolxrel=0.0, tolfundigits=0.0, tolrival=0.0)


def read_stagnation(given: Any) -> list[float] | None:
    """`tolxstagnation` as a distance, a number of generations and a share of them. None if it is off."""
    limits = [1e-9, 20, 0.1]
    if given is not True:
        entries = [number(entry, "tolxstagnation") for entry in np.ravel(0 if given is None else given)[:3]]
        limits[: len(entries)] = entries
    return limits if limits[0] > 0 else None


def as_list(callbacks: Any, name: str) -> list[Any]:
    """None, one function or several, as a list."""
    listed = [each for each in (callbacks if np.iterable(callbacks) else [callbacks]) if each is not None]
    if not all(map(callable, listed)):
        raise ValueError(f"{name} must be a function or a list of functions, not {callbacks!r}")
    return listed
